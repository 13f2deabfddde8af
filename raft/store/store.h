/* Everything that a node keeps on disk: its identity and vote, the log, the snapshot and the
 * records that the snapshot keeps alive. docs/storage.md describes the files.
 *
 * All calls are for the loop, and none blocks unless it says so. Callbacks come from the store's
 * own jobs and timers, never from inside a call, and may call anything but store_free. A write that
 * meets a full disk is tried again every second; any other failed write or sync ends in io_fail. */
#ifndef RAFT_STORE_STORE_H
#define RAFT_STORE_STORE_H

#include "raft/store/entry.h"

struct store;

/* The node's identity and vote; all zero in an empty directory. The store interprets only
 * `node_id`, to refuse another node's directory. */
struct store_meta {
    uint32_t node_id;
    uint64_t incarnation, cluster_id, term, voted_for;
};

enum { STORE_CONFIGURATION_MAX = 16 << 10 };

/* What Raft needs to know of a snapshot. Index 0 means that there is none. */
struct store_snapshot {
    uint64_t index, term, time_ms, configuration_index;
    struct slice configuration; /* Opaque to the store. */
};

/* What to ask a peer for a damaged entry. A log that has the later entry, which may be the same
 * one, also has the right entry at `index`, even if that is not known to be committed. */
struct store_entry_request {
    uint64_t index, later_index, later_term;
    bool needs_later; /* The asker cannot check the answer, so no other log will do. */
};

/* Which of a peer's snapshots would help a repair. It must be after `after_index`. Then it helps if
 * it reaches `enough_index`, or is of a term after `last_term`, so that it supersedes the log. */
struct store_snapshot_request {
    uint64_t after_index, enough_index, last_term;
};

/* Sets of peers are bit masks. Two ids may share a bit, which at worst gives up on an entry early.
 */
static inline uint64_t store_peer_bit(uint32_t peer_id)
{
    return UINT64_C(1) << peer_id % 61;
}

/* Callbacks to the store's owner. Each gets the `context` of store_config. */
struct store_events {
    /* A write ended: see store_synced_index and store_meta_synced. The next starts after this call,
     * and takes along what is appended during it. */
    void (*written)(void *context, uint64_t duration_us);
    /* A read begun by store_entry, store_record, store_read_ahead or store_serve_repair has ended,
     * or a repair has. During the call nothing of that entry is pending. */
    void (*loaded)(void *context, uint64_t index);
    /* An entry is unreadable here: ask peers, which answer with store_serve_repair, and return the
     * set of those asked. Repeated every second until store_repair has taken an answer. */
    uint64_t (*damaged)(void *context, const struct store_entry_request *request);
    /* A snapshot is being taken at snapshot->index, the last given to store_applied; its term is
     * filled in too. Fill in the rest as of that index. The configuration is copied. */
    void (*describe)(void *context, struct store_snapshot *snapshot);
    /* store_snapshot is now a newer one of this node's own, and store_first_index may have risen.
     * Raft's `trailing` is its index + 1 - store_first_index. Never comes during an install. */
    void (*snapshot_taken)(void *context);
    /* store_install is durable and the host has loaded it. */
    void (*installed)(void *context);
    /* store_space has a new `short_of_disk` or `full`. */
    void (*space_changed)(void *context);
    /* store_awaited_repair has become NULL. */
    void (*repaired)(void *context);
};

/* Copied by store_open; `events` and `host` are borrowed. */
struct store_config {
    uint32_t node_id;
    struct replica_tuning tuning;
    const struct store_events *events;
    void *context;
    /* The store calls freeze, dump, thaw, live_bytes, reset and load. For offline use `host` and
     * `events` are NULL: the snapshot is checked but not loaded, and nothing runs by itself. */
    const struct replica_host *host;
    void *host_context;
    bool has_peers; /* Without any, what would need a repair at the start counts as store_damage. */
    /* Offline: opens any node's directory as far as it can be read, and changes nothing. Entries
     * may be unreadable, and store_damage says why the end of the log may be missing. */
    bool salvage;
};

/* ---- Opening ---- */

/* Blocking. Reads the directory, cuts off a torn last write, and loads the snapshot into the host;
 * it needs no free space. All that it finds is synced, and the snapshot's index counts as applied.
 * NULL with a problem, and nothing touched, for another node's directory, a newer format or a
 * directory that cannot be read. A damaged directory does open: see store_awaited_repair and
 * store_damage. */
struct store *store_open(struct io *io, const struct store_config *config, struct problem *problem);
/* Call it after the io has stopped, or offline. Thaws a snapshot in progress, and frees the senders
 * and the receiver that are still open. */
void store_free(struct store *store);

/* NULL, or what store_open found damaged and peers can replace. The node keeps its identity, vote
 * and the end of its log, but may append and apply nothing until `repaired`. */
const char *store_awaited_repair(const struct store *store);
/* NULL, or what is damaged beyond repair. The store and the host are then empty, store_meta has
 * the old identity if that was readable (else zeroes), and nothing may be saved, appended or
 * received before store_quarantine. */
const char *store_damage(const struct store *store);
/* Gives the directory up, so that store_damage is `reason`. Close the senders and the receiver in
 * the same turn. False, and no change, while a write, a snapshot or a hold is under way. */
bool store_abandon(struct store *store, const char *reason);
/* Makes a damaged store an empty one, with zero metadata. The next write first moves the old files
 * to a sub-folder; a crash in the middle leaves the directory damaged, or empty. */
void store_quarantine(struct store *store);
/* Blocking, while no store is open: moves the store's files to a new sub-folder damaged-N. */
int quarantine_move_files(struct io *io);

/* ---- Writing: queue changes, then call store_write ---- */

/* The metadata as last saved, synced or not. */
const struct store_meta *store_meta(const struct store *store);
/* Queues new metadata. It is written atomically, and is durable before any later append or install.
 * Metadata must be saved once before the first entry. */
void store_save_meta(struct store *store, const struct store_meta *meta);
bool store_meta_synced(const struct store *store);
/* Queues the cluster's version with the metadata, after which older programs refuse the directory.
 * The version never falls. */
void store_set_version(struct store *store, uint32_t version);

/* Discards the log from entry->index on, and appends the entry, with a reference of the store's
 * own. The index is above the applied one and at most store_last_index + 1. Not during an install.
 * The entry stays in memory until it is both synced and applied. */
void store_append(struct store *store, struct entry *entry);
/* Starts one write and sync of all that is queued, unless one is in flight: then it follows that
 * one by itself. `written` reports each. Does nothing if nothing is queued. */
void store_write(struct store *store);
/* A commit waits for a follower's write, whereas the leader's has a round trip to spare. So only a
 * node that does not lead marks its writes as urgent. */
void store_set_leading(struct store *store, bool leading);
/* Whether a write is in flight. False during `written`. */
bool store_writing(const struct store *store);
/* Before the loop starts, or offline: writes and syncs what is queued, and reports no `written`. */
bool store_write_blocking(struct store *store, struct problem *problem);

/* ---- The log ---- */

/* The log is gapless, starts by the snapshot's index + 1 and reaches that index, as RAFT_START
 * wants. When it is empty, last is first - 1. */
uint64_t store_first_index(const struct store *store);
uint64_t store_last_index(const struct store *store);
/* The log is durable, as it now stands, up to here. Falls when a suffix is discarded. */
uint64_t store_synced_index(const struct store *store);

/* What is known of an entry in the log without reading it. */
struct store_entry_info {
    uint64_t term, time_ms;
    enum entry_type type;
    size_t encoded_bytes;
};

struct store_entry_info store_entry_info(const struct store *store, uint64_t index);
/* The term of an index in the log, or of the snapshot's index; 0 for any other. */
uint64_t store_term(const struct store *store, uint64_t index);

/* The whole entry at an index in the log, borrowed like a record: retain it to keep it. NULL means
 * that it and a few after it are being read, and `loaded` follows, unless the index leaves the log
 * first. Changes after the snapshot are always in memory. A snapshot takes a damaged entry out of
 * the log. If one is damaged before it is applied and no peer has it whole, the node stops. */
struct entry *store_entry(struct store *store, uint64_t index);
/* The first entry from `index` on that the log or the snapshot keeps, or 0. */
uint64_t store_next_stored(const struct store *store, uint64_t index);
/* Offline: reads an entry of the log or of the snapshot. NULL if it is damaged or absent. */
struct entry *store_read_blocking(struct store *store, uint64_t index);

/* The host's state now reflects the log up to here. Call it after each entry or run of entries, of
 * any type, before returning to the loop, and not from inside a callback of the host. */
void store_applied(struct store *store, uint64_t index);

/* ---- Records: the contracts are those of their namesakes in raft/replica.h ---- */

/* Finds a record of an entry that is applied or being applied. The bytes last until the next
 * store_applied or store_install, or the return to the store or the loop. */
enum record_state store_record(struct store *store, uint64_t ref, struct slice *record);
void store_read_ahead(struct store *store, uint64_t ref);
/* No snapshot takes effect during a hold. An install does. */
void store_hold(struct store *store);
void store_release(struct store *store);

/* ---- Repair ---- */

/* What to answer a peer whose entry is damaged. RECORD_READY: send `encoded`, which is borrowed
 * like a record and may be compacted, even to nothing. RECORD_PENDING: call again at `loaded`, or
 * when the peer asks again. RECORD_GONE: this node cannot help. Takes any request. */
enum record_state store_serve_repair(struct store *store, const struct store_entry_request *request,
                                     struct slice *encoded);
/* Takes a peer's answer. False if it is malformed or not needed. Otherwise `loaded` follows, and
 * a snapshot makes the repair durable. */
bool store_repair(struct store *store, struct slice encoded, uint32_t peer_id);
/* The peer has no copy. Once all that were asked say so, the entry's records are RECORD_DAMAGED. */
void store_repair_refused(struct store *store, uint64_t index, uint32_t peer_id);
/* The peers that have all refused this damaged entry. */
uint64_t store_peers_without_copy(const struct store *store, uint64_t index);
/* Asks again now, for instance because a peer has connected. */
void store_retry_repairs(struct store *store);

/* During an awaited repair: whether entries alone will not do. Then install a peer's snapshot that
 * meets the request. */
bool store_needs_snapshot(const struct store *store, struct store_snapshot_request *request);
bool store_request_is_met(const struct store_snapshot_request *request, uint64_t index,
                          uint64_t term);
/* Whether this node's snapshot meets a peer's request. If a new one would, it is taken soon. */
bool store_serve_snapshot(struct store *store, const struct store_snapshot_request *request);

/* ---- Snapshots. The store takes them, and reclaims space, by itself. ---- */

/* The snapshot in effect. It is valid until the next return to the loop or the store. */
const struct store_snapshot *store_snapshot(const struct store *store);

/* A chunk is about tuning.chunk_bytes, but holds at least one whole entry or piece of a dump. */
enum { STORE_CHUNK_MAX = ENTRY_BYTES_MAX + 64 };

struct store_sender;

/* `chunk` is borrowed for the call. An empty one means failure: close the sender, and try a new one
 * later; the store is repairing the cause. */
typedef void store_chunk_ready(void *context, struct slice chunk, bool last);

/* Streams the snapshot, which must exist, with its live records. It first waits for a snapshot in
 * progress, so what it sends may be newer than store_snapshot is now. After that no snapshot is
 * taken and the log keeps its start until it is closed: close it once the peer has caught up from
 * the log, or has stopped making progress. From VERSION_1_1 on, a damaged entry does not fail the
 * stream if no peer has a copy, this one included. */
struct store_sender *store_sender_open(struct store *store, uint32_t peer_id,
                                       store_chunk_ready *ready, void *context);
/* Asks for one chunk. One request at a time, and none after the last chunk or a failure. */
void store_sender_next(struct store_sender *sender);
/* Closes the sender, at any time, also inside `ready`. No callback follows. */
void store_sender_close(struct store_sender *sender);

struct store_receiver;

enum store_staging {
    STAGING_MORE,
    STAGING_COMPLETE, /* That was the last chunk: install, or close. */
    STAGING_FAILED,   /* A bad or misplaced chunk, or no room for it: close. */
};

/* Called once for each chunk, in order, when it has left memory; none follows COMPLETE or FAILED.
 */
typedef void store_chunk_staged(void *context, enum store_staging staging);

/* Opens a receiver; only one may be open, and none during an install. Staging changes nothing that
 * the store shows. */
struct store_receiver *store_receiver_open(struct store *store, store_chunk_staged *staged,
                                           void *context);
/* Copies and queues the next chunk. The caller bounds how many await `staged`. */
void store_receive(struct store_receiver *receiver, struct slice chunk);
/* What was staged, after STAGING_COMPLETE. */
const struct store_snapshot *store_received(const struct store_receiver *receiver);
/* Discards what was staged. At any time, also inside `staged`. No callback follows. */
void store_receiver_close(struct store_receiver *receiver);
/* Takes a complete receiver, whose index is above the applied one, and replaces the snapshot, the
 * whole log and the host's state with it, atomically. No sender may be open. From this call the
 * store shows the new snapshot, applied, and an empty log; an awaited repair keeps the entries
 * that follow on from the snapshot. Until `installed`, append and apply
 * nothing and open no sender; records are RECORD_GONE, and `written` is about metadata alone. */
void store_install(struct store_receiver *receiver);
bool store_installing(const struct store *store);

/* ---- Space ---- */

struct store_space {
    uint64_t disk_bytes; /* Of the store's files. */
    uint64_t free_bytes; /* Of the filesystem, as of the last large write or second. */
    /* Less is free than the reserve: tuning.reserve_bytes or a quarter of the filesystem, whichever
     * is less, plus room for the next snapshot. */
    bool short_of_disk;
    bool full; /* A write waits for room. The disk then counts as short, with no free bytes. */
    uint64_t reserve_bytes;
};

struct store_space store_space(const struct store *store);
/* As replica_index_bytes. */
uint64_t store_index_bytes(const struct store *store);
/* The configured tuning, with its sizes cut down to suit a small filesystem. */
const struct replica_tuning *store_tuning(const struct store *store);

#endif
