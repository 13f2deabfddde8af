/* Replication of the leader's log to each follower.
 *
 * Raft lets a leader send any part of its log at any time, and we choose in place of libraft's
 * core. The core counts entries where bytes matter, cannot wait for a disk or a socket, and on a
 * timer falls back to one message a heartbeat. A link loses nothing while it lasts, so we send each
 * entry once. The core still sees every answer, and alone decides what is committed. */
#ifndef RAFT_REPLICATION_APPEND_H
#define RAFT_REPLICATION_APPEND_H

#include "raft/core/core.h"
#include "raft/replication/thrift.h"

enum { APPENDS_IN_FLIGHT_MAX = 256 };

struct peer;

/* The leader's view of one follower's log, for as long as the term and the link last. */
struct replication {
    uint64_t next, match; /* `next` is 0 until replication starts. */
    bool probing;         /* The follower has yet to confirm the entry before `next`. */
    uint64_t sent_ms, sent_commit, sent_round, answered_round;
    /* A ring of the messages whose entries are not yet acknowledged. */
    struct {
        uint64_t last_index, bytes;
    } flights[APPENDS_IN_FLIGHT_MAX];
    size_t first_flight, flight_count;
    uint64_t flight_bytes;
    struct thrift thrift;
};

void replication_reset(struct peer *peer);
/* Sends what is due to all followers, and returns when more will be due. */
uint64_t replication_send_all(struct replica *replica);
/* `committed` is the commit index from before the core saw this result. */
void replication_result(struct peer *peer, const struct raft_append_entries_result *result,
                        uint64_t round, uint64_t committed);
/* Goes on from `next`, once the follower confirms the entry before it. */
void replication_probe(struct peer *peer, uint64_t next);
/* Whether all that is committed has been sent to this peer, which may be NULL, or waits only for
 * its next batch. */
bool replication_is_current(const struct peer *peer);

#endif
