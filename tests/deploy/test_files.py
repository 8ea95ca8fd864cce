"""The deployment's files, each read by the program that it is for."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
import yaml

from shared.settings import Settings, load_settings
from tests.deploy.programs import DEPLOY, ROOT, from_conda_forge, from_debian, output_of

SERVICES = ("gateway", "worker", "indexer")
# What a service takes to stop after its drain: the handover, the last flush and uvicorn's own wait.
STOP_SECONDS = 8


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A folder with docker-compose.yml in it, and none of this machine's variables."""
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    (tmp_path / "deploy").symlink_to(DEPLOY)
    monkeypatch.chdir(tmp_path)
    for name in os.environ:
        if name.startswith(("ANABRANCH_", "OPENAI_", "COMPOSE_")) and name != "ANABRANCH_CACHE_DIR":
            monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def compose_config():
    program = from_conda_forge("docker-compose", "docker-compose 5.*")
    return [program, "--profile", "monitoring", "config", "--format", "json"]


def make_env():
    output_of(sys.executable, DEPLOY / "new_env.py")


@pytest.mark.slow
def test_compose_has_no_default_secret(checkout, compose_config):
    shutil.copy(ROOT / ".env.example", ".env")
    refusal = subprocess.run(compose_config, capture_output=True, text=True)
    assert refusal.returncode != 0
    assert "make env" in refusal.stderr


def test_make_env_keeps_its_secrets_private_and_never_replaces_them(checkout):
    make_env()
    written = (checkout / ".env").read_text()
    assert len(set(re.findall(r"=(\w{48})$", written, re.MULTILINE))) == 7
    assert (checkout / ".env").stat().st_mode & 0o077 == 0
    with pytest.raises(AssertionError, match="left as it is"):
        make_env()
    assert (checkout / ".env").read_text() == written


@pytest.mark.slow
def test_compose_is_pinned_closed_and_scalable(checkout, compose_config, monkeypatch):
    make_env()
    services = json.loads(output_of(*compose_config))["services"]

    published = {name: port["host_ip"] for name, each in services.items() for port in each.get("ports", [])}
    assert published == {"nginx": "127.0.0.1", "grafana": "127.0.0.1"}
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["migrate"]
    targets = {name: each["build"]["target"] for name, each in services.items() if "build" in each}
    assert targets == {"gateway": "slim", "worker": "slim", "migrate": "slim", "indexer": "full"}
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        assert "container_name" not in service
        for mount in service.get("volumes", []):
            assert mount["type"] == "volume" or (checkout / mount["source"]).exists()

    (checkout / ".env").unlink()
    for name, value in services["gateway"]["environment"].items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ANABRANCH_CONFIG", str(DEPLOY / "anabranch.toml"))
    settings = load_settings()
    qdrant_key = services["qdrant"]["environment"]["QDRANT__SERVICE__API_KEY"]
    assert settings.qdrant_api_key.get_secret_value() == qdrant_key
    for name in SERVICES:
        assert (
            int(services[name]["stop_grace_period"].removesuffix("s"))
            >= settings.drain_seconds + STOP_SECONDS
        )


@pytest.mark.slow
def test_the_scale_file_leads_every_service_to_the_pooler_and_the_cluster(checkout, compose_config):
    make_env()
    program, *rest = compose_config
    files = "-f", "docker-compose.yml", "-f", "deploy/compose.scale.yml"
    services = json.loads(output_of(program, *files, *rest))["services"]

    for name in SERVICES:
        environment = services[name]["environment"]
        assert "@pgbouncer/" in environment["ANABRANCH_DATABASE_URL"]
        assert environment["ANABRANCH_EVENTS_URL"] == environment["ANABRANCH_REDIS_URL"][:-5] + "events"
        assert set(services[name]["networks"]) == {"default", "stores", "events"}
    assert "@pgbouncer/" in services["migrate"]["environment"]["ANABRANCH_DATABASE_URL"]
    nodes = [each for name, each in services.items() if name.startswith("events-")]
    joined = re.findall(r"([\d.]+):6379", services["form-cluster"]["command"][-1])
    assert joined == [each["networks"]["events"]["ipv4_address"] for each in nodes]
    assert nodes[0]["command"][:3] == ["redis-server", "--save", ""]


@pytest.mark.slow
def test_kubernetes_gives_each_service_probes_time_to_drain_and_an_autoscaler():
    built = output_of(from_conda_forge("kustomize", "kustomize 5.*"), "build", DEPLOY / "kubernetes")
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(built)}
    settings = Settings.model_validate(tomllib.loads((DEPLOY / "kubernetes/anabranch.toml").read_text()))
    assert (
        settings.indexer_url == f"http://indexer:{objects['Service', 'indexer']['spec']['ports'][0]['port']}"
    )
    (migration,) = objects["Job", "migrate"]["spec"]["template"]["spec"]["containers"]
    assert migration["args"] == ["migrate"]
    assert migration["image"].endswith(f"/anabranch-slim:{version('anabranch')}")
    for name in SERVICES:
        pod = objects["Deployment", name]["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert container["envFrom"] == migration["envFrom"]
        full = migration["image"].replace("-slim:", ":")
        assert container["image"] == (full if name == "indexer" else migration["image"])
        assert container["args"] == [name, "--host", "0.0.0.0", "--port", "8000"]
        assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"
        assert container["readinessProbe"]["httpGet"]["path"] == "/readyz"
        pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
        assert pod["terminationGracePeriodSeconds"] >= pause + settings.drain_seconds + STOP_SECONDS
        assert objects["HorizontalPodAutoscaler", name]["spec"]["scaleTargetRef"]["name"] == name


@pytest.mark.slow
def test_the_workflow_passes_actionlint():
    output_of(from_conda_forge("actionlint", "actionlint 1.*"), ROOT / ".github/workflows/ci.yml")


@pytest.mark.slow
def test_every_alert_fires_in_a_rule_test():
    files = list(DEPLOY.glob("prometheus/*.test.yml"))
    output_of(from_debian("promtool", "prometheus"), "test", "rules", *files)
    cases = [case for file in files for case in yaml.safe_load(file.read_text())["tests"]]
    fired = {
        check["alertname"] for case in cases for check in case["alert_rule_test"] if "exp_alerts" in check
    }
    (group,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    assert fired == {rule["alert"] for rule in group["rules"]}
