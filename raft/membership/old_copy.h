/* Noticing that a data directory has been rolled back, as by the restore of a disk snapshot.
 *
 * Such a node has forgotten votes and acknowledgements that others rely on. So each node remembers
 * how far it has seen its peers get, and tells them. A node that is told more than it holds takes
 * a new incarnation, and has no vote until it has been added again.
 *
 * If no running node remembers, the rolled-back node can help to elect a leader that lacks
 * committed entries. A node that had applied those entries then holds their last copy. It stops
 * rather than overwrite them, and at its next start moves its files to a sub-folder and joins as a
 * new node. */
#ifndef RAFT_MEMBERSHIP_OLD_COPY_H
#define RAFT_MEMBERSHIP_OLD_COPY_H

#include "raft/net/peer.h"

/* What this node has seen of a member. It outlasts their link, but not this process. */
struct member_record {
    uint64_t identity;
    struct durable_progress progress;
    bool lost_writes;
};

struct old_copy_check {
    struct member_record records[CONFIGURATION_MAX];
    /* The last entry that was applied in its own term, so that every later leader must have it. */
    uint64_t committed_index, committed_term;
    bool lost_writes; /* This node keeps files with entries that the cluster has lost. */
    bool stopping;    /* The node has just found that out. */

    /* The job that saves the committed entry, and looks whether `lost_writes` still holds. */
    struct io_job save;
    bool saving, notice_exists;
    uint64_t saved_index, next_save_ms;
    uint8_t saved[4 * sizeof(uint64_t)];
    struct io_job stop;
};

/* Blocking, before the store is opened. Moves the files away if the last run stopped for that. */
bool old_copy_prepare_directory(struct replica *replica, struct problem *problem);
/* Blocking. Keeps the files in use after all, since --recover has made them the cluster's log. */
void old_copy_cancel(struct io *io);
/* Blocking, after the store is opened. */
void old_copy_load(struct replica *replica);
void old_copy_applied(struct replica *replica, const struct entry *entry);
void old_copy_turn(struct replica *replica);

/* Fills in this module's fields of a state that is about to go to the peer. */
void old_copy_describe(const struct peer *peer, struct peer_state *state);
/* Records, and checks this node against, the state that the peer has just sent. */
void old_copy_check_state(struct peer *peer);
/* The peer has acknowledged this leader's log up to `index`. */
void old_copy_acknowledged(struct peer *peer, uint64_t index);
/* False, and the node stops, if a leader's message contradicts a committed entry. */
bool old_copy_check_append(struct peer *peer, const struct raft_append_entries *append);
/* Whether this member has reported that it holds entries which the cluster has lost. */
bool old_copy_has_lost_writes(const struct replica *replica, uint64_t identity);

#endif
