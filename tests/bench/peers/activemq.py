"""Debian's ActiveMQ Classic: one node, KahaDB, persistent messages."""

from pathlib import Path

from jms import CLASSES
from peers.broker import JmsLoad, OtherBroker

JARS = [Path(f"/usr/share/java/{name}.jar") for name in (
    "activemq-broker", "activemq-client", "activemq-kahadb-store", "activemq-openwire-legacy",
    "activemq-protobuf", "hawtbuf", "slf4j-api", "slf4j-nop", "geronimo-jms_1.1_spec",
    "geronimo-j2ee-management-1.1-spec", "jackson-core", "jackson-databind", "jackson-annotations")]


class ActiveMQ(JmsLoad, OtherBroker):
    name = "activemq"
    size = 1

    @classmethod
    def install(cls):
        return next(JARS[0].parent.glob("activemq-broker-*.jar")).stem.rpartition("-")[2]

    def command_of(self, node):
        # Without the settings for ids, it looks up the host's name and listens on all addresses.
        return ["java", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData",
                "-Djava.net.preferIPv4Stack=true", "-Dactivemq.idgenerator.hostname=localhost",
                f"-Dactivemq.idgenerator.localport={node.port}",
                "-cp", ":".join(map(str, [CLASSES, *JARS])), "Broker", node.data, node.port]

    def wait_settled(self):
        self.wait_for("the broker", lambda: "broker ready" in self.leader().log)

    def leader(self):
        return self.node(1)
