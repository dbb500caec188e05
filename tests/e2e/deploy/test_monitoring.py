"""Every query of the dashboard, the rules and the autoscaler, against a real Prometheus."""

import json
import math
import re
import shutil
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import yaml
from harness import Server, program, request, wait_until
from programs import CHART, DEPLOY, daemon, free_addresses, listens, run

DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
PANELS = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}
(GROUP,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
RULE_TESTS = Path(__file__).with_name("alerts_test.yaml")


class Prometheus:
    def __init__(self, address, server):
        self.address = address
        self.server = server

    def get(self, path, **parameters):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with opener.open(url) as reply:
            return json.load(reply)["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def has_scraped(self):
        try:
            return self.values("up") == [1]
        except urllib.error.URLError:  # It is still starting.
            return False

    def skip_gpu_series(self, query):
        if "convlane_gpu_" in query and self.server.backend == "cpu":
            assert self.values(query) == []
            pytest.skip("GPU memory is reported only with a GPU")


def send_traffic(server):
    """Frames that are answered, one that is refused, and some that are dropped."""
    load = ["load", "colours", "--size=64x64", "--duration=0.2", "--warmup=0"]
    run(program("convlane"), *load, f"--server={server.address}")
    client = server.connect()
    frame = np.zeros((256, 256, 3), np.float32)
    refused = request(frame, {"max_pool": {"kernel": [0]}})
    live = request(frame, {"max_pool": {"kernel": [9]}}, newest_wins=True)
    before = server.metric("convlane_requests_total", status="ABORTED")

    def drops_a_frame():
        list(client.stream(iter([refused] + [live] * 16)))
        return server.metric("convlane_requests_total", status="ABORTED") > before

    wait_until(drops_a_frame)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, models):
    """With Compose's configuration, but quicker, and with the labels that Kubernetes adds."""
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copy(CHART / "files/alerts.yaml", folder)
    config = yaml.safe_load((DEPLOY / "compose/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    with Server("--models", models) as server:
        config["scrape_configs"][0]["static_configs"] = [
            {"targets": [server.metrics_address], "labels": {"namespace": "test", "pod": "first"}}
        ]
        (folder / "prometheus.yml").write_text(yaml.dump(config))
        (address,) = free_addresses(1)
        found = Prometheus(address, server)
        flag = f"--web.listen-address={address}"
        with daemon("prometheus", flag, folder=folder, ready=lambda: listens(address)):
            wait_until(found.has_scraped)
            found.idle_queue_seconds = found.values(autoscaler_query())
            for _ in range(2):  # A rate needs two samples.
                send_traffic(server)
                total = [server.metric("convlane_requests_total")]
                wait_until(
                    lambda total=total: found.values("sum(convlane_requests_total)") == total
                )
            yield found


def autoscaler_rule():
    return yaml.safe_load((DEPLOY / "prometheus-adapter.yaml").read_text())["rules"]["custom"][0]


def autoscaler_query():
    query = autoscaler_rule()["metricsQuery"].replace("<<.GroupBy>>", "pod")
    return query.replace("<<.LabelMatchers>>", 'namespace="test",pod=~"first|second"')


@pytest.mark.parametrize("panel", PANELS)
def test_every_panel_shows_something(prometheus, panel):
    query = re.sub(r"\$(instance|model)", ".*", PANELS[panel].replace("$__rate_interval", "5m"))
    prometheus.skip_gpu_series(query)
    values = prometheus.values(query)
    assert any(map(math.isfinite, values))
    if "rate(" in query:
        assert any(value > 0 for value in values)


def test_the_dashboards_menus_have_entries(prometheus):
    found = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        found[variable["name"]] = prometheus.get(f"label/{label}/values", **{"match[]": series})
    assert found == {"instance": [prometheus.server.metrics_address], "model": ["colours"]}


@pytest.mark.parametrize("rule", GROUP["rules"], ids=lambda rule: rule["alert"])
def test_every_rule_reads_series_that_exist(prometheus, rule):
    def loaded():
        (group,) = prometheus.get("rules")["groups"]
        return next(each for each in group["rules"] if each["name"] == rule["alert"])

    wait_until(lambda: loaded()["health"] != "unknown")
    assert loaded()["health"] == "ok" and loaded()["state"] != "firing"
    prometheus.skip_gpu_series(rule["expr"])
    for series in re.findall(r"\bup\{.*?\}|convlane_\w+", rule["expr"]):
        assert prometheus.values(series), series


def test_the_autoscalers_metric(prometheus):
    assert prometheus.values(autoscaler_rule()["seriesQuery"])
    assert prometheus.idle_queue_seconds == [0]
    (seconds,) = prometheus.values(autoscaler_query())
    assert seconds > 0
    assert autoscaler_rule()["name"]["as"] in (CHART / "templates/autoscaler.yaml").read_text()


def test_the_rules_fire_when_they_should():
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH; it comes with Prometheus, but not conda-forge's")
    run("promtool", "test", "rules", RULE_TESTS)
    assert all(f"alertname: {rule['alert']}\n" in RULE_TESTS.read_text() for rule in GROUP["rules"])
