/* Authenticated connections to peers: at most one for each identity, used in both directions.
 * Either end dials when it has none. While a link lasts, what is sent arrives in order. */
#ifndef RAFT_NET_LINK_H
#define RAFT_NET_LINK_H

#include "raft/net/handshake.h"
#include "raft/throttled_log.h"
#include "wire/base/list.h"

enum { LINK_TARGETS_MAX = 2 * REPLICA_MEMBERS_MAX + 1 };

struct link {
    struct handshake remote; /* Has the peer's identity, address and command version. */
    uint64_t heard_ms;       /* When bytes last arrived. */
    void *owner;             /* For the hooks to use. */

    /* The rest is link.c's. */
    struct links *links;
    struct list in_links;
    struct io_stream *stream;
    enum { LINK_AWAITS_VERSION, LINK_HANDSHAKE, LINK_UP } state;
    uint64_t since_ms;
    bool obsolete; /* Made under an identity that this node has given up. */
};

/* The hooks see only links that are up. A link never ends inside a call made by the owner. */
struct link_hooks {
    void (*up)(void *context, struct link *link);
    void (*down)(void *context, struct link *link);
    /* False means that the message breaks the protocol, and ends the link. */
    bool (*message)(void *context, struct link *link, struct peer_message *message);
    /* More of a long message has arrived, but not its end. */
    void (*arriving)(void *context, struct link *link);
    /* link_idle has become true. */
    void (*drained)(void *context, struct link *link);
};

/* The owner fills in the first group, and zeroes the rest. */
struct links {
    struct io *io;
    struct throttled_log *warnings;
    struct credentials own; /* Its secrets are freed by links_close. */
    uint32_t election_ms, heartbeat_ms;
    const struct link_hooks *hooks;
    void *context;

    struct list all;
    struct link_target {
        struct replica_peer peer;
        uint64_t dial_at_ms, pause_ms;
        uint32_t command_version; /* From its last answer to a dial, or 0. */
    } targets[LINK_TARGETS_MAX];
    size_t target_count;
    struct io_timer *timer;
    uint64_t checked_ms;
    struct buffer out;
};

void links_start(struct links *links);
/* Calls no hook. */
void links_close(struct links *links);
/* Sets the nodes to keep dialling, each id once. Links to other nodes stay until they end. */
void links_want(struct links *links, const struct replica_peer *peers, size_t count);
/* Ends the links of nodes that are older than the cluster, and refuses such nodes from now on. */
void links_require_version(struct links *links, uint32_t version);
/* False if the node with this id answered a dial with too old a version. */
bool links_check_version(const struct links *links, uint32_t id, struct problem *problem);
/* Ends all links, soon and without passing on another message, and dials under the new identity. */
void links_change_identity(struct links *links, uint64_t identity);
void links_accept(struct links *links, struct io_stream *stream);

/* Drops the message if the peer has long stopped reading. */
void link_send(struct link *link, const struct peer_message *message);
/* Whole frames, from message_put_frame. */
void link_send_frames(struct link *link, struct slice frames);
/* Whether the kernel has taken all that was sent. Entries and chunks wait for this, which bounds
 * the memory spent on copies. */
bool link_idle(const struct link *link);

#endif
