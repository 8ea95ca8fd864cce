"""The dashboard and the alerts ask only for metrics and labels that the services have."""

import re
from importlib import import_module

import pytest
import yaml
from prometheus_client import REGISTRY

from tests.deploy.programs import DEPLOY
from tests.deploy.prometheus import dashboard_queries, metrics_in

# Prometheus adds the first three as it scrapes, and `le` names a histogram's bucket.
ADDED_LABELS = {"job", "instance", "service", "le"}


@pytest.fixture(scope="module")
def labels_by_metric():
    for service in ("gateway", "agent_worker", "indexer"):
        import_module(f"{service}.app")
    return {
        name: set(collector._labelnames)
        for name, collector in REGISTRY._names_to_collectors.items()
        if name.startswith("anabranch_")
        # A counter is registered under its bare name too, but has no series of that name.
        and (collector._type == "gauge" or name != collector._name)
    }


def queries():
    (group,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    return dashboard_queries() + [rule["expr"] for rule in group["rules"]]


def test_no_panel_or_alert_names_a_missing_metric(labels_by_metric):
    named = {name for query in queries() for name in metrics_in(query)}
    assert "anabranch_turns_total" in named
    assert named - labels_by_metric.keys() == set()


def test_no_panel_or_alert_names_a_missing_label(labels_by_metric):
    for query in queries():
        known = ADDED_LABELS.union(*(labels_by_metric[name] for name in metrics_in(query)))
        matched = re.findall(r'(\w+)(?:=|!=|=~|!~)"', query)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\bby \((.*?)\)", query)))
        assert {*matched, *grouped} <= known, query
