"""Clusters of real qnode processes on loopback, and qctl to use them with."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("RAFTQ_BUILD", "build")
# Generous, since it only bounds how long a failing test takes on a loaded machine.
PATIENCE_S = 60
# With these flags a few hundred kilobytes reach snapshots, compaction and reads from disk.
SMALL = ["--segment-size", "64KiB", "--snapshot-size", "128KiB", "--trailing-size", "64KiB",
         "--cache-size", "64KiB"]

SANITIZER_EXIT = 99
SANITIZER_REPORT = re.compile(r"ERROR: \w+Sanitizer|: runtime error: ")


def program(name, plain=False):
    """The path of qnode or qctl: with sanitizers, or `plain` for measuring memory."""
    path = BUILD / ("bin" if plain else "asan/bin") / name
    assert path.exists(), f"{path} is missing: run `make all asan`"
    return path


def environment(extra=None):
    """The caller's variables without its RaftQ or make settings."""
    kept = {key: value for key, value in os.environ.items()
            if not key.startswith(("QNODE_", "QCTL_", "MAKE", "MFLAGS"))}
    return {**kept,
            "ASAN_OPTIONS": f"exitcode={SANITIZER_EXIT}:handle_abort=1",
            "UBSAN_OPTIONS": f"exitcode={SANITIZER_EXIT}:print_stacktrace=1",
            **{key: str(value) for key, value in (extra or {}).items()}}


def wait_until(condition, what="", timeout=PATIENCE_S):
    """Returns the first true value of `condition()`."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


class Result:
    """A finished command: `returncode`, `raw` (stdout as bytes), `stdout`, `stderr`, `rows`."""

    def __init__(self, process):
        self.returncode = process.returncode
        self.raw = process.stdout
        self.stdout = process.stdout.decode(errors="replace")
        self.stderr = process.stderr.decode(errors="replace")

    @property
    def rows(self):
        return [json.loads(line) for line in self.raw.splitlines()]


def run(*command, input=b"", code=0, env=None, timeout=2 * PATIENCE_S, cwd=None):
    """Runs a command and asserts its exit code: a number, a tuple of them, or None for any."""
    command = [word if isinstance(word, bytes) else str(word) for word in command]
    result = Result(subprocess.run(
        command, input=input.encode() if isinstance(input, str) else input, capture_output=True,
        env=environment(env), timeout=timeout, cwd=cwd))
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    assert code is None or result.returncode in (code if isinstance(code, tuple) else (code,)), (
        f"{command} exited with {result.returncode}, not {code}\n"
        f"{result.stdout[-2000:]}\n{result.stderr[-4000:]}")
    return result


def launch(command, env=None, **streams):
    """Starts a process that ends with the test runner, even if that is killed."""
    # The kernel sends that signal when the starting thread ends, so other threads go without.
    tied = threading.current_thread() is threading.main_thread()
    prefix = ["setpriv", "--pdeathsig", "KILL"] if tied else []
    return subprocess.Popen([*prefix, *map(str, command)], env=environment(env),
                            **{"stdin": subprocess.DEVNULL, **streams})


class Port:
    """A loopback port that stays ours while no node listens on it."""

    def __init__(self):
        self.socket = socket.socket()
        self.socket.bind(("127.0.0.1", 0))
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.number = self.socket.getsockname()[1]
        self.address = f"127.0.0.1:{self.number}"


class Node:
    """One qnode. Changes to `program`, `flags`, `env`, `peers` and `wrapper` count from its next
    start."""

    def __init__(self, cluster, id):
        self.cluster, self.id = cluster, id
        self.ports = {}
        self.port, self.address = self.reserve("listen").number, self.reserve("listen").address
        self.data = cluster.directory / f"node{id}"
        self.log_path = cluster.directory / f"node{id}.log"
        self.log_path.touch()
        self.flags, self.env, self.wrapper = [], {}, []
        self.peers = self.program = None
        self.process = None
        self.paused = False

    def __repr__(self):
        return f"node {self.id}"

    def reserve(self, purpose):
        """This node's Port for a purpose, such as "http"."""
        if purpose not in self.ports:
            self.ports[purpose] = Port()
        return self.ports[purpose]

    @property
    def log(self):
        """Its stderr, over all its runs."""
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def command(self):
        return [*self.wrapper, self.program or program("qnode", self.cluster.plain),
                "--id", self.id, "--data", self.data, "--listen", self.address,
                "--peers", self.peers or self.cluster.peers, *self.flags]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE_S)

    def start(self, wait=True):
        assert self.process is None, f"{self} is already started"
        with self.log_path.open("ab") as log:
            self.process = launch(self.command(), self.env, stdout=log, stderr=log)
        if wait:
            self.wait_listening()

    def wait_listening(self):
        def listening():
            assert self.running, f"{self} exited with {self.process.returncode}\n{self.log}"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0
        wait_until(listening, f"{self} to listen")

    def wait_exit(self):
        """For a node that is expected to end: returns its exit code."""
        code = self.process.wait(PATIENCE_S)
        self.process, self.paused = None, False
        return code

    def kill(self):
        assert self.running, f"{self} had already ended\n{self.log}"
        self.process.kill()
        self.wait_exit()

    def terminate(self):
        # A SIGCONT during its exit would hang the leak check, which stops threads by SIGSTOP.
        if self.paused:
            self.resume()
        self.process.terminate()

    def stop(self):
        """SIGTERM, which must end in exit code 0."""
        self.terminate()
        code = self.wait_exit()
        assert code == 0, f"{self} exited with {code}\n{self.log}"

    def restart(self):
        """Kills it if it was started, and starts it."""
        if self.process is not None:
            self.kill()
        self.start()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.paused = True

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
        self.paused = False

    def wipe(self):
        """Kills it if it was started, and deletes its data."""
        if self.process is not None:
            self.kill()
        shutil.rmtree(self.data)

    def wait_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), f"{self} to log {pattern!r}")

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def qctl(self, *arguments, **options):
        """As Cluster.qctl, through this node's port alone."""
        return self.cluster.qctl(*arguments, servers=self.address, **options)


class Cluster:
    """`flags` is a list for every node, or a function from a Node to its list. `qctl_flags` go
    before the arguments of every qctl, as credentials must."""

    def __init__(self, directory, size=3, flags=(), qctl_flags=(), plain=False):
        self.directory, self.plain = Path(directory), plain
        self.flags, self.qctl_flags = flags, list(qctl_flags)
        self.nodes, self.spawned = [], []
        for _ in range(size):
            self.add_node()

    def add_node(self):
        """A further node, neither started nor a member yet."""
        node = Node(self, len(self.nodes) + 1)
        node.flags = list(self.flags(node) if callable(self.flags) else self.flags)
        self.nodes.append(node)
        return node

    def node(self, id):
        return self.nodes[id - 1]

    @property
    def peers(self):
        return ",".join(f"{node.id}={node.address}" for node in self.nodes)

    @property
    def servers(self):
        return ",".join(node.address for node in self.nodes)

    @property
    def awake(self):
        return [node for node in self.nodes if node.running and not node.paused]

    def start(self):
        """Starts the nodes that are down, and waits until all of them vote."""
        down = [node for node in self.nodes if node.process is None]
        for node in down:
            node.start(wait=False)
        for node in down:
            node.wait_listening()
        self.wait_settled()
        return self

    def kill(self):
        for node in self.nodes:
            if node.process is not None:
                node.kill()

    def restart(self):
        """Kills all nodes, then starts them."""
        self.kill()
        self.start()

    def client_env(self, env=None, servers=None):
        return {"QCTL_SERVERS": servers or self.servers, "QCTL_TIMEOUT": f"{PATIENCE_S // 2}s",
                **(env or {})}

    def qctl(self, *arguments, servers=None, env=None, **options):
        """Runs qctl; `input`, `code` and `timeout` are as for run()."""
        return run(program("qctl", self.plain), *self.qctl_flags, *arguments,
                   env=self.client_env(env, servers), **options)

    def json(self, *arguments, **options):
        """The objects that `qctl --json` prints."""
        return self.qctl("--json", *arguments, **options).rows

    def queue(self, name):
        return self.json("queue", "show", name)[0]

    def spawn(self, *arguments, command=None, servers=None, env=None, **streams):
        """Starts qctl, or another `command`, and returns its Popen, which close() kills. Unless
        redirected, its output goes to the files `stdout_path` and `stderr_path`."""
        stem = self.directory / f"spawned{len(self.spawned)}"
        command = command or [program("qctl", self.plain), *self.qctl_flags]
        with open(f"{stem}.out", "wb") as out, open(f"{stem}.log", "wb") as log:
            process = launch([*command, *arguments], self.client_env(env, servers),
                             **{"stdout": out, "stderr": log, **streams})
        process.stdout_path, process.stderr_path = Path(out.name), Path(log.name)
        self.spawned.append(process)
        return process

    def status(self):
        """What `qctl status` says through the nodes that are awake, or None without a leader."""
        for node in self.nodes:
            assert node.process is None or node.running, f"{node} ended by itself\n{node.log}"
        servers = ",".join(node.address for node in self.awake)
        result = self.qctl("--json", "--timeout", "2s", "status", servers=servers, code=(0, 4))
        return result.rows[0] if result.returncode == 0 else None

    def leader(self):
        """Waits until a node that is awake leads, and returns it."""
        def find():
            id = (self.status() or {}).get("leader")
            return next((node for node in self.awake if node.id == id), None)
        return wait_until(find, "a leader")

    def followers(self):
        leader = self.leader()
        return [node for node in self.awake if node is not leader]

    def kill_leader(self):
        leader = self.leader()
        leader.kill()
        return leader

    def wait_settled(self):
        """Waits until every node that is awake is a voter, reachable and without lag."""
        def settled():
            well = {row["id"] for row in (self.status() or {}).get("nodes", [])
                    if row.get("voter") and row.get("reachable") and not row.get("lag")}
            return well >= {node.id for node in self.awake}
        wait_until(settled, "all nodes to vote and catch up")

    def logs(self):
        """The end of each process's stderr, for a failure's report."""
        texts = {path.name: path.read_text(errors="replace")[-6000:]
                 for path in sorted(self.directory.glob("*.log"))}
        return "\n".join(f"---- {name}\n{text}" for name, text in texts.items() if text)

    def close(self):
        """Ends everything. Fails on a sanitizer's report, or a node that does not exit with 0."""
        for process in self.spawned:
            process.kill()
            process.wait()
        started = [node for node in self.nodes if node.process is not None]
        try:
            for node in started:
                node.terminate()
            codes = [node.process.wait(PATIENCE_S) for node in started]
        finally:
            for node in started:
                node.process.kill()
                node.wait_exit()
            for port in [port for node in self.nodes for port in node.ports.values()]:
                port.socket.close()
        for path in self.directory.glob("*.log"):
            assert not SANITIZER_REPORT.search(path.read_text(errors="replace")), self.logs()
        codes += [SANITIZER_EXIT for each in self.spawned if each.returncode == SANITIZER_EXIT]
        assert not any(codes), f"exit codes {codes}\n{self.logs()}"
        shutil.rmtree(self.directory)
