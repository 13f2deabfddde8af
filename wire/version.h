/* The version of a cluster: what its log commands mean, and which formats its nodes may write. */
#ifndef WIRE_VERSION_H
#define WIRE_VERSION_H

/* Logs, snapshots and peers' hellos hold these numbers. */
enum cluster_version {
    VERSION_1_0 = 1,
    VERSION_1_1 = 2,
    VERSION_NEWEST = VERSION_1_1,
};

/* The release that introduced a version, as users know it. */
static inline const char *version_name(unsigned version)
{
    return version == VERSION_1_0 ? "1.0.0" : version == VERSION_1_1 ? "1.1.0" : "newer";
}

#endif
