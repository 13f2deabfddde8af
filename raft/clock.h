/* Cluster time, by which delays, leases and expiry are measured, and its offset from wall time.
 *
 * Every node runs cluster time on by its monotonic clock, so a new leader goes on where the old one
 * stopped. When the wall clocks of a majority jump, the offset changes and cluster time does not:
 * timestamps follow the clocks, and waits keep their length. Wall clocks move cluster time only
 * over an outage of the whole cluster, which nothing else can measure.
 *
 * A cluster of version 1.0 has no offset. Its time jumps forward with a majority, and never back.
 */
#ifndef RAFT_CLOCK_H
#define RAFT_CLOCK_H

#include "raft/net/peer.h"

struct cluster_clock {
    uint64_t time_ms, read_ms; /* Cluster time, and this node's monotonic time at that moment. */
    /* The time is current. After a restart it is only that of the last entry, until a peer tells
     * the time or this node leads and has counted the outage. */
    bool current;
    bool replayed;     /* The log has been applied up to the present, so the offset is known. */
    int64_t offset_ms; /* As the host has applied it. */
    int64_t wanted_offset_ms; /* While serving. */
    uint64_t agreed_ms;       /* When a majority's clocks last agreed with the wanted offset. */
    uint64_t ahead_since_ms;  /* Since when the leader's reports have been behind, or 0. */
    bool own_wrong;           /* This node's wall clock has been reported as wrong. */
};

/* Notes that cluster time has reached `time_ms`. */
void clock_observe(struct replica *replica, uint64_t time_ms);
/* Takes cluster time from the state that a peer has just sent. */
void clock_follow_peer(struct peer *peer);
/* Whether the time is current, or a majority has told enough to count the outage. */
bool clock_can_serve(const struct replica *replica);
/* Called once the leader has applied the whole log, before its host is told. */
void clock_start_serving(struct replica *replica);
void clock_tick(struct replica *replica);

#endif
