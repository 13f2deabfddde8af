#!/bin/sh
# deb.sh FOLDER VERSION MAKE...: stages `make install`, and divides it into four Debian packages.
set -eu
umask 022
rm -rf "$1"
mkdir -p "$1"
out=$(cd "$1" && pwd)
version=$2
shift 2
top=$PWD
lib=usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)

"$@" install "DESTDIR=$out/work/all" PREFIX=/usr "LIBDIR=/$lib"
cd "$out/work"
strip --strip-unneeded all/usr/bin/* "all/$lib"/libqclient.so.*
strip --strip-debug "all/$lib/libqclient.a"
gzip -9n all/usr/share/man/man?/*
# dpkg-shlibdeps wants to be in a source package.
mkdir debian
touch debian/control

# take PACKAGE PATH...: moves staged files into a package.
take() {
    package=$1
    shift
    mkdir -p "$package/DEBIAN"
    for path in "$@"; do
        mkdir -p "$package/$(dirname "$path")"
        mv "all/$path" "$package/$path"
    done
    install -D -m 644 "$top/LICENSE" "$package/usr/share/doc/$package/copyright"
}

libraries_of() {
    dpkg-shlibdeps -O "$@" 2>/dev/null | sed -n 's/^shlibs:Depends=//p' | grep .
}

# pack PACKAGE SECTION DEPENDS SUMMARY
pack() {
    cat >"$1/DEBIAN/control" <<END
Package: $1
Source: raftq
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-RaftQ maintainers} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$1" | cut -f1)
Depends: $3
Section: $2
Priority: optional
Description: $4
 RaftQ is a replicated message queue. A confirmed message is on the disks of a
 majority; one that fails is retried, then dead-lettered with the reason.
END
    dpkg-deb --root-owner-group --build "$1" "$out" >/dev/null
}

take libqclient1 "$lib/libqclient.so.1"
echo "libqclient 1 libqclient1 (>= $version)" >libqclient1/DEBIAN/shlibs
echo "activate-noawait ldconfig" >libqclient1/DEBIAN/triggers
needs=$(libraries_of "libqclient1/$lib/libqclient.so.1")
# ca-certificates has the CAs that TLS trusts without --tls-ca.
pack libqclient1 libs "$needs, ca-certificates" "client library of RaftQ"

take libqclient-dev usr/include usr/share/man/man3 "$lib"
pack libqclient-dev libdevel "libqclient1 (= $version), libssl-dev" \
    "client library of RaftQ: header and static library"

take raftq-client usr/bin/qctl usr/share/man/man1/qctl.1.gz usr/share/bash-completion
needs=$(libraries_of raftq-client/usr/bin/qctl)
pack raftq-client net "$needs, ca-certificates" "qctl, the command line of RaftQ"

take raftq usr/bin/qnode usr/share/man/man1/qnode.1.gz
for folder in . guides internals; do
    install -D -m 644 -t "raftq/usr/share/doc/raftq/$folder" "$top/docs/$folder"/*.md
done
install -t raftq/usr/share/doc/raftq "$top/docs/demo.sh"
"$top/.make/libraft-notice.sh" >>raftq/usr/share/doc/raftq/copyright
install -D -m 644 -t raftq/usr/lib/systemd/system "$top/node/raftq.service"
install -D -m 644 -t raftq/etc/raftq "$top/node/qnode.ini"
install -t raftq/DEBIAN "$top"/.make/debian/*
echo /etc/raftq/qnode.ini >raftq/DEBIAN/conffiles
needs=$(libraries_of raftq/usr/bin/qnode)
pack raftq net "$needs, ca-certificates, init-system-helpers, passwd, raftq-client (= $version)" \
    "qnode, the server of RaftQ"

left=$(find all ! -type d)
[ -z "$left" ] || { echo "No package takes: $left" >&2 && exit 1; }
cd "$top"
rm -rf "$out/work"
ls "$out"/*.deb
