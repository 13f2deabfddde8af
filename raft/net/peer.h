/* The nodes that are connected to this one, and the handling of what they send. */
#ifndef RAFT_NET_PEER_H
#define RAFT_NET_PEER_H

#include "raft/net/link.h"
#include "raft/replication/append.h"
#include "raft/replication/repair.h"
#include "raft/replication/snapshot.h"
#include "wire/version.h"

/* A node at the other end of a link. It need not be a member, or even of this cluster. */
struct peer {
    struct replica *replica;
    struct link *link;
    struct list in_peers;
    uint64_t identity, since_ms;
    struct peer_state state; /* As it last sent it, at `state_ms`. */
    uint64_t state_ms;
    bool introduced;    /* The peer has sent its state. */
    struct buffer held; /* Frames that wait for this node's term and vote to be durable. */

    uint64_t round, echoed_round, answered_ms; /* While the peer leads. */
    struct replication replication;            /* While this node leads. */
    struct snapshot_send snapshot_send;
    struct repair_service repair;
};

/* The body may not remove peers. */
#define EACH_PEER(peer, replica)                                                                   \
    for (struct peer * (peer) = CONTAINER_OF((replica)->peers.next, struct peer, in_peers);        \
         &(peer)->in_peers != &(replica)->peers;                                                   \
         (peer) = CONTAINER_OF((peer)->in_peers.next, struct peer, in_peers))

extern const struct link_hooks peer_hooks;

/* NULL unless that node is connected, has sent its state and is of no other cluster. */
struct peer *peer_find(const struct replica *replica, uint64_t identity);
bool peer_in_other_cluster(const struct peer *peer);
/* Whether the peer's messages are about the same log as this node's. */
bool peer_shares_cluster(const struct peer *peer);
/* Whether both ends know the messages of this version, whatever the cluster's version is. */
bool peer_speaks(const struct peer *peer, enum cluster_version version);
/* True for this node, and for a peer that was heard within an election timeout. */
bool peer_is_alive(const struct replica *replica, uint64_t identity);
/* Tells the links which nodes to dial. */
void peers_choose_targets(struct replica *replica);
void peers_free(struct replica *replica);

/* ---- peer_state.c ---- */

void peer_send_state(struct peer *peer);
/* Sends this node's state to all peers, if it has changed or `always`. */
void peers_announce_state(struct replica *replica, bool always);
void peer_receive_state(struct peer *peer, const struct peer_state *state);

#endif
