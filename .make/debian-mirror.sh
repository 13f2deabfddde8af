#!/bin/sh
# Prints the address of the Debian archive that apt uses here. Fails on other systems.
set -eu
for release in bookworm trixie stable oldstable; do
    # shellcheck disable=SC2016 # The variable is apt's.
    apt-get indextargets --no-release-info --format '$(REPO_URI)' \
        "Release: $release" 'Component: main' 2>/dev/null || true
done | grep -v -e '^cdrom:' | grep -m1 .
