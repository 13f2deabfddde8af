/* Thrifty replication. A commit needs only a majority, so a follower that answers after the commit
 * is a spare, and gets small entries in batches. That saves it most of its syncs, and the leader a
 * write, a read and a wake-up for each entry.
 *
 * This only delays messages, which Raft allows, so it cannot change what a commit means. Its cost
 * is that an entry waits one or two milliseconds more when a follower that it needs falters. */
#ifndef RAFT_REPLICATION_THRIFT_H
#define RAFT_REPLICATION_THRIFT_H

#include <stdbool.h>
#include <stdint.h>

struct peer;

struct thrift {
    bool spare; /* The follower's latest acknowledgement came after the commit. */
    /* The follower's batch is due at this time, or when `sealed_bytes` of raft/batch.h reaches
     * this. */
    uint64_t due_ms, due_bytes;
};

/* Starts the next batch. Call it when the follower has been sent the log's last entry. */
void thrift_start_batch(struct peer *peer);
/* The time until which this follower's entries are held back. It is past if they are not. */
uint64_t thrift_held_until_ms(const struct peer *peer);
/* How many entries are held back from this follower now. `peer` may be NULL. */
uint64_t thrift_held_count(const struct peer *peer);

#endif
