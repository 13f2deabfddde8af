/* Snapshot transfer, for a follower that needs entries which have left the leader's log. */
#ifndef RAFT_REPLICATION_SNAPSHOT_H
#define RAFT_REPLICATION_SNAPSHOT_H

#include "raft/net/message.h"

struct peer;

/* The leader's side, one for each follower. */
struct snapshot_send {
    struct store_sender *sender; /* NULL while no snapshot is being sent. */
    uint64_t number;             /* Tells this transfer's messages from an earlier one's. */
    uint64_t sent, staged;       /* Counts of chunks. */
    uint64_t snapshot_index;
    bool reading, sent_all, delivered;
    uint64_t progress_ms, retry_ms;
    /* After the snapshot the follower catches up in rounds. The present round ends at `goal_index`,
     * and began with the follower `goal_lag` entries behind. */
    uint64_t goal_index, goal_lag;
};

/* Does nothing while a transfer is under way or has just failed. */
void snapshot_send_start(struct peer *peer);
void snapshot_send_continue(struct peer *peer);
void snapshot_send_staged(struct peer *peer, const struct peer_message *message);
/* The follower has acknowledged more of the log. */
void snapshot_send_follower_advanced(struct peer *peer);
void snapshot_send_stop(struct peer *peer);

/* The follower's side. */
struct snapshot_receive {
    struct peer *from; /* NULL while no snapshot is arriving. */
    struct store_receiver *receiver;
    uint64_t term, number, received, staged;
};

void snapshot_receive_chunk(struct peer *peer, const struct peer_message *message);
/* The core has accepted the staged snapshot. */
void snapshot_receive_install(struct replica *replica);
void snapshot_receive_installed(struct replica *replica);
void snapshot_receive_stop(struct replica *replica);

#endif
