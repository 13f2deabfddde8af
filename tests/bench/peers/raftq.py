"""RaftQ, through libqclient and through ActiveMQ's JMS client."""

from harness import program, run
from jms import openwire_flags
from peers.broker import Broker, JmsLoad


class RaftQ(Broker):
    name = driver = "raftq"
    workloads = (*Broker.workloads, "syscalls")
    sends_once = True

    @classmethod
    def install(cls):
        return run(program("qnode", plain=True), "--version").stdout.split()[1]


class RaftQJms(JmsLoad, RaftQ):
    name = "raftq-jms"

    def add_node(self):
        node = super().add_node()
        node.flags += openwire_flags(node)
        return node

    def client_address(self, node):
        return node.reserve("openwire").address
