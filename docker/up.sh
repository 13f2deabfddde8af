#!/bin/sh
# Builds and starts the compose cluster, and waits for a leader.
#
#     up.sh                      neither logins nor TLS
#     up.sh tls DIRECTORY        TLS, with certificates that it makes in DIRECTORY
#     up.sh secure DIRECTORY     TLS and logins, with the user admin and DIRECTORY/admin.password
set -eu
here=$(dirname "$0")
mode=${1:-open}
case $mode in open | tls | secure) ;; *) echo "usage: $0 [tls|secure DIRECTORY]" >&2 && exit 2 ;; esac

qctl() {
    "$here/../.make/compose.sh" exec -T node1 qctl --timeout 60s "$@"
}

use_tls() {
    [ -e "$1/node3.pem" ] || "$here/make-certificates.sh" "$1"
    RAFTQ_TLS=$(cd "$1" && pwd)
    # The containers' user must be able to read the keys; their folder keeps the host's users out.
    chmod 700 "$RAFTQ_TLS"
    chmod 644 "$RAFTQ_TLS/ca.pem" "$RAFTQ_TLS"/node[123].*
    # Compose reads the override file by itself only while no files are named.
    if [ -z "${COMPOSE_FILE:-}" ] && [ -e "$here/docker-compose.override.yml" ]; then
        COMPOSE_FILE=docker-compose.yml:docker-compose.override.yml
    fi
    COMPOSE_FILE=${COMPOSE_FILE:-docker-compose.yml}:docker-compose.tls.yml
    export RAFTQ_TLS COMPOSE_FILE
}

# A user that exists keeps its password and its rights.
add_first_user() {
    password=$RAFTQ_TLS/admin.password
    users=$(qctl --json user list)
    if echo "$users" | grep -q '"name": *"admin"'; then
        echo "Clients must log in. The user admin is as it was."
        return
    fi
    [ -s "$password" ] || (umask 077 && openssl rand -hex 16 >"$password")
    qctl user add admin <"$password"
    qctl user grant admin admin '>'
    echo "Clients must log in, as in:"
    echo "    qctl --tls-ca $RAFTQ_TLS/ca.pem --user admin --password-file $password status"
}

RAFTQ_BASE=$("$here/../.make/base-image.sh" --pull)
export RAFTQ_BASE
[ "$mode" = open ] || use_tls "${2:?usage: $0 $mode DIRECTORY}"
[ "$mode" != secure ] || COMPOSE_FILE=$COMPOSE_FILE:docker-compose.logins.yml
"$here/../.make/compose.sh" up -d --build
qctl status
if [ "$mode" = secure ]; then
    add_first_user
else
    echo "There are no logins: every container on this network is an administrator. See make up-secure."
fi
