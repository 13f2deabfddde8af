"""The Debian packages, installed in a clean container. The tests run in order."""

import pytest

from harness import BUILD, ROOT, run

INSTALL_TIMEOUT_S = 900


@pytest.fixture(scope="module")
def shell():
    base = run(ROOT / ".make/base-image.sh", timeout=INSTALL_TIMEOUT_S).stdout.strip()
    container = run("docker", "run", "-d", "--rm", "--init", base, "sleep", 1800).stdout.strip()

    def shell(script):
        return run("docker", "exec", container, "sh", "-ec", script,
                   timeout=INSTALL_TIMEOUT_S).stdout
    try:
        run("docker", "cp", BUILD / "deb", f"{container}:/packages")
        # Slim images leave manuals out.
        shell("rm -f /etc/dpkg/dpkg.cfg.d/docker; apt-get update -qq; "
              "DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "
              "/packages/*.deb gcc libc6-dev pkg-config man-db systemd")
        yield shell
    finally:
        run("docker", "rm", "-f", container)


def test_installed_programs_play_the_stories(shell):
    assert "nothing was lost" in shell("runuser -u raftq /usr/share/doc/raftq/demo.sh")


def test_program_builds_against_the_installed_library(shell):
    version = shell("printf '#include <qclient.h>\\n#include <stdio.h>\\n"
                    "int main(void) { puts(qc_version()); }' >/tmp/user.c; "
                    "cc -Wall -Werror /tmp/user.c -o /tmp/user "
                    "$(pkg-config --cflags --libs qclient); /tmp/user")
    assert version == shell("dpkg-query -W -f '${Version}\\n' libqclient1")


def test_manuals_render(shell):
    assert "--secret-file" in shell("man --warnings qnode")
    assert "redrive" in shell("man --warnings qctl")


def test_unit_is_valid_and_hardened(shell):
    assert shell("systemd-analyze verify raftq.service 2>&1") == ""
    assert " OK" in shell("systemd-analyze security --offline=true --threshold=25 raftq.service")


def test_units_command_serves_and_its_messages_outlive_a_purge(shell):
    shell("command=$(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/raftq.service); "
          "setpriv --reuid raftq --regid raftq --clear-groups $command & "
          "qctl send jobs kept; kill $!; wait $!")
    shell("dpkg --purge raftq; test ! -e /etc/raftq/qnode.ini")
    assert shell("ls /var/lib/raftq")
