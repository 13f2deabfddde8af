#!/bin/sh
# libraft.sh FOLDER: finds libraft 0.22.1 and writes the flags for it to FOLDER/cflags and
# FOLDER/libs. It takes RAFT_PREFIX, else the system's, else unpacks Debian 13's package in FOLDER.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
why="RaftQ needs libraft 0.22.1 exactly: 0.15, which Debian 12 ships, loses acknowledged entries."

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Whether these compiler flags lead to the right version.
is_right() {
    # shellcheck disable=SC2086 # Both variables hold several words.
    printf '#include <raft.h>\n#if RAFT_VERSION_NUMBER != 2201\n#error\n#endif\n' |
        ${CC:-cc} ${CPPFLAGS:-} "$@" -E - >/dev/null 2>&1
}

choose() {
    printf '%s\n' "${RAFT_PREFIX:-}" >"$folder/prefix"
    printf '%s\n' "$1" >"$folder/cflags"
    printf '%s\n' "$2" >"$folder/libs"
}

choose_prefix() {
    if [ ! -e "$1/include/raft.h" ] || ! is_right -isystem "$1/include"; then
        fail "$1/include/raft.h is missing or of another version." "$why"
    fi
    for library in "$1"/lib*/libraft.a "$1"/lib/*/libraft.a; do
        [ ! -e "$library" ] || { choose "-isystem '$1/include'" "'$library'" && return; }
    done
    for library in "$1"/lib*/libraft.so "$1"/lib/*/libraft.so; do
        [ ! -e "$library" ] ||
            { choose "-isystem '$1/include'" "'$library' '-Wl,-rpath,${library%/*}'" && return; }
    done
    fail "There is no libraft.a or libraft.so under $1/lib."
}

unpack() {
    echo "Unpacking Debian 13's libraft 0.22.1 into $folder"
    "$(dirname "$0")/debian-unpack.sh" trixie libraft-dev "$folder" ||
        fail "Could not download libraft-dev. $why" \
            "Check the network, or build it from https://github.com/cowsql/raft and set RAFT_PREFIX to its prefix."
}

if [ -n "${RAFT_PREFIX:-}" ]; then
    choose_prefix "$RAFT_PREFIX"
elif is_right; then
    choose "" -lraft
else
    [ -d "$folder/usr" ] || unpack
    choose_prefix "$1/usr"
fi
