#!/bin/sh
# base-image.sh [--pull]: prints the name of a Debian 13 image to build on. Where Debian's own
# cannot be had, it makes a stand-in with debootstrap.
set -eu
here=$(dirname "$0")
official=debian:trixie-slim
stand_in=raftq-base:trixie

if ! problem=$(docker version 2>&1); then
    printf 'Docker does not answer. Install it, start it, and run this as a user who may use it.\n%s\n' \
        "$(echo "$problem" | tail -n 1)" >&2
    exit 1
fi
if [ -n "${RAFTQ_BASE:-}" ]; then
    echo "$RAFTQ_BASE"
    exit
fi
for image in $official $stand_in; do
    if docker image inspect "$image" >/dev/null 2>&1; then
        echo "$image"
        exit
    fi
done
if [ "${1:-}" = --pull ] && docker pull $official >&2; then
    echo $official
    exit
fi

echo "There is no $official here: making $stand_in with debootstrap" >&2
"$here/packages.sh" stand-in >&2
mirror=$("$here/debian-mirror.sh")
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
work=$(mktemp -d /var/tmp/raftq-base.XXXXXX)
trap '$as_root rm -rf --one-file-system "$work"' EXIT
PATH=$PATH:/usr/sbin $as_root debootstrap --variant=minbase trixie "$work/root" "$mirror" \
    >"$work/log" 2>&1 || { tail "$work/log" >&2 && exit 1; }
echo force-unsafe-io | $as_root tee "$work/root/etc/dpkg/dpkg.cfg.d/unsafe-io" >/dev/null
$as_root tar -C "$work/root" --exclude='./var/cache/apt/*' --exclude='./usr/share/locale/*' -c . |
    docker import - $stand_in >/dev/null
echo $stand_in
