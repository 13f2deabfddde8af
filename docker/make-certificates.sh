#!/bin/sh
# Makes a CA for tests, and a key and certificate signed by it for each name: NAME.key, NAME.pem.
# Each is also good for localhost, and as a client's. Run again, it keeps the CA.
#
#     make-certificates.sh DIRECTORY [NAME...]      the default is: node1 node2 node3 client
set -eu
mkdir -p "${1:?usage: $0 DIRECTORY [NAME...]}"
cd "$1"
shift
[ $# -gt 0 ] || set -- node1 node2 node3 client

certify() {
    name=$1
    shift
    openssl req -config /dev/null -x509 -days 365 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
        -noenc -keyout "$name.key" -out "$name.pem" -addext subjectKeyIdentifier=hash "$@" \
        2>errors || { cat errors >&2 && exit 1; }
    rm errors
}

[ -e ca.key ] || certify ca -subj "/CN=RaftQ test CA" \
    -addext basicConstraints=critical,CA:true -addext keyUsage=critical,keyCertSign
for each in "$@"; do
    case $each in
    ca | '' | -* | *[!A-Za-z0-9.-]*) echo "'$each' is no host name" >&2 && exit 2 ;;
    *[!0-9.]*) kind=DNS ;;
    *) kind=IP ;;
    esac
    certify "$each" -subj "/CN=$each" -CA ca.pem -CAkey ca.key \
        -addext authorityKeyIdentifier=keyid -addext extendedKeyUsage=serverAuth,clientAuth \
        -addext "subjectAltName=$kind:$each,DNS:localhost,IP:127.0.0.1,IP:::1"
done
echo "Certificates for $* are in $PWD, signed by ca.pem."
