#!/bin/sh
# packages.sh NEED...: installs the Debian packages that these needs lack, and says so. Where it
# cannot, it prints the command to run. It looks for headers and programs, not for packages, so a
# system that has them by other means is left alone.
set -eu

# Need, package, and a header, Python module, jar or program that the package provides.
table() {
    cat <<END
client gcc ${CC:-cc}
client binutils objcopy
client libc6-dev stdio.h
client libssl-dev openssl/ssl.h
client libjansson-dev jansson.h
client libexpat1-dev expat.h
node libuv1-dev uv.h
node liburing-dev liburing.h
node zlib1g-dev zlib.h
node liblz4-dev lz4.h
node libxxhash-dev xxhash.h
node libmicrohttpd-dev microhttpd.h
node pkg-config pkg-config
unit libcmocka-dev cmocka.h
python python3 /usr/bin/python3
e2e python3-pytest pytest.py
e2e python3-pytest-xdist xdist.py
e2e python3-stomp stomp.py
e2e python3-selenium selenium.py
e2e python3-yaml yaml.py
e2e chromium chromium
e2e chromium-driver chromedriver
e2e prometheus promtool
e2e curl curl
e2e openssl openssl
e2e strace strace
e2e faketime faketime
e2e git git
e2e g++ g++
e2e cmake cmake
java default-jdk-headless javac
java libactivemq-java activemq-client.jar
java libspring-jms-java spring3-jms.jar
java libspring-aop-java spring3-aop.jar
load librabbitmq-dev amqp.h
load libnats-dev nats/nats.h
peers strace strace
lint clang clang
lint clang-format clang-format
lint clang-tidy clang-tidy
lint flake8 flake8.py
lint mypy mypy.py
lint eslint eslint
lint node-typescript tsc
lint shellcheck shellcheck
fuzz clang clang
fuzz libclang-rt-dev libFuzzer
docker docker.io docker
docker docker-compose docker-compose
certificates openssl openssl
stand-in debootstrap debootstrap
image make make
image libraft-dev raft.h
deb dpkg-dev dpkg-shlibdeps
END
}

present() {
    case $1 in
    *.h)
        # shellcheck disable=SC2086 # Both variables hold several words.
        echo "#include <$1>" | ${CC:-cc} ${CPPFLAGS:-} -E - ;;
    *.py) /usr/bin/python3 -c "import importlib.util as u, sys; sys.exit(not u.find_spec('${1%.py}'))" ;;
    *.jar) test -e "/usr/share/java/$1" ;;
    libFuzzer) ls "$(clang -print-runtime-dir)"/libclang_rt.fuzzer*.a ;;
    docker-compose) command -v "$1" || docker compose version ;;
    *) PATH=$PATH:/usr/sbin command -v "${1%% *}" ;;
    esac >/dev/null 2>&1
}

missing=$(table | while read -r need package probe; do
    case " $* " in *" $need "*) present "$probe" || printf ' %s' "$package" ;; esac
done)
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalents of these Debian packages, then try again:$missing" >&2
    exit 1
fi
command="apt-get update -qq && apt-get install -qq -y --no-install-recommends$missing"
as_root=
if [ "$(id -u)" != 0 ]; then
    if ! command -v sudo >/dev/null || ! sudo -v -p "Password for sudo, to install$missing: "; then
        printf 'Packages are missing. Run this as root, then try again:\n\n    %s\n\n' "$command" >&2
        exit 1
    fi
    as_root=sudo
fi
echo "Installing missing packages:$missing"
# An unrelated source that fails to update should not stop the installation.
$as_root apt-get update -qq || true
# shellcheck disable=SC2086 # A list of packages.
$as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends $missing >/dev/null
