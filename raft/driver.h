/* The inside of a replica: libraft's core joined to the store and the links.
 *
 * An event from a link or from the store steps the core and notes what is due. The rest happens
 * once at the end of each turn of the loop, in replica.c, so that work is done in batches. */
#ifndef RAFT_DRIVER_H
#define RAFT_DRIVER_H

#include "raft/apply.h"
#include "raft/batch.h"
#include "raft/clock.h"
#include "raft/core/guard.h"
#include "raft/election.h"
#include "raft/membership/membership.h"
#include "raft/membership/old_copy.h"
#include "raft/reads.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

struct replica {
    struct io *io;
    struct replica_host host;
    void *context;
    struct replica_tuning tuning;
    uint32_t id;
    uint64_t identity;

    struct store *store;
    struct core core;
    struct links links;
    struct list peers;
    struct peer_state announced;            /* This node's state, as last sent to all peers. */
    uint64_t announced_index, announced_ms; /* The commit index and the time, then. */
    struct replica_memory memory;
    struct throttled_log warnings;

    struct io_timer *turn;
    bool awake;       /* A turn is due or under way. */
    bool notify_host; /* The host's `progress` is to be called. */
    uint64_t tick_ms; /* When periodic work is next due. */

    /* The entries that the present step of the core is about, the first at `offered_index`. */
    struct entry *const *offered;
    uint64_t offered_index;

    /* The core's state as last seen by driver_settle. */
    uint64_t leading_term, leader_identity, configuration_changes;
    struct replica_peer leader;
    uint64_t term_start_index; /* Of this leader's first entry. */
    uint64_t serving_term;     /* `leading_term`, once that entry is applied. */

    struct replica_rollout rollout;
    struct applied applied;
    /* The first leader's term and commit index since this node started; 0 until there is one. */
    uint64_t catch_up_term, catch_up_index;
    struct batch batch;
    struct cluster_clock clock;
    struct election election;
    struct membership membership;
    struct leadership_transfer transfer;
    struct old_copy_check old_copy;
    struct reads reads;
    struct repair repair;
    struct snapshot_receive snapshot_receive;
    uint64_t snapshots_sent;
    struct replica_histogram sync_time, commit_time;
};

/* Monotonic time, as of the last driver_enter. */
static inline uint64_t driver_now_ms(const struct replica *replica)
{
    return replica->core.now_ms;
}

static inline uint64_t driver_commit_index(const struct replica *replica)
{
    return replica->core.raft.commit_index;
}

static inline bool driver_installing(const struct replica *replica)
{
    return replica->core.raft.snapshot.installing;
}

/* The cluster's version as the host has applied it, or 0 before the host has told it. */
static inline uint32_t driver_version(const struct replica *replica)
{
    return replica->links.own.cluster_version;
}

/* Gives this node a new identity, and returns the incarnation that is to be stored. */
uint64_t driver_choose_incarnation(struct replica *replica);
/* Reads the clock and asks for a turn. Every event starts with this call. */
void driver_enter(struct replica *replica);
/* Starts the core on what the store holds, or on nothing while the store awaits a repair. */
void driver_start(struct replica *replica);
/* Replaces a core that was started on nothing. */
void driver_restart(struct replica *replica);
/* Follows the core's changes of role, leader and configuration. Call it after every step. */
void driver_settle(struct replica *replica);
/* Appends an entry of the leader's, made for the next index, and releases it. */
void driver_submit(struct replica *replica, struct entry *entry);
/* Sends a message of the core's as soon as the term and vote are durable. */
void driver_send(struct peer *peer, const struct raft_message *raft);
void driver_send_held(struct replica *replica);
/* False if the snapshot's configuration is malformed. */
bool driver_read_snapshot(struct core_snapshot *snapshot, const struct store_snapshot *stored);

/* ---- status.c ---- */

void histogram_add(struct replica_histogram *histogram, uint64_t duration_us);

#endif
