#!/bin/sh
# Prints what section 4 of the LGPL demands of a program that has libraft linked in: a notice, and
# both licences. It is appended to the file "copyright", which even slim images keep.
set -eu
cat <<END

qnode contains libraft (https://github.com/cowsql/raft), Copyright Canonical Ltd. and Free Ekanayaka.
libraft and its use are covered by the GNU Lesser General Public License version 3, with an exception
for static and dynamic linking. That licence follows, and then the GNU General Public License.

END
cat /usr/share/common-licenses/LGPL-3 /usr/share/common-licenses/GPL-3
