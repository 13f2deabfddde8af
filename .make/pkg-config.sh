#!/bin/sh
# pkg-config.sh VERSION LIBDIR INCLUDEDIR: prints qclient.pc.
set -eu
escaped() { printf '%s' "$1" | sed 's/ /\\ /g'; }

# The loader searches /usr by itself. Elsewhere a program has to be told where the library is.
case $2 in
/usr/lib* | /usr/local/lib | /lib*) rpath= ;;
*) rpath=" -Wl,-rpath,\${libdir}" ;;
esac

cat <<END
libdir=$(escaped "$2")
includedir=$(escaped "$3")

Name: qclient
Description: Client library of RaftQ, a replicated message queue
Version: $1
Cflags: -I\${includedir}
Libs: -L\${libdir}$rpath -lqclient
Libs.private: -lssl -lcrypto
END
