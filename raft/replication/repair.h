/* Repairing a damaged disk from peers, after "Protocol-Aware Recovery for Consensus-Based Storage".
 * Index and term identify an entry, so any peer can replace one, leader or not.
 *
 * A node that starts with damage which it cannot apply past is "repairing". It keeps its identity,
 * serves what it has to peers, and takes no part in Raft until it has the missing entries or a
 * peer's snapshot that covers them. So damage on every node at once needs no leader to heal. */
#ifndef RAFT_REPLICATION_REPAIR_H
#define RAFT_REPLICATION_REPAIR_H

#include "raft/net/message.h"

struct peer;

enum { REPAIR_READS_MAX = 64 };

/* What this node does for one peer's repair. */
struct repair_service {
    struct store_entry_request reads[REPAIR_READS_MAX]; /* Requests that wait for the disk. */
    struct store_sender *sender;                        /* NULL unless it fetches the snapshot. */
    uint64_t number, sequence, asked_ms;
    bool reading;
};

/* This node's own repair at the start. */
struct repair {
    bool active;
    uint64_t progress_ms, leader_heard_ms;
    /* Fetching a snapshot, one chunk at a time. Each attempt goes to the next peer. */
    struct peer *source; /* NULL between attempts. */
    struct store_receiver *receiver;
    uint64_t attempt, sequence, asked_ms;
};

/* The store's events. */
uint64_t repair_request(struct replica *replica, const struct store_entry_request *request);
void repair_loaded(struct replica *replica, uint64_t index);
void repair_finished(struct replica *replica);

/* Whether every other member has said that it has no copy of this damaged entry. */
bool repair_is_hopeless(const struct replica *replica, uint64_t index);

/* False if the message is none of a repair's. While repairing, Raft's messages end here too. */
bool repair_receive(struct peer *peer, const struct peer_message *message);
void repair_turn(struct replica *replica);
void repair_forget_peer(struct peer *peer);
/* Installs a staged snapshot, which ends the transfers that read from the old one. */
void repair_install(struct replica *replica, struct store_receiver *receiver);

#endif
