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


def test_the_systems_cas_and_librafts_notice_come_along(shell):
    assert "BEGIN CERTIFICATE" in shell("head -n 1 /etc/ssl/certs/ca-certificates.crt")
    for words in "contains libraft", "GNU LESSER GENERAL PUBLIC", "GNU GENERAL PUBLIC":
        assert words in shell("cat /usr/share/doc/raftq/copyright")


def test_an_upgrade_restarts_the_node_unless_the_systems_policy_forbids_it(shell):
    """A script that records its calls stands in for a running systemd."""
    shell("mkdir -p /run/systemd/system /tmp/fake; "
          "printf '#!/bin/sh\\necho \"$*\" >>/tmp/calls\\n' >/tmp/fake/systemctl; "
          "chmod +x /tmp/fake/systemctl")
    for policy, restarts in (101, False), (0, True):
        calls = shell(f"printf '#!/bin/sh\\nexit {policy}\\n' >/usr/sbin/policy-rc.d; "
                      "chmod +x /usr/sbin/policy-rc.d; : >/tmp/calls; "
                      "PATH=/tmp/fake:$PATH dpkg -i /packages/raftq_*.deb >&2; cat /tmp/calls")
        assert ("try-restart raftq.service" in calls) == restarts
    shell("rmdir /run/systemd/system")


def test_units_command_serves_and_its_messages_outlive_a_purge(shell):
    shell("command=$(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/raftq.service); "
          "setpriv --reuid raftq --regid raftq --clear-groups $command & "
          "qctl send jobs kept; kill $!; wait $!")
    shell("systemctl enable raftq; dpkg --purge raftq; test ! -e /etc/raftq/qnode.ini")
    assert shell("find /etc/systemd -name raftq.service") == ""
    assert shell("ls /var/lib/raftq")
