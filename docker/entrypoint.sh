#!/bin/sh
# Makes the cluster's secret if there is none, then runs the command; flags alone go to qnode.
set -eu
case ${1:--} in -*) set -- qnode "$@" ;; esac

if [ "$1" = qnode ] && [ -n "${QNODE_SECRET_FILE:-}" ] && [ ! -e "$QNODE_SECRET_FILE" ]; then
    draft=$(mktemp "$QNODE_SECRET_FILE.XXXXXX")
    od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$draft"
    sync "$draft"
    # Nodes that start together all try this, and the first link wins.
    ln "$draft" "$QNODE_SECRET_FILE" 2>/dev/null || true
    rm "$draft"
    sync "$(dirname "$QNODE_SECRET_FILE")"
fi
exec "$@"
