"""Metrics, the rules and the dashboard that read them, traces and logs."""

import json
import re
import socket
import subprocess
import sys
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import promql_parser
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.collector import Collector
from tests.support.prometheus import promtool
from tests.support.providers import SECRET
from tests.support.system import API_KEY, SECRET_KEY, notification
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
RULES_FILE = ROOT / "ops/prometheus/alerts.yml"
CASES_FILE = ROOT / "ops/prometheus/alerts.test.yml"
RULES = yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]
TARGETS = [
    target | {"expr": target["expr"].replace("$__rate_interval", "1m")}
    for panel in json.loads((ROOT / "ops/grafana/tidings.json").read_text())["panels"]
    for target in panel["targets"]
]
CALLERS_SPAN = "00f067aa0ba902b7"
TEXT = "Your code is 492817"


def test_the_rules_pass_their_cases_and_each_fires_in_one():
    promtool("test", "rules", CASES_FILE)
    checks = [
        check for case in yaml.safe_load(CASES_FILE.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    fired = {check["alertname"] for check in checks if check["exp_alerts"]}
    assert fired == {rule["alert"] for rule in RULES if "alert" in rule}


def test_prometheus_can_read_the_dashboards_queries(tmp_path):
    rules = [{"record": f"query{number}", "expr": each["expr"]} for number, each in enumerate(TARGETS)]
    (file := tmp_path / "queries.yml").write_text(
        yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]})
    )
    assert f"{len(TARGETS)} rules found" in promtool("check", "rules", file)


def selected(node, series):
    """The label names that an expression yields. Fails on a metric, label or value that no series has."""
    if isinstance(node, promql_parser.MatrixSelector):
        node = node.vector_selector
    if isinstance(node, promql_parser.VectorSelector):
        found = [labels for name, labels in series if name == node.name]
        for matcher in node.matchers.matchers:
            pattern = matcher.value if matcher.op == promql_parser.MatchOp.Re else re.escape(matcher.value)
            assert any(re.fullmatch(pattern, labels[matcher.name]) for labels in found), node.prettify()
        assert found, node.name
        return set(found[0])
    children = [getattr(node, part) for part in ("expr", "lhs", "rhs") if hasattr(node, part)]
    names = set().union(*(selected(child, series) for child in [*children, *getattr(node, "args", ())]))
    if isinstance(node, promql_parser.AggregateExpr):
        kept = set(node.modifier.labels if node.modifier else ())
        assert kept <= names, node.prettify()
        return kept
    return names


def test_all_that_the_rules_the_dashboard_and_the_docs_name_is_exposed(system, receiver):
    system.wait_for(system.send(receiver.contact()), "sent")
    eventually(lambda: any("tidings_consumed_total{" in name for name in system.workers[0].metrics()))
    families = [
        family
        for service in system.services
        for family in text_string_to_metric_families(system.api.get(f"{service.url}/metrics").text)
    ]
    series = [(sample.name, sample.labels) for family in families for sample in family.samples]
    series += [(rule["record"], {}) for rule in RULES if "record" in rule]

    for each in RULES + TARGETS:
        shown = re.findall(
            r"{{ ?(?:\$labels\.)?(\w+)", each.get("legendFormat") or str(each.get("annotations"))
        )
        assert set(shown) <= selected(promql_parser.parse(each["expr"]), series), each

    documented = re.findall(r"`(tidings_\w+?)(?:_total)?`", (ROOT / "docs/monitoring.md").read_text())
    assert set(documented) == {family.name for family in families if family.name.startswith("tidings_")}


def test_gauges_show_waiting_work_while_no_worker_runs(new_system, receiver):
    system = new_system(metrics_key="for-prometheus")
    gateway = system.launch("gateway").ready()
    system.send_many(receiver.contact(), 3)
    system.queues.publish("dlq", b"dead")
    eventually(lambda: gateway.metrics()['tidings_queue_messages{queue="notifications"}'] == 3)
    eventually(lambda: gateway.metrics()['tidings_queue_messages{queue="dlq"}'] == 1)
    eventually(lambda: not system.count("states WHERE due_at IS NOT NULL"))
    system.sql("UPDATE states SET due_at = now() - interval '1 hour'")

    metrics = gateway.metrics()
    assert metrics['tidings_queue_consumers{queue="notifications"}'] == 0
    assert metrics['tidings_accepted_total{mode="deferred"}'] == metrics["tidings_outbox_due"] == 3
    assert 3600 <= metrics["tidings_outbox_age_seconds"] < 3700
    for key, code in (("for-prometheus", 200), ("wrong", 401)):
        assert system.api.get("/metrics", headers={"Authorization": f"Bearer {key}"}).status_code == code


def send_traced(system, contact, **fields):
    trace_id = uuid.uuid4().hex
    body = notification(contact, message=TEXT, subject=TEXT, **fields)
    system.post(body, headers={"traceparent": f"00-{trace_id}-{CALLERS_SPAN}-01"})
    return body["id"], trace_id


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_one_trace_runs_from_the_caller_through_every_try(new_system, new_receiver, protocol):
    with Collector() as collector:
        system = new_system(
            retry_delays="100ms,100ms", log_level="debug", **collector.settings(protocol)
        ).start()
        quoting = (500, None, TEXT)
        flaky, broken = new_receiver(quoting, quoting), new_receiver(then=quoting)
        retried_id, retried = send_traced(system, flaky.contact(f"/{SECRET}"))
        dead_id, dead = send_traced(system, broken.contact(f"/{SECRET}"), isImmediate=True)
        soon = datetime.now(UTC) + timedelta(seconds=1)
        later_id, later = send_traced(system, new_receiver().contact(), sendAt=soon.isoformat())
        for notification_id, status in ((retried_id, "sent"), (dead_id, "failed"), (later_id, "sent")):
            system.wait_for(notification_id, status)
        assert [service.stop() for service in system.services] == [0, 0]

    def calls(trace_id):
        return [(span.service, span.failed) for span in collector.spans(trace_id) if span.name == "webhook"]

    assert Counter((span.service, span.name) for span in collector.spans(retried)) == {
        ("tidings-gateway", "accept"): 1,
        ("tidings-gateway", "publish"): 1,
        ("tidings-worker", "deliver"): 3,
        ("tidings-worker", "webhook"): 3,
        ("tidings-worker", "route"): 2,
    }
    assert calls(retried) == [("tidings-worker", True), ("tidings-worker", True), ("tidings-worker", False)]
    assert sorted(calls(dead)) == [("tidings-gateway", True), *[("tidings-worker", True)] * 3]
    assert ("tidings-worker", "publish") in [(span.service, span.name) for span in collector.spans(later)]
    for trace_id in (retried, dead, later):
        ids = {span.id for span in collector.spans(trace_id)}
        roots = [(span.name, span.parent) for span in collector.spans(trace_id) if span.parent not in ids]
        assert roots == [("accept", CALLERS_SPAN)]

    entries = [entry for service in system.services for entry in service.entries()]
    assert {"Bootstrap", "Shutdown", "MessageConsume", "HealthCheck"} <= {
        each["eventType"] for each in entries
    }
    assert Counter(each["traceId"] for each in entries if each["eventType"] == "Delivery") == {
        retried: 2,
        dead: 4,
    }
    assert [each["traceId"] for each in entries if each["eventType"] == "DeadLetter"] == [dead]
    for entry in entries:
        if "traceId" in entry:
            assert entry["spanId"] in {span.id for span in collector.spans(entry["traceId"])}, entry

    written = str(collector.requests) + json.dumps(entries)
    for private in (TEXT, SECRET, flaky.url, broken.url, API_KEY, SECRET_KEY):
        assert private not in written


def test_a_collector_that_never_answers_holds_up_neither_sends_nor_shutdown(new_system, receiver):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        # Anything that waited for an export would outlast the test's own timeout.
        system = new_system(
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT=600,
            OTEL_BSP_SCHEDULE_DELAY=10,
        )
        system.launch("gateway")
        system.launch("worker", OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
        for service in system.services:
            service.ready()
        system.send_many(receiver.contact(), 200)
        system.wait_until_finished(30)
        for service in system.services:
            service.process.terminate()
        assert [service.process.wait(15) for service in system.services] == [0, 0]
    assert len(receiver.counts()) == 200


def test_a_librarys_log_line_keeps_an_exceptions_type_but_not_its_text():
    program = """
import asyncio
from shared.telemetry.logs import configure_logs

async def main():
    asyncio.get_running_loop().create_future().set_exception(ValueError("someone@example.com"))

configure_logs("worker", "info")
asyncio.run(main())
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert json.loads(output).items() >= {"eventType": "Library", "exception": "ValueError"}.items()
    assert "someone" not in output
