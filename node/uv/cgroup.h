/* The limit on memory that a process has from its control groups. */
#ifndef NODE_UV_CGROUP_H
#define NODE_UV_CGROUP_H

#include "wire/base/bytes.h"

/* The lowest limit of the groups in the file `membership`, which is like /proc/self/cgroup, and of
 * their ancestors, in the hierarchies mounted under `root`. UINT64_MAX if there is none, and 0 if
 * the files cannot be read for want of descriptors. */
uint64_t cgroup_memory_limit(const char *membership, const char *root);

#endif
