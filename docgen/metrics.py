"""The page of metrics and alerts, from the metrics' definitions and the Prometheus rules."""

import ast
import re
from collections.abc import Iterator

import yaml

from docgen import ROOT
from docgen.markdown import Blocks, code, codes, heading, section, sentences, table
from docgen.source import called_name, details, server_modules, tree_of

_KINDS = ("Counter", "Gauge", "Histogram")
_SERVICES = {"gateway": "gateway", "agent_worker": "worker", "indexer": "indexer", "shared": "any"}


def page() -> Blocks:
    yield from section(1, "Metrics and alerts", details("shared.metrics"))
    yield heading(2, "Metrics")
    yield table(["metric", "type", "labels", "service", "meaning"], sorted(_metrics()))
    yield from section(2, "Alerts", "The rules are in [alerts.yml](../../deploy/prometheus/alerts.yml).")
    groups = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text(encoding="utf-8"))["groups"]
    rules = [rule for group in groups for rule in group["rules"] if "alert" in rule]
    yield table(["alert", "severity", "after", "meaning"], map(_alert, rules))
    yield from section(2, "Health checks", details("shared.service.app"))
    yield from section(2, "Logs", details("shared.service.logs"))
    yield from section(2, "Traces", details("shared.tracing"), details("agent_worker.spans"))


def _metrics() -> Iterator[list[str]]:
    for module in server_modules():
        for call in ast.walk(tree_of(module)):
            if isinstance(call, ast.Call) and called_name(call) in _KINDS and len(call.args) >= 2:
                name, text, *labels = map(ast.literal_eval, call.args)
                kind, service = called_name(call).lower(), _SERVICES[module.partition(".")[0]]
                name += "_total" if kind == "counter" else ""
                yield [code(name), kind, codes(labels[0] if labels else ()), service, text]


def _alert(rule: dict[str, dict[str, str]]) -> list[str]:
    text = sentences(rule["annotations"]["summary"], rule["annotations"].get("description"))
    text = re.sub(r"\{\{ *\$(?:labels\.)?(\w+).*?\}\}", lambda template: f"*{template[1]}*", text)
    return [code(rule["alert"]), rule["labels"]["severity"], str(rule.get("for", "")), text]
