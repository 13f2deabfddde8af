"""A real Prometheus runs docs/prometheus.yml on a cluster, and the queries of docs/grafana.json."""

import http.client
import json
import math
import re
import shutil
from urllib.parse import urlencode

import pytest

from harness import PATIENCE_S, ROOT, Port, wait_until
from test_users import add_user, as_root, guarded, password_of

DASHBOARD = json.loads((ROOT / "docs/grafana.json").read_text())
VARIABLES = {"$job": "raftq", "$queue": ".*", "$__rate_interval": "5m"}


class Prometheus:
    def __init__(self, cluster):
        self.cluster, self.port, folder = cluster, Port(), cluster.directory
        settings = (ROOT / "docs/prometheus.yml").read_text().replace(": 15s", ": 1s")
        targets = json.dumps([node.reserve("http").address for node in cluster.nodes])
        settings, count = re.subn(r"targets: .*", f"targets: {targets}", settings)
        assert count == 1
        (folder / "prometheus.yml").write_text(settings)
        (folder / "raftq.password").write_text(password_of("prometheus") + "\n")
        shutil.copy(ROOT / "docs/alerts.yml", folder)
        self.process = cluster.spawn(command=[
            "prometheus", f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/series", f"--web.listen-address={self.port.address}"])
        wait_until(lambda: "ready to receive web" in self.process.stderr_path.read_text(), "start")

    def get(self, path, **query):
        connection = http.client.HTTPConnection(self.port.address, timeout=PATIENCE_S)
        connection.request("GET", f"/api/v1/{path}?{urlencode(query)}")
        answer = json.load(connection.getresponse())
        connection.close()
        assert answer["status"] == "success", (query, answer)
        return answer["data"]

    def samples(self, expression):
        """Each series that has a number, as its labels and that number."""
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        found = [(each["metric"], float(each["value"][1]))
                 for each in self.get("query", query=expression)["result"]]
        return [sample for sample in found if not math.isnan(sample[1])]


@pytest.fixture(scope="module")
def prometheus(make_shared_cluster, tmp_path_factory):
    cluster = guarded(make_shared_cluster, tmp_path_factory.mktemp("watched"), 3)
    add_user(cluster, "prometheus", "monitor", ">")
    as_root(cluster, "queue", "create", "orders")
    server = Prometheus(cluster)
    wait_until(lambda: len(server.samples("raftq_queue_sent_total")) == 3, "a scrape of each node")
    as_root(cluster, "send", "orders", "--lines", input="x\n" * 7)
    yield server
    server.port.socket.close()


def test_every_panel_has_data_and_its_legend(prometheus):
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            samples = wait_until(lambda: prometheus.samples(target["expr"]), panel["title"])
            legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            assert all(legend <= set(labels) for labels, _ in samples), panel["title"]


def test_a_queue_counts_once_however_many_nodes_report_it(prometheus):
    queries = {panel["title"]: panel["targets"][0]["expr"] for panel in DASHBOARD["panels"]}
    for title, expected in {"Ready messages": [({}, 7)], "Ready": [({"queue": "orders"}, 7)],
                            "Nodes that know a leader": [({}, 3)]}.items():
        wait_until(lambda: prometheus.samples(queries[title]) == expected, title)


def test_the_variables_offer_the_cluster_and_its_queues(prometheus):
    offered = {}
    for variable in DASHBOARD["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            offered[variable["name"]] = {each[match[2]] for each, _ in prometheus.samples(match[1])}
    assert offered == {"job": {"raftq"}, "queue": {"orders"}}


def test_every_alert_is_loaded_with_a_severity(prometheus):
    rules = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert len(rules) == (ROOT / "docs/alerts.yml").read_text().count("- alert:")
    assert {rule["labels"].get("severity") for rule in rules} == {"critical", "warning"}
