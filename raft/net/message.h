/* What peers say to one another. The dialler opens with REPLICA_MAGIC and a u32 version. Then come
 * frames: a u32 size of the rest, a type, the type's fields as varints, a count of parts, their
 * sizes, and their bytes. Parts come last so that they are sent from where they lie. */
#ifndef RAFT_NET_MESSAGE_H
#define RAFT_NET_MESSAGE_H

#include "raft/core/libraft.h"
#include "raft/store/store.h"

enum {
    MESSAGE_VERSION = 1,
    MESSAGE_SIZE_BYTES = 4,
    MESSAGE_PARTS_MAX = 32,
    MESSAGE_TEXT_MAX = 512,
    MESSAGE_NONCE_BYTES = 32,
    MESSAGE_PROOF_BYTES = 32,
    MESSAGE_HANDSHAKE_BYTES_MAX = 1024, /* Of a frame, until the secret is proved. */
    MESSAGE_BYTES_MAX = STORE_CHUNK_MAX + 1024,
};

enum peer_message_type {
    MESSAGE_REFUSAL = 1, /* Why the link ends: text. The same in every version. */
    MESSAGE_HELLO,       /* A nonce and the sender's address. */
    MESSAGE_PROOF,       /* The HMAC of both hellos. */
    MESSAGE_STATE_1_0,
    MESSAGE_RAFT,  /* Any Raft message but InstallSnapshot. An AppendEntries has a part for each
                      entry. */
    MESSAGE_CHUNK, /* The next piece of a snapshot. */
    MESSAGE_STAGED,
    MESSAGE_REPAIR_REQUEST_1_0,
    MESSAGE_REPAIR,     /* An entry. */
    MESSAGE_TRANSFER,   /* Asks the leader to transfer leadership to a node. */
    MESSAGE_NOT_MEMBER, /* Why the leader does not accept the receiver as a member: text. */
    MESSAGE_NOTE,
    /* Only for peers that speak VERSION_1_1. Version 1.0.0 ends a link on an unknown type. */
    MESSAGE_STATE,
    MESSAGE_REPAIR_REQUEST,
    MESSAGE_NO_COPY,          /* The sender lacks that entry; for index 0, the snapshot. */
    MESSAGE_SNAPSHOT_REQUEST, /* A repairing node asks any peer for the next MESSAGE_CHUNK. */
    MESSAGE_TYPE_MAX = MESSAGE_SNAPSHOT_REQUEST,
};

struct peer_hello {
    uint64_t identity;
    uint32_t wanted_id, command_version;
};

/* How far a node has got on its disk. Only a rollback of its directory takes any of this back. */
struct durable_progress {
    uint64_t term;
    uint64_t acknowledged_index; /* To the leader of `term`. A later leader may overwrite it. */
    uint64_t committed_index;
};

/* What a node tells a peer about itself: first on each link, then on every change and every tick.
 */
struct peer_state {
    uint64_t cluster_id;
    uint64_t peers_digest; /* See bootstrap_peers_digest. */
    uint64_t wall_ms, free_bytes;
    bool empty; /* The sender has no log, and is free to join any cluster. */
    bool damaged, short_of_disk;
    /* The rest is zero in a MESSAGE_STATE_1_0. */
    bool lost_writes;          /* The sender keeps committed entries that the cluster has lost. */
    uint64_t time_ms;          /* Cluster time, if the sender knows it. */
    uint64_t term_start_index; /* Of the first entry of its term, if the sender leads. */
    struct replica_memory memory;
    struct replica_rollout rollout;
    struct durable_progress own, yours; /* The sender's, and what it has seen of the receiver's. */
};

struct peer_message {
    enum peer_message_type type;
    union {
        struct peer_hello hello;
        struct peer_state state;
        struct {
            struct raft_message raft; /* Without sender, and without `entries`. */
            uint64_t round;           /* The leader's round of reads, which answers echo. */
        };
        struct {
            uint64_t term, number, sequence;
        } chunk;
        struct {
            uint64_t number, count;
            bool failed;
        } staged;
        struct store_entry_request repair;
        struct {
            uint64_t number, sequence;
            struct store_snapshot_request request;
        } fetch;
        uint32_t transferee_id;
    };
    size_t part_count;
    struct slice parts[MESSAGE_PARTS_MAX];
};

/* Appends the frame up to the bytes of its parts. */
void message_put_head(struct buffer *out, const struct peer_message *message);
/* Appends the whole frame. */
void message_put_frame(struct buffer *out, const struct peer_message *message);
/* Takes a frame without its size, and checks all that needs no state. Parts borrow from it. */
bool message_decode_frame(struct peer_message *message, struct slice frame);

/* The entries of a decoded AppendEntries, in both forms. */
struct message_entries {
    size_t count;
    struct entry *stored[MESSAGE_PARTS_MAX];
    struct raft_entry raft[MESSAGE_PARTS_MAX];
};

/* Checks checksums, indexes, terms and configurations. A failure leaves nothing to release. */
bool message_decode_entries(struct message_entries *entries, const struct peer_message *message);
void message_release_entries(struct message_entries *entries);

/* What the core needs to know of an entry. Borrows the payload of a change. */
struct raft_entry entry_for_core(const struct entry *entry);

#endif
