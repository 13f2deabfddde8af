/* A replicated, durable log of entries, each a list of opaque records. It is also the store of
 * those records: one that a snapshot names stays readable after its entry has left the log. */
#ifndef RAFT_REPLICA_H
#define RAFT_REPLICA_H

#include "raft/io.h"
#include "wire/base/problem.h"
#include "wire/record.h"

enum {
    REPLICA_MEMBERS_MAX = 9,
    REPLICA_NODE_ID_MAX = 65535,
    REPLICA_ADDRESS_MAX = 262,    /* "HOST:PORT" and a NUL. */
    REPLICA_GROUP_MAX = 40 << 20, /* Bytes of one replica_begin. */
    REPLICA_SEAL_RECORDS = 4,     /* What `seal` may add: this many records, */
    REPLICA_SEAL_BYTES = 256,     /* and this many bytes. */
    REPLICA_NOTE_MAX = 4096,
};

/* The first four bytes of a connection from a peer. */
#define REPLICA_MAGIC "RQPR"

struct replica;

struct replica_peer {
    uint32_t id;
    char address[REPLICA_ADDRESS_MAX];
};

/* Sizes and times. The simulator shrinks them so that rare paths are common. */
struct replica_tuning {
    uint32_t election_ms, heartbeat_ms;
    uint32_t entry_bytes;   /* An entry is sealed at about this size. */
    uint64_t backlog_bytes; /* Submitted and not yet applied. */
    uint64_t cache_bytes;   /* Applied entries kept in memory. */
    uint64_t segment_bytes;
    uint64_t snapshot_bytes; /* The least that is logged between snapshots. */
    uint64_t trailing_bytes; /* Log kept behind a snapshot for peers that lag. */
    uint32_t chunk_bytes;    /* Of a snapshot, as dumped, stored and sent. */
    uint64_t reserve_bytes;  /* Free disk below which replica_short_of_disk is true. */
    uint64_t scrub_bytes_per_s;
};

struct replica_tuning replica_default_tuning(void);

/* The checks that a node has relaxed while the cluster changes its secret or turns TLS on. Peers
 * tell one another, so that any node's status shows a change that was left unfinished. */
struct replica_rollout {
    bool second_secret;
    bool accepts_plain, dials_plain; /* Although it has a certificate. */
};

/* Copied by replica_open. */
struct replica_config {
    uint32_t id;
    /* Includes this node. Used to create or find the cluster; after that the stored members count.
     */
    const struct replica_peer *peers;
    size_t peer_count;
    struct slice secret;        /* Empty for none. */
    struct slice second_secret; /* Callers may prove this instead. Empty for none. */
    struct replica_rollout rollout;
    uint32_t command_version; /* The newest that this host can apply; peers learn it. */
    struct replica_tuning tuning;
};

/* The state machine and server above. Callbacks may call any replica_ function but replica_free. */
struct replica_host {
    /* A committed entry, in order. Indexes have gaps, since entries of Raft's own are not shown.
     * `time_ms` is cluster time and never falls. During the call replica_record finds these
     * records, and the slices last as long. */
    void (*apply)(void *context, uint64_t index, uint64_t time_ms, const struct slice *records,
                  size_t count);
    /* The open entry is about to be sealed: the last chance to replica_add. */
    void (*seal)(void *context);
    /* Something that the host may wait for has changed: the leader, serving, room, a confirmed
     * read, members, disk space, or entries were applied. */
    void (*progress)(void *context);
    /* A read begun by replica_record has ended. During the call no record of that entry is
     * RECORD_PENDING, however small the cache. */
    void (*loaded)(void *context, uint64_t index);
    /* From replica_send_note. */
    void (*note)(void *context, uint32_t from, struct slice note);

    /* Taking a snapshot: `freeze` captures the state as last applied, cheaply. `dump` appends the
     * next piece of about `size` bytes to `chunk`, and the references of the records that it keeps
     * alive to `live` (u64 each, any order, repeats allowed); it returns false after the last.
     * Entries are applied between the calls. `thaw` ends it, finished or not. */
    void *(*freeze)(void *context);
    bool (*dump)(void *context, void *frozen, size_t size, struct buffer *chunk,
                 struct buffer *live);
    void (*thaw)(void *context, void *frozen);
    /* About how many bytes of records a snapshot taken now would keep alive. */
    uint64_t (*live_bytes)(void *context);

    /* Replacing the state: `reset` empties it (no snapshot is being taken then), and `load` gets
     * each chunk as it was dumped. False means that the chunk is malformed. */
    void (*reset)(void *context);
    bool (*load)(void *context, struct slice chunk);
};

/* Reads the data directory, blocking, and starts. May call `reset` and `load` before it returns,
 * and no other callback. NULL with a problem for a directory of another node or a newer format. */
struct replica *replica_open(struct io *io, const struct replica_config *config,
                             const struct replica_host *host, void *context,
                             struct problem *problem);
/* Only after the io has stopped. Thaws a snapshot in progress. */
void replica_free(struct replica *replica);
/* Takes over a stream whose unconsumed bytes start with REPLICA_MAGIC. */
void replica_accept(struct replica *replica, struct io_stream *stream);

/* Offline: makes this directory the sole member of a new cluster, with `first_record` logged after
 * all that it holds. `summary` says what may be missing, or why it failed. */
bool replica_recover(struct io *io, const struct replica_config *config, struct slice first_record,
                     struct problem *summary);

/* During `apply`: the entry has cost as much again as this many plain records would. A turn applies
 * only so much, so that a node which catches up still answers its peers. */
void replica_add_apply_cost(struct replica *replica, uint64_t records);

/* ---- Leading ---- */

/* The term, while this node leads, has applied an entry of that term and knows the time; otherwise
 * 0. When it changes, whatever was added and not applied may or may not be applied later. */
uint64_t replica_serving_term(const struct replica *replica);
/* The leader, or NULL while none is known or the connection to it is broken. */
const struct replica_peer *replica_leader(const struct replica *replica);

/* Makes room for `count` records of `bytes` in all, next to one another in one entry. False while
 * not serving, during a leadership transfer or with too much in flight; `progress` follows. The
 * open entry is sealed when full, or at the end of a turn in which the disk can take it. */
bool replica_begin(struct replica *replica, size_t count, size_t bytes);
/* Adds one record: `head` followed by `tail`. */
void replica_add(struct replica *replica, struct slice head, struct slice tail);
/* Entries added to and not yet applied, the open one included. */
size_t replica_in_flight(const struct replica *replica);

/* The cluster time that an entry sealed now would carry. It measures waits, and need not be near
 * the wall time: see raft/clock.h. On a follower it is an estimate of the leader's, whatever the
 * follower's own wall clock says. It is 0 until something is known. */
uint64_t replica_time_ms(struct replica *replica);
/* The time since 1970 on which a majority's clocks agree, on any node. It may jump either way. It
 * is 0 after a start, until this node has heard from a leader and applied its log. */
uint64_t replica_wall_ms(struct replica *replica);
/* Wall time less cluster time. While serving, this is what the host should log if its own state
 * has another value; `progress` follows a change. Always 0 in a cluster of version 1.0. */
int64_t replica_wall_offset_ms(const struct replica *replica);
/* Tells the offset as the host has applied it, at the same moments as replica_set_version. */
void replica_set_wall_offset(struct replica *replica, int64_t offset_ms);

/* A linearizable read: take a ticket while serving; once replica_read_confirmed reaches it in the
 * same term, the applied state holds everything committed before the ticket. Writes nothing. */
uint64_t replica_read_ticket(struct replica *replica);
uint64_t replica_read_confirmed(const struct replica *replica);

/* The id of a voter that lacks its reserve of disk, or 0. */
uint32_t replica_short_of_disk(const struct replica *replica);

/* The least free disk space beyond the reserve that this node or any voter has. */
uint64_t replica_spare_bytes(const struct replica *replica);

struct replica_disk {
    uint64_t least_free_bytes;          /* Of this node and the voters. */
    uint64_t used_bytes, reserve_bytes; /* Of this node. */
};

struct replica_disk replica_disk(const struct replica *replica);

/* A node's memory, as its host judges it. All is zero for a peer of 1.0.0. */
struct replica_memory {
    uint64_t limit_bytes, used_bytes;
    bool is_short;
};

/* Peers learn it, and their `progress` follows a change of the limit or of `is_short`. */
void replica_set_memory(struct replica *replica, struct replica_memory memory);
/* The most that the index of stored records takes, which is while a snapshot is being written. */
uint64_t replica_index_bytes(const struct replica *replica);

/* Among this node and the voters that it is connected to. */
struct replica_voters_memory {
    uint32_t short_id; /* A voter that is short of memory, or 0. */
    uint32_t smallest_id;
    uint64_t smallest_limit_bytes;
};

struct replica_voters_memory replica_voters_memory(const struct replica *replica);

/* ---- Stored records ---- */

/* Finds an applied record. With RECORD_READY, `record` lasts until the present callback returns
 * to the replica or the loop. RECORD_PENDING starts a read, or a repair from a peer; `loaded`
 * follows. It also follows when the wait for a repair is given up. Reads in flight are bounded, and
 * further ones wait their turn. */
enum record_state replica_record(struct replica *replica, uint64_t ref, struct slice *record);
/* A hint that replica_record will be asked for this soon. Ignored when it would crowd the cache. */
void replica_read_ahead(struct replica *replica, uint64_t ref);
/* While any hold lasts, no record that was readable at its start becomes RECORD_GONE. */
void replica_hold_records(struct replica *replica);
void replica_release_records(struct replica *replica);

/* ---- Members ---- */

struct replica_member {
    struct replica_peer peer;
    bool voter, reachable;
    bool lost_writes; /* The node keeps files with committed entries that the cluster has lost. */
    uint64_t lag;     /* Entries behind, beyond those held for a batch. Only the leader knows. */
    uint64_t free_bytes;
    bool disk_full; /* The node stores nothing until there is room. */
    struct replica_memory memory;
    struct replica_rollout rollout;
    uint32_t command_version;
};

enum { REPLICA_LATENCY_BUCKETS = 20 };

/* counts[i] is of durations up to 32 << i microseconds and above the bucket before; the last one
 * also takes all longer ones. */
struct replica_histogram {
    uint64_t counts[REPLICA_LATENCY_BUCKETS], sum_us;
};

struct replica_status {
    uint32_t id;
    const char *role; /* "leader", "follower", "candidate", "joining", "repairing" or "founding". */
    uint64_t cluster_id, term, last_index, synced_index, commit_index, applied_index,
        snapshot_index;
    uint32_t cluster_version; /* As given to replica_set_version. */
    uint64_t elections, disk_bytes, free_bytes;
    bool installing; /* A snapshot is replacing the host's state, which matches no index. */
    /* The host's state has all that was committed when this node started, so it is no older than
     * any that the node had before. */
    bool caught_up;
    struct problem waiting; /* What a bootstrap, a repair or a write to a full disk waits for. */
    struct replica_histogram sync_time, commit_time;
    /* By id, one for each. Before there is a cluster, the configured peers. */
    struct replica_member members[REPLICA_MEMBERS_MAX];
    size_t member_count;
};

void replica_status(const struct replica *replica, struct replica_status *status);

/* The lowest command_version among the members of the applied and of the latest configuration,
 * learners included. 0 unless all of them are connected, and while a node is about to be added. */
uint32_t replica_common_version(const struct replica *replica);
/* Tells the cluster's version as the host has applied it: call it after replica_open, a load and
 * an apply. Nodes with an older command_version are refused from then on, and told to upgrade. */
void replica_set_version(struct replica *replica, uint32_t version);

enum replica_change { CHANGE_DONE, CHANGE_PENDING, CHANGE_REFUSED };

/* Each function asks the leader for a change and says how far it has come: call it again, on this
 * leader or the next, until it is no longer pending. An added node is done once it votes. Removing
 * the leader first transfers leadership. A change that would lose the majority is refused. */
enum replica_change replica_add_member(struct replica *replica, const struct replica_peer *peer,
                                       struct problem *problem);
enum replica_change replica_remove_member(struct replica *replica, uint32_t id,
                                          struct problem *problem);
/* Done when `id` leads; with 0, when this node does not. Any node may ask. */
enum replica_change replica_transfer(struct replica *replica, uint32_t id, struct problem *problem);

/* Sends a few bytes to a peer's host. Delivery is not guaranteed. */
void replica_send_note(struct replica *replica, uint32_t to, struct slice note);

#endif
