"""The dashboard and the alerts, on a real Prometheus that scrapes daemons at work."""

import contextlib
import json
import math
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.rig import Site, free_port, until

ETC = Path(__file__).parents[2] / "etc"
DASHBOARD = json.loads((ETC / "grafana/workerd.json").read_text())
QUERIES = {
    (panel["title"], target["refId"]): target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}
ON_DEMAND = {"ml": {"size": {"min": 0, "max": 2}, "idle_timeout": 0.2}}
BACKLOGS = {"a": 5, "c": 7, "d": 11}  # b shares the store of a


class Prometheus:
    def __init__(self, folder, sites):
        config = yaml.safe_load((ETC / "prometheus/prometheus.yml").read_text())
        targets = [
            {"targets": [f"127.0.0.1:{site.port}"], "labels": {"instance": name, "rack": name}}
            for name, site in sites.items()
        ]
        config["scrape_configs"][0] |= {"scrape_interval": "1s", "static_configs": targets}
        config["rule_files"] = [str(ETC / "prometheus" / file) for file in config["rule_files"]]
        config["global"] = {"evaluation_interval": "1s"}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self._address = f"127.0.0.1:{free_port()}"
        options = ["--config.file=prometheus.yml", f"--web.listen-address={self._address}"]
        self._process = subprocess.Popen(
            ["prometheus", "--storage.tsdb.path=data", *options], cwd=folder
        )

    def close(self):
        self._process.kill()
        self._process.wait()

    def ask(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url) as response:
            return json.load(response)["data"]

    def query(self, expression, **variables):
        """As Grafana asks it. Gives the labels and value of each series that has a number."""
        chosen = {
            "instance": ".+",
            "queue": ".+",
            "pool": ".+",
            "task": ".+",
            "__rate_interval": "2m",
        } | variables
        expression = re.sub(r"\$(\w+)", lambda name: chosen[name[1]], expression)
        rows = self.ask("query", query=expression)["result"]
        found = [(row["metric"], float(row["value"][1])) for row in rows]
        return [(labels, value) for labels, value in found if math.isfinite(value)]

    def has_scraped(self, count):
        with contextlib.suppress(OSError):
            return len(self.query("count_over_time(workerd_store_info[1m]) > 1")) == count


@pytest.fixture(scope="module")
def sites(tmp_path_factory, postgres):
    url = postgres.new_database()
    shared = {"a": {"store": url, "host": "a"}, "b": {"store": url, "host": "b"}}
    shared["b"]["store"] = url.replace("127.0.0.1", "localhost")  # one store, by another address
    schedules = {"good": {"task": "echo", "every": 1}, "bad": {"task": "boom", "every": 1}}
    with contextlib.ExitStack() as stack:
        made = {}
        for name in "abcd":
            made[name] = site = Site(tmp_path_factory.mktemp(name))
            stack.callback(site.close)
            site.base |= shared.get(name, {})
            site.base |= {"queues": {"mail": {"slots": 2}}, "schedules": schedules}
            site.start({"score": {"call": "tasks:echo", "pool": "ml"}}, workers=1, pools=ON_DEMAND)
        for name, backlog in BACKLOGS.items():
            made[name].cli("pause", "mail")
            made[name].drop([{"task": "echo", "queue": "mail"}] * backlog)
        yield made


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, sites):
    with contextlib.closing(Prometheus(tmp_path_factory.mktemp("prometheus"), sites)) as server:
        until(lambda: server.has_scraped(len(sites)), 60)
        site = sites["c"]
        site.drop([{"task": "sleep", "args": 0.01}] * 50 + [{"task": "crash", "args": 1}])
        site.submit("echo", callback=f"http://127.0.0.1:{site.port}/")  # which is not allowed
        site.drop("{not json}")
        yield server


def promtool(*words, input=None):
    done = subprocess.run(["promtool", *words], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_alerts_fire_as_their_cases_say():
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))


def test_scrape_configuration_and_metrics_pass_promtool(sites):
    promtool("check", "config", ETC / "prometheus/prometheus.yml")
    for name in "ac":
        promtool("check", "metrics", input=sites[name].get("/metrics")[1])


def test_every_query_of_every_panel_returns_data(prometheus):
    assert len(QUERIES) > 30
    for panel, expression in QUERIES.items():
        until(lambda e=expression: prometheus.query(e), what=f"data in {panel}")


@pytest.mark.parametrize(
    ("title", "label", "above_zero"),
    [
        ("Workers replaced", "reason", {"crash"}),
        ("Workers replaced, by pool", "pool", {"default"}),
        ("Failure ratio", "task", {"boom", "crash", "workerd.callback"}),
        ("Rejected files", "instance", {"c"}),
        ("Callbacks", "outcome", {"failed"}),
        ("Paused", "queue", {"mail"}),
        ("Schedules failing or paused", "schedule", {"bad"}),
    ],
)
def test_panels_show_what_happened(prometheus, title, label, above_zero):
    expression = QUERIES[title, "A"]
    until(lambda: {row[label] for row, n in prometheus.query(expression) if n} == above_zero)


def test_every_variable_has_choices(prometheus):
    expected = {"instance": "b", "queue": "mail", "pool": "ml", "task": "sleep"}
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert expected.pop(variable["name"]) in {
            row[label] for row, _ in prometheus.query(selector)
        }
    assert not expected


@pytest.mark.parametrize(("instances", "due"), [(".+", 23), ("a|b", 5), ("b", 5), ("c|d", 18)])
def test_shared_store_counts_once_and_separate_stores_each(prometheus, instances, due):
    depth, expected = QUERIES["Depth", "A"], [({"queue": "mail"}, due)]
    until(lambda: prometheus.query(depth, instance=instances, queue="mail") == expected)


def test_alerts_evaluate_on_real_series_and_tell_stores_apart(prometheus):
    def stores_with(alert):
        return len(prometheus.query(f'ALERTS{{alertname="{alert}"}}'))

    until(lambda: stores_with("WorkerdScheduleFailing") == len(BACKLOGS))
    until(lambda: stores_with("WorkerdRejectedFiles") == 1)
    exported = set(prometheus.ask("label/__name__/values"))
    for group in prometheus.ask("rules")["groups"]:
        for rule in group["rules"]:
            assert rule["health"] == "ok", rule
            assert set(re.findall(r"\b(?:workerd|process)_\w+", rule["query"])) <= exported


def test_workers_that_come_and_go_on_demand_raise_no_alert(prometheus, sites):
    site, target = sites["d"], 'workerd_pool_workers_target{instance="d", pool="ml"}'
    for _ in range(6):  # more than a crash loop takes
        site.run("score")
        until(lambda: not site.workers(pool="ml"))
    until(lambda: [value for _, value in prometheus.query(target)] == [0])
    assert prometheus.query('ALERTS{instance="d", alertname!="WorkerdDiskFilling"}') == []
    assert site.metric("workerd_worker_restarts_total") == 0


def test_manual_lists_every_metric(prometheus):
    page = (ETC.parent / "docs/reference.md").read_text()
    names = {name for name in prometheus.ask("metadata") if name.startswith("workerd_")}
    assert names
    assert {name for name in names if f"`{name}`" not in page} == set()
