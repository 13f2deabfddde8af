/* Bootstrap, changes of members, and leadership transfer. */
#ifndef RAFT_MEMBERSHIP_MEMBERSHIP_H
#define RAFT_MEMBERSHIP_MEMBERSHIP_H

#include "raft/net/peer.h"

struct membership {
    /* From --peers, by id. Used only while the log does not list this node. */
    struct replica_peer configured[REPLICA_MEMBERS_MAX];
    size_t configured_count;
    bool bootstrapping; /* The cluster's first entry is being written. */
    bool not_member;    /* The leader has said that this node is no member. */
    bool changed;       /* Something has happened that may allow or call for a change. */
    /* The node that the host asked to add, until it is a learner. Its id is 0 for none. */
    struct replica_peer to_add;
    uint64_t to_add_until_ms;
    uint64_t pending_until_ms; /* Until then the host is prompted to ask about its change again. */
};

struct leadership_transfer {
    uint64_t transferee; /* An identity, or 0 while no transfer is under way. */
    uint64_t until_ms;   /* When to abandon the transfer. */
    uint64_t asked_ms;   /* When this node last asked the leader for a transfer. */

    /* To tell whether this leader's disk holds the cluster back. */
    uint64_t elected_ms;
    uint64_t write_began_ms; /* No earlier than this, for the write in flight. */
    uint64_t slow_ms;        /* Time spent in slow writes, less a credit for each other write. */
    bool for_slow_disk;      /* The last transfer was begun for that reason. */
    unsigned recent_count;   /* Of transfers for a slow disk, the last of them at `recent_ms`. */
    uint64_t recent_ms;
};

/* ---- bootstrap.c ---- */

/* Whether this node has no log, and so is free to join any cluster. */
bool bootstrap_is_empty(const struct replica *replica);
/* A hash of the configured ids, on which the nodes of a new cluster must agree. */
uint64_t bootstrap_peers_digest(const struct replica *replica);
/* Creates the cluster, if this node has the lowest id and all the others are ready. */
void bootstrap_turn(struct replica *replica);
/* Says which configured node the bootstrap waits for, if any. */
void bootstrap_explain_wait(const struct replica *replica, struct problem *problem);
/* Makes an empty node join the cluster of a peer whose message treats it as a member. */
void bootstrap_join(struct peer *peer, const struct raft_message *raft);

/* ---- changes.c ---- */

/* Returns this node among the configured peers, or NULL if the list is invalid. */
const struct replica_peer *config_check(const struct replica_config *config,
                                        struct problem *problem);
/* On the leader, takes the next step in adding, replacing and promoting members. */
void membership_turn(struct replica *replica);
/* On the leader, tells a peer why it is no member, unless it is about to become one. */
void membership_refuse(struct peer *peer);
/* Notes that the host waits for a change, and returns CHANGE_PENDING. */
enum replica_change membership_pending(struct replica *replica);

/* ---- leadership_transfer.c ---- */

void transfer_turn(struct replica *replica);
/* This node has begun or ceased to lead. */
void transfer_reset(struct replica *replica);
/* A write has ended, and the core has not been told yet. */
void transfer_written(struct replica *replica, uint64_t duration_ms);
/* Starts a transfer if this leader's disk hangs, or stays much slower than its followers'. */
void transfer_if_disk_is_slow(struct replica *replica);

#endif
