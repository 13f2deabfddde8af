#!/bin/sh
# cmake-package.sh FOLDER VERSION LIBDIR INCLUDEDIR: writes what find_package(qclient) reads.
set -eu
mkdir -p "$1"

# Paths are relative to the package, so that it works where DESTDIR has staged it too.
include=$(realpath --canonicalize-missing --no-symlinks --relative-to="$3" "$4")

cat >"$1/qclient-config.cmake" <<END
if(NOT TARGET qclient::qclient)
  get_filename_component(qclient_LIBDIR "\${CMAKE_CURRENT_LIST_DIR}/../.." REALPATH)
  get_filename_component(qclient_INCLUDE_DIR "\${qclient_LIBDIR}/$include" ABSOLUTE)
  add_library(qclient::qclient SHARED IMPORTED)
  set_target_properties(qclient::qclient PROPERTIES
    IMPORTED_LOCATION "\${qclient_LIBDIR}/libqclient.so.1"
    IMPORTED_SONAME libqclient.so.1
    INTERFACE_INCLUDE_DIRECTORIES "\${qclient_INCLUDE_DIR}")
  add_library(qclient::static STATIC IMPORTED)
  set_target_properties(qclient::static PROPERTIES
    IMPORTED_LOCATION "\${qclient_LIBDIR}/libqclient.a"
    INTERFACE_INCLUDE_DIRECTORIES "\${qclient_INCLUDE_DIR}"
    INTERFACE_LINK_LIBRARIES "ssl;crypto")
endif()
END

cat >"$1/qclient-config-version.cmake" <<END
set(PACKAGE_VERSION $2)
if(PACKAGE_FIND_VERSION_MAJOR EQUAL ${2%%.*} AND NOT PACKAGE_FIND_VERSION VERSION_GREATER $2)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL $2)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
END
