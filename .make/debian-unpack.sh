#!/bin/sh
# debian-unpack.sh RELEASE PACKAGE FOLDER: unpacks a package of another Debian release in FOLDER,
# which must be absolute. apt checks Debian's signature, and keeps its lists apart from the system's.
set -eu
release=$1 package=$2 folder=$3
mirror=$("$(dirname "$0")/debian-mirror.sh") || { echo "apt has no Debian archive here." >&2; exit 1; }
keyring=$(dpkg -L debian-archive-keyring | grep -m1 'keyrings/debian-archive-keyring.gpg$')
mkdir -p "$folder/apt/lists/partial"
echo "deb [signed-by=$keyring] $mirror $release main" >"$folder/apt/sources.list"
set -- -qq -o Dir::Etc::sourcelist="$folder/apt/sources.list" -o Dir::Etc::sourceparts=- \
    -o Dir::State::lists="$folder/apt/lists" -o Dir::Cache="$folder/apt" \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none
(cd "$folder/apt" && apt-get "$@" update && apt-get "$@" download "$package/$release")
dpkg-deb -x "$folder/apt/$package"_*.deb "$folder"
rm -rf "$folder/apt"
