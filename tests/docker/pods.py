"""A stand-in for the kubelet, which runs the pods of docker/kubernetes.yml as containers."""

import contextlib
import http.client
import os
import re

import yaml

from harness import PATIENCE_S, ROOT, Cluster, Port, run, wait_until
from test_rollouts import load

MANIFEST = ROOT / "docker/kubernetes.yml"
NAMES = ["raftq-0", "raftq-1", "raftq-2"]


def manifest_object(kind, name):
    return next(each for each in yaml.safe_load_all(MANIFEST.read_text())
                if (each["kind"], each["metadata"]["name"]) == (kind, name))


def expand(text, variables):
    """Kubernetes replaces $(NAME) if it knows the name, and $$ with $."""
    return re.sub(r"\$\$|\$\((.*?)\)",
                  lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


def variables_of(pod):
    variables = {}
    for each in pod["spec"]["containers"][0]["env"]:
        if "valueFrom" in each:
            part, field = each["valueFrom"]["fieldRef"]["fieldPath"].split(".")
            variables[each["name"]] = pod[part][field]
        else:
            variables[each["name"]] = expand(each["value"], variables)
    return variables


class Pods:
    """A pod's ports on the host and its volume outlast its containers."""

    def __init__(self, directory, image):
        self.image, self.network = image, f"raftqpods{os.getpid()}"
        self.ports = {name: {"raftq": Port(), "http": Port()} for name in NAMES}
        self.started = {}
        self.secret = directory / "secret/cluster"
        self.secret.parent.mkdir()
        self.secret.write_text(os.urandom(32).hex())
        self.secret.parent.chmod(0o755)
        self.secret.chmod(0o644)
        (directory / "clients").mkdir()
        self.clients = Cluster(directory / "clients", size=0, plain=True, qctl_flags=[
            "-s", ",".join(self.ports[name]["raftq"].address for name in NAMES),
            "--secret-file", self.secret])

    @contextlib.contextmanager
    def running(self):
        run("docker", "network", "create", self.network)
        try:
            yield self
        finally:
            for name in self.started:
                print(run("docker", "logs", "--tail", "20", self.container(name), code=None).stderr)
            run("docker", "rm", "-f", *map(self.container, NAMES), code=None)
            run("docker", "volume", "rm", "-f", *map(self.container, NAMES))
            run("docker", "network", "rm", self.network)
            self.clients.close()

    def container(self, name):
        """The name of the pod's container, and of its volume."""
        return f"{self.network}-{name}"

    def start(self, pod):
        name, spec, variables = pod["metadata"]["name"], pod["spec"], variables_of(pod)
        container, = spec["containers"]
        sources = {"data": self.container(name), "secret": self.secret.parent}
        flags = [f"--env={key}={value}" for key, value in variables.items()]
        flags += [f"--volume={sources[mount['name']]}:{mount['mountPath']}"
                  + ":ro" * mount.get("readOnly", False) for mount in container["volumeMounts"]]
        flags += [f"--publish={self.ports[name][port['name']].address}:{port['containerPort']}"
                  for port in container["ports"] if port["name"] in self.ports[name]]
        flags += ["--read-only"] * container["securityContext"]["readOnlyRootFilesystem"]
        # Without this setting a pod has no name until it is ready, which here is never.
        if manifest_object("Service", spec["subdomain"])["spec"].get("publishNotReadyAddresses"):
            flags += [f"--network-alias={name}.{spec['subdomain']}"]
        program, *arguments = [expand(word, variables) for word in container["command"]]
        run("docker", "run", "-d", "--name", self.container(name), "--hostname", name,
            "--network", self.network, "--dns", "127.0.0.1", "--no-healthcheck", "--cap-drop=ALL",
            "--user", "{runAsUser}:{runAsGroup}".format(**spec["securityContext"]), *flags,
            "--entrypoint", program, self.image, *arguments)
        self.started[name] = pod

    def stop(self, name):
        """The node must end by itself within the pod's grace period."""
        grace_s = self.started.pop(name)["spec"]["terminationGracePeriodSeconds"]
        run("docker", "stop", "-t", grace_s, self.container(name))
        assert run("docker", "wait", self.container(name)).stdout == "0\n"
        run("docker", "rm", self.container(name))

    def wipe(self, name):
        run("docker", "volume", "rm", self.container(name))

    def passes(self, name, probe):
        target = self.started[name]["spec"]["containers"][0][probe]["httpGet"]
        connection = http.client.HTTPConnection(self.ports[name][target["port"]].address,
                                                timeout=PATIENCE_S)
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            connection.request("GET", target["path"])
            return connection.getresponse().status == 200
        return False

    def wait_for(self, probe, *names):
        wait_until(lambda: all(self.passes(name, probe) for name in names), f"{probe} of {names}")

    def voters(self):
        """The address of each voter that is in touch with the leader, by id."""
        return {row["id"]: row["address"] for row in self.clients.json("status")[0]["nodes"]
                if row["voter"] and row["reachable"]}

    def under_load(self, queue):
        return load(self.clients, queue, *self.clients.qctl_flags)
