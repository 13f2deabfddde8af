/* libraft's header, of the one version whose faults guard.c knows. */
#ifndef RAFT_CORE_LIBRAFT_H
#define RAFT_CORE_LIBRAFT_H

#include <raft.h>

#if !defined(RAFT_VERSION_NUMBER) || RAFT_VERSION_NUMBER != 2201
#error                                                                                             \
    "RaftQ needs libraft 0.22.1: 0.15 loses acknowledged entries, and raft/core/guard.c fits no other"
#endif

#endif
