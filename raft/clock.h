/* Cluster time. Every node runs it on from the last entry by its monotonic clock, so a new leader
 * goes on where the old one stopped; only a majority of wall clocks can make it jump. */
#ifndef RAFT_CLOCK_H
#define RAFT_CLOCK_H

#include "raft/net/peer.h"

struct cluster_clock {
    uint64_t time_ms, read_ms; /* Cluster time, and this node's monotonic time at that moment. */
};

/* Notes that cluster time has reached `time_ms`. */
void clock_observe(struct replica *replica, uint64_t time_ms);
void clock_follow_majority(struct replica *replica);
/* Takes the leader's cluster time from the state that it has just sent. */
void clock_follow_leader(struct peer *peer);

#endif
