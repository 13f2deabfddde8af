"""docker/kubernetes.yml under a real API server and the real controllers of StatefulSets and
disruption budgets, all on loopback. pods.py stands in for the kubelet."""

import contextlib
import http.client
import json
import os
import re
import shutil
import ssl

import pytest

from harness import PATIENCE_S, ROOT, Port, launch, run, wait_until
from pods import MANIFEST, NAMES, Pods

PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"]
PODS = "/api/v1/namespaces/default/pods"
SLOW_S = 5 * PATIENCE_S


class ControlPlane:
    def __init__(self, directory):
        self.directory, self.port, self.token = directory, Port(), os.urandom(16).hex()
        run(ROOT / "docker/make-certificates.sh", directory, "api")
        self.context = ssl.create_default_context(cafile=directory / "ca.pem")
        (directory / "tokens").write_text(f"{self.token},test,test,system:masters\n")
        self.config = directory / "kubeconfig"
        self.config.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": f"https://{self.port.address}",
                                                      "certificate-authority": "ca.pem"}}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}))

    @contextlib.contextmanager
    def running(self):
        def start(*command):
            with (self.directory / f"{command[0]}.log").open("wb") as log:
                process = launch(command, stdout=log, stderr=log, cwd=self.directory)
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            return process

        def wait_answer(process, path):
            def answers():
                assert process.poll() is None, f"{process.args} ended; see {self.directory}"
                return self.call("GET", path)[0] == 200
            wait_until(answers, path, SLOW_S)

        store, peer = Port(), Port()
        with contextlib.ExitStack() as cleanup:
            start("etcd", f"--listen-client-urls=http://{store.address}",
                  f"--advertise-client-urls=http://{store.address}",
                  f"--listen-peer-urls=http://{peer.address}", "--unsafe-no-fsync")
            server = start(
                "kube-apiserver", f"--etcd-servers=http://{store.address}",
                "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
                f"--secure-port={self.port.number}", "--endpoint-reconciler-type=none",
                "--tls-cert-file=api.pem", "--tls-private-key-file=api.key",
                "--token-auth-file=tokens", "--authorization-mode=RBAC",
                "--service-account-key-file=api.pem", "--service-account-signing-key-file=api.key",
                "--service-account-issuer=test", "--service-cluster-ip-range=10.96.0.0/24")
            wait_answer(server, "/readyz")
            controllers = start(
                "kube-controller-manager", f"--kubeconfig={self.config}", "--secure-port=0",
                "--leader-elect=false", "--controllers=statefulset,disruption,serviceaccount")
            wait_answer(controllers, "/api/v1/namespaces/default/serviceaccounts/default")
            yield self

    def call(self, method, path, body=None):
        """Returns the status and the body."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection = http.client.HTTPSConnection(self.port.address, timeout=PATIENCE_S,
                                                 context=self.context)
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            connection.request(method, path, body and json.dumps(body),
                               {"Authorization": f"Bearer {self.token}", "Content-Type": kind})
            response = connection.getresponse()
            return response.status, response.read()
        return None, b""

    def get(self, path):
        return json.loads(self.call("GET", path)[1])

    def kubectl(self, *arguments):
        return run("kubectl", "--kubeconfig", self.config, "--cache-dir", self.directory / "cache",
                   *arguments)

    def evict(self, name):
        return self.call("POST", f"{PODS}/{name}/eviction", {
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})[0]


def reconcile(api, pods):
    """One turn of the scheduler and the kubelet. Returns the pods that are ready."""
    ready = []
    for pod in api.get(PODS)["items"]:
        name = pod["metadata"]["name"]
        if "deletionTimestamp" in pod["metadata"]:
            pods.stop(name)
            api.call("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
            continue
        if name not in pods.started:
            assert api.call("POST", f"{PODS}/{name}/binding",
                            {"metadata": {"name": name}, "target": {"name": "machine"}})[0] == 201
            pods.start(pod)
        passes = pods.passes(name, "readinessProbe")
        api.call("PATCH", f"{PODS}/{name}/status", {"status": {
            "phase": "Running", "conditions": [{"type": "Ready", "status": str(passes)}]}})
        ready += [pod] * passes
    return ready


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    missing = [name for name in PROGRAMS if not shutil.which(name)]
    assert not missing, f"put {missing} on the PATH; docs/guides/kubernetes.md says how"
    with ControlPlane(tmp_path_factory.mktemp("api")).running() as plane:
        yield plane


@pytest.fixture(scope="module")
def pods(tmp_path_factory):
    base = run(ROOT / ".make/base-image.sh", timeout=3 * SLOW_S).stdout.strip()
    image = run("docker", "build", "-q", "--force-rm", "--build-arg", f"BASE={base}",
                "-f", ROOT / "docker/Dockerfile", ROOT, timeout=3 * SLOW_S).stdout.strip()
    with Pods(tmp_path_factory.mktemp("pods"), image).running() as running:
        yield running


def test_the_manifest_is_valid_and_founds_a_cluster(api, pods):
    api.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    api.kubectl("create", "secret", "generic", "raftq", f"--from-file=cluster={pods.secret}")
    api.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFEST)
    wait_until(lambda: len(reconcile(api, pods)) == 3, "three ready pods")
    assert pods.voters() == {id: f"{name}.raftq:7400" for id, name in enumerate(NAMES, 1)}


def test_the_manuals_rolling_updates_change_the_secret_under_load(api, pods):
    def updated(before):
        ready = reconcile(api, pods)
        assert len(pods.started) >= 2
        return len(ready) == 3 and not before & {pod["metadata"]["uid"] for pod in ready}

    def update(command):
        before = {pod["metadata"]["uid"] for pod in pods.started.values()}
        api.kubectl(*command.split())
        wait_until(lambda: updated(before), "the update", SLOW_S)
        api.kubectl("rollout", "status", "statefulset/raftq")

    rounds = re.findall("kubectl (set env .*)", (ROOT / "docs/guides/kubernetes.md").read_text())
    new = pods.secret.with_name("new")
    new.write_text(os.urandom(32).hex())
    new.chmod(0o644)
    assert len(rounds) == 3
    for command in rounds:
        with pods.under_load("updated"):
            update(command)
        pods.clients.qctl_flags[-1] = new
    assert "secret" in pods.clients.qctl("--secret-file", pods.secret, "status", code=1).stderr
    pods.clients.qctl("cluster", "check")


def test_the_budget_lets_only_one_pod_be_evicted(api, pods):
    with pods.under_load("evicted"):
        wait_until(lambda: api.evict("raftq-0") == 201, "the first eviction")
        assert api.evict("raftq-1") == 429
        wait_until(lambda: reconcile(api, pods) and api.evict("raftq-1") == 201, "the second")
        assert pods.passes("raftq-0", "readinessProbe")
        wait_until(lambda: len(reconcile(api, pods)) == 3, "three ready pods")
