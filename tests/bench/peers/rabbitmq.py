"""RabbitMQ: three nodes and one quorum queue."""

import secrets
import shutil
from pathlib import Path

from harness import run
from peers.broker import OtherBroker, installed, words

VERSION = "4.2.5"
QUEUE = 'rabbit_misc:r(<<"/">>, queue, <<"bench">>)'
READY = ("[catch erpc:call(N, rabbit, is_running, []) || N <- [node() | nodes()]]"
         " =:= [true, true, true]")
DECLARE = (f"element(1, rabbit_amqqueue:declare({QUEUE}, true, false,"
           ' [{<<"x-queue-type">>, longstr, <<"quorum">>}], none, <<"bench">>))')
LEADER = (f"{{ok, Q}} = rabbit_amqqueue:lookup({QUEUE}),"
          " {ok, [_, _, _], {_, Leader}} = ra:members(amqqueue:get_pid(Q)), Leader")


def install_command(prefix):
    assert shutil.which("micromamba"), (
        "RabbitMQ comes from conda-forge, which needs micromamba on the PATH. Install that, or "
        "name the other brokers with BENCH='--peers ...'")
    return ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge",
            f"rabbitmq-server={VERSION}"]


def erlang_name(node):
    """erl_epmd.erl reads the port from it."""
    return f"rabbit-{node.reserve('erlang').number}@localhost"


class RabbitMQ(OtherBroker):
    name = driver = "rabbitmq"

    @classmethod
    def install(cls):
        cls.prefix = installed(f"rabbitmq-server-{VERSION}", install_command)
        return VERSION

    def start(self):
        run(self.prefix / "bin/erlc", "-o", self.directory, Path(__file__).parent / "erl_epmd.erl")
        self.cookie = secrets.token_hex(16)
        (self.directory / ".erlang.cookie").touch(mode=0o600)
        (self.directory / ".erlang.cookie").write_text(self.cookie)
        (self.directory / "plugins").write_text("[].\n")
        return super().start()

    def command_of(self, node):
        node.data.with_suffix(".conf").write_text("\n".join([
            f"listeners.tcp.1 = {node.address}",
            "distribution.listener.interface = 127.0.0.1",
            "cluster_formation.peer_discovery_backend = classic_config",
            *(f"cluster_formation.classic_config.nodes.{each.id} = {erlang_name(each)}"
              for each in self.nodes),
            ""]))
        return ["env", "-i", "-C", self.directory, *words(self.environment_of(node)),
                self.prefix / "lib/rabbitmq/sbin/rabbitmq-server"]

    def environment_of(self, node):
        port = node.reserve("erlang").number
        return {
            "PATH": f"{self.prefix}/bin:/usr/bin:/bin",
            "HOME": self.directory,
            "LANG": "C.UTF-8",
            # These also reach the short-lived Erlang nodes that RabbitMQ starts while booting.
            "ERL_AFLAGS": f"-pa {self.directory} -start_epmd false"
                          " -kernel inet_dist_use_interface {127,0,0,1}",
            # Left to start distribution itself, RabbitMQ first tries the port on every interface.
            "RABBITMQ_SERVER_START_ARGS": f"-sname {erlang_name(node)} -kernel"
                                          f" inet_dist_listen_min {port}"
                                          f" inet_dist_listen_max {port}",
            "RUNNING_UNDER_SYSTEMD": "true",  # Makes the script exec, so its pid is the broker's.
            "RABBITMQ_NODENAME": erlang_name(node),
            "RABBITMQ_DIST_PORT": port,
            "RABBITMQ_CONFIG_FILE": node.data.with_suffix(".conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.directory / "plugins",
            "RABBITMQ_MNESIA_BASE": node.data,
            "RABBITMQ_LOG_BASE": self.directory / "logs",
            # Three nodes share the cores, so their schedulers are not pinned.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+stbt u",
        }

    def wait_settled(self):
        self.wait_for("the nodes", lambda: all("completed with" in node.log for node in self.nodes))
        self.wait_for("the cluster", lambda: self.evaluate(READY) == "true")
        self.wait_for("the queue", lambda: self.evaluate(DECLARE) in ("new", "existing"))

    def leader(self):
        name = self.wait_for("a leader of three members", lambda: self.evaluate(LEADER))
        return next(node for node in self.nodes if erlang_name(node) == name.strip("'"))

    def evaluate(self, expression):
        """The value of an Erlang expression on the first node, or "" if it fails."""
        reply = run(self.prefix / "lib/erlang/bin/erl_call", "-c", self.cookie, "-e",
                    "-address", self.node(1).reserve("erlang").address,
                    input=f"{expression}.\n", code=None).stdout.strip()
        return reply[len("{ok, "):-1] if reply.startswith("{ok, ") else ""
