#!/bin/sh
# Runs whichever Compose is installed, in docker/.
set -eu
cd "$(dirname "$0")/../docker"
if docker compose version >/dev/null 2>&1; then
    exec docker compose "$@"
fi
exec docker-compose "$@"
