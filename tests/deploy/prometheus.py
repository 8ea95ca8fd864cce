"""A Prometheus on the shipped configuration, with fixed targets in the place of Docker's names."""

import json
import math
import re
from contextlib import asynccontextmanager

import yaml

from anabranch.local.ports import free_port
from tests.deploy.programs import DEPLOY, from_debian, serving


class Prometheus:
    def __init__(self, http, url):
        self._http, self._url = http, url

    async def values(self, query):
        """The numbers that a query gives now. A quantile of nothing is not one."""
        reply = await self._http.get(f"{self._url}/api/v1/query", params={"query": query})
        assert reply.is_success, (query, reply.text)
        values = [float(series["value"][1]) for series in reply.json()["data"]["result"]]
        return [value for value in values if not math.isnan(value)]

    async def rules(self):
        groups = (await self._http.get(f"{self._url}/api/v1/rules")).json()["data"]["groups"]
        return [rule for group in groups for rule in group["rules"]]


@asynccontextmanager
async def shipped_prometheus(folder, http, processes, token):
    folder.mkdir()
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    (folder / "token").write_text(token)
    job["authorization"]["credentials_file"] = str(folder / "token")
    (discovery,) = job.pop("dns_sd_configs")
    job["static_configs"] = [
        {
            "targets": [each.url.removeprefix("http://") for each in processes if each.kind == name],
            "labels": {"__meta_dns_name": name},
        }
        for name in discovery["names"]
    ]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [
        from_debian("prometheus", "prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
    ]
    async with serving(command, folder / "prometheus.log", http, f"http://{address}/-/ready"):
        yield Prometheus(http, f"http://{address}")


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    return [
        target["expr"].replace("$__rate_interval", "5m").replace("$__range", "1h")
        for panel in panels
        for target in panel.get("targets", [])
    ]


def metrics_in(query):
    return set(re.findall(r"\banabranch_\w+", query))
