"""Runs the cases of jms/, which use ActiveMQ's own JMS client, in one JVM."""

import itertools
import os
import re
import subprocess

from harness import BUILD, ROOT, launch

JARS = ["activemq-client", "activemq-broker", "hawtbuf", "slf4j-api", "slf4j-nop",
        "commons-logging", "geronimo-jms_1.1_spec", "geronimo-j2ee-management-1.1-spec",
        *(f"spring3-{part}" for part in ("core", "beans", "context", "aop", "transaction", "jms"))]
CLASSES = BUILD / "java"
# Without the settings for ids, the client looks up the host's name and listens on all addresses.
JAVA = ["java", "-Xshare:auto", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
        "-Dfile.encoding=UTF-8", "-Dactivemq.idgenerator.hostname=localhost",
        f"-Dactivemq.idgenerator.localport={os.getpid()}",
        "-Dorg.apache.commons.logging.Log=org.apache.commons.logging.impl.NoOpLog",
        "-cp", ":".join([str(CLASSES), *(f"/usr/share/java/{jar}.jar" for jar in JARS)])]
names = (f"jms{number}" for number in itertools.count(1))


def openwire_flags(node):
    return ["--openwire", node.reserve("openwire").address]


def url_of(node):
    return f"tcp://{node.reserve('openwire').address}"


def cases_of(*classes):
    """Each static method without arguments or result, as "CLASS METHOD"."""
    return [f"{name} {method}" for name in classes for method in re.findall(
        r"^    static void (\w+)\(\)", (ROOT / f"tests/e2e/jms/{name}.java").read_text(), re.M)]


class Jvm:
    def __init__(self):
        assert (CLASSES / "built").exists(), f"{CLASSES} is missing: run `make java`"
        self.process = launch([*JAVA, "Cases"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              encoding="utf-8", bufsize=1)

    def run(self, case, url, other_url, helper):
        """What the case asks for are methods of `helper`."""
        print(case, next(names), url, other_url, file=self.process.stdin)
        try:
            while (line := self.process.stdout.readline().rstrip("\n")).startswith("ask\t"):
                _, method, *arguments = line.split("\t")
                answer = getattr(helper, method)(*arguments)
                print(str(answer).replace("\n", " "), file=self.process.stdin)
        except BaseException:
            self.close()
            self.__init__()
            raise
        assert line == "passed", line

    def close(self):
        self.process.kill()
        self.process.communicate()
