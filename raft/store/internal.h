/* What the parts of the store share. Each part that waits for the disk has one task, and an
 * _advance function that starts the task's next step; the store calls them all when it wakes. */
#ifndef RAFT_STORE_INTERNAL_H
#define RAFT_STORE_INTERNAL_H

#include "raft/store/cache.h"
#include "raft/store/compaction.h"
#include "raft/store/metafile.h"
#include "raft/store/segment.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"
#include "wire/version.h"

enum {
    STORE_TICK_MS = 1000,
    /* A longer stretch of missing entries is replaced by a peer's snapshot, not fetched. */
    MISSING_ENTRIES_MAX = 1 << 16,
};

/* A job that lives in its owner. `work` runs off the loop and `done`, unless the node stops, on it.
 */
struct store_task {
    struct io_job job;
    struct store *store;
    void *owner;
    void (*work)(void *owner, struct io *io);
    void (*done)(struct store *store, void *owner);
    bool running;
};

/* An entry of the log. If the disk has lost all trace of it, at most its term is known, and it lies
 * at offset 0 of a segment, where reading it fails. */
struct log_slot {
    uint64_t term, time_ms;
    struct entry *entry;            /* Kept until synced and applied; a change is kept for good. */
    struct entry_location location; /* File and offset count once it is synced. */
    uint32_t count, plain_bytes;
    enum entry_type type;
};

struct memory_log {
    struct log_slot *slots;
    size_t count, capacity;
    uint64_t first, synced, applied;
    /* During an awaited repair: the terms of the entries before this one were lost, so those are
     * taken only from a peer whose log has this one. 0 if all terms are known. */
    uint64_t anchor;
    uint64_t cached;           /* Entries up to here have moved to the cache. */
    uint64_t applied_bytes;    /* Since the last snapshot began. */
    uint32_t first_segment;    /* Its number, even if the file does not exist yet. */
    struct file_list segments; /* Numbered without gaps. */
};

/* The segment being written, unless the log has none. */
struct log_tail {
    struct io_file *file;
    struct segment_header header;
    uint64_t end, size;
    bool bad_header; /* Its stripes could not be found without the sync mark, so it gets no more. */
};

struct disk_space {
    uint64_t free_bytes, total_bytes;
};

struct log_writer {
    struct store_task task;
    struct io_synced_write overwrite; /* Stands in for the task's job where it can. */
    bool meta_changed, quarantine_wanted, reporting;
    bool awaits_room; /* The task met a full disk. It counts as running until it is tried again. */
    bool leading;
    uint32_t saved_version;
    uint64_t started_us;
    uint64_t intact_index; /* Entries of the stripe above it have since been discarded. */

    /* Owned by the task while it runs. */
    bool quarantines, quarantined, saves_meta, starts_segment, measured;
    struct metafile metafile;
    struct io_file *meta_file;
    struct log_tail tail;
    struct data_file spare;
    uint64_t segment_bytes;
    uint64_t zeroes_withheld_bytes, zeroes_soon_until_us;
    struct stripe stripe;
    struct disk_space space;
    int error;
};

/* How far the log has been synced. All zero if that is not known. */
struct sync_mark {
    uint64_t incarnation;
    uint32_t segment,
        end; /* With an `end` of 0, the log is empty and will start in this segment. */
    uint64_t salt;
    uint64_t index, term; /* Of the last entry before `end`. */
    bool closed;          /* The store was closed, so nothing after `end` was acknowledged. */
};

struct sync_marker {
    struct store_task task;
    struct sync_mark latest;
    uint64_t due_ms;
    bool unsynced;
    /* Owned by the task while it runs. */
    struct sync_mark saving;
    bool syncs;
};

enum { READ_BATCH_MAX = 128 };

struct entry_read {
    uint64_t index;
    struct entry_location location; /* Its size is 0 if there is nothing to read. */
    struct entry *entry;
    bool intact;
};

struct read_batch {
    struct store_task task;
    struct entry_read reads[READ_BATCH_MAX];
    size_t count;
    bool checks_only;
};

struct scrub {
    struct read_batch batch;
    uint64_t next_index; /* 0 while the snapshot's file is being checked. */
    uint64_t last_index, generation, pass_due_ms, checked_bytes;
    struct chunk_cursor cursor;
    enum integrity integrity;
    int64_t credit_bytes;
    bool in_pass;
};

struct space_manager {
    struct store_task task;
    struct disk_space disk;
    struct file_list spares, to_remove;
    bool short_of_disk, full, stale;
    /* Owned by the task while it runs. */
    struct file_list removing;
    struct disk_space found;
    int error;
};

struct store {
    struct io *io;
    struct store_config config; /* Its sizes shrink to suit a small filesystem. */
    struct io_timer *timer;     /* NULL when offline. */
    bool awake;
    uint64_t tick_ms;
    unsigned idle_ticks;
    struct problem damage, awaited_repair;
    struct store_meta meta;
    uint32_t version; /* The cluster's. */

    struct memory_log log;
    struct log_writer writer;
    struct sync_marker marker;
    struct cache cache;
    struct read_batch fetch;
    struct entry *empty_answer;
    size_t repair_requests;   /* That may be sent now. */
    struct buffer newly_lost; /* Indexes (u64) that `loaded` has yet to report. */
    struct scrub scrub;
    struct space_manager space;

    /* The snapshot in effect. */
    struct snapshot_description snapshot;
    struct catalog *catalog;
    uint64_t generation, snapshot_file_bytes, snapshot_plain_bytes, snapshot_live_bytes;

    /* The snapshot being taken, and what decides when to take one. */
    struct snapshot_take *taking;
    bool repair_wanted, compaction_wanted;
    uint64_t pause_until_ms;
    bool paused_by_failure;
    size_t holds;
    uint32_t next_pack; /* Used only by jobs of the background lane. */

    struct list senders, receivers;
    struct store_receiver *installing;
};

/* ---- store.c ---- */

struct store *store_new(struct io *io, const struct store_config *config);
/* Has every part look for work at the end of this turn. */
void store_wake(struct store *store);
void store_run(struct store *store, struct store_task *task, enum io_lane lane, void *owner,
               void (*work)(void *owner, struct io *io),
               void (*done)(struct store *store, void *owner));
bool store_is_idle(const struct store *store);
void store_describe_failure(struct problem *problem, const char *what, int error);
void store_fail(struct store *store, const char *what, int error);
/* Leaves the store with no snapshot, and the host empty. */
void store_forget_snapshot(struct store *store);
/* Makes this snapshot the one in effect. Takes over the reference to `catalog`. */
void store_adopt(struct store *store, const struct snapshot_description *description,
                 struct catalog *catalog, const struct snapshot_writer *output);

/* ---- memory_log.c ---- */

/* The slot of an entry, or NULL for an index outside the log. */
struct log_slot *memory_log_slot(const struct memory_log *log, uint64_t index);
struct log_slot memory_log_slot_of(const struct entry_header *header, uint32_t file,
                                   uint32_t offset);
/* Adds the slot after the last. */
struct log_slot *memory_log_push(struct memory_log *log, const struct entry_header *header);
/* Appends slots for missing entries of one term. */
void memory_log_add_missing(struct memory_log *log, size_t count, uint64_t term, uint32_t segment);
/* Extends the log back to `first` with missing entries of unknown terms, and sets the anchor. */
void memory_log_prepend_missing(struct memory_log *log, uint64_t first);
void memory_log_cut(struct memory_log *log, uint64_t from_index);
void memory_log_drop_before(struct memory_log *log, uint64_t index);
/* Takes the segments before this one out of the log, and adds them to `into` unless it is NULL. */
void memory_log_drop_segments(struct memory_log *log, uint32_t segment, struct file_list *into);
/* Empties the log, to go on after a snapshot at `index`. */
void memory_log_restart(struct memory_log *log, uint64_t index);
void memory_log_move_to_cache(struct store *store);

/* ---- writer.c and quarantine.c ---- */

/* Tries a write that met a full disk again. */
void writer_tick(struct store *store);
void writer_free(struct log_writer *writer);

/* ---- sync_mark.c ---- */

/* Ignores the mark of another incarnation, unless `incarnation` is 0. */
struct sync_mark sync_mark_load(struct io *io, uint64_t incarnation);
int sync_mark_save(struct io *io, const struct sync_mark *mark, bool durably);
/* The mark for the log as now synced, whose last written entry has this index and term. */
struct sync_mark sync_mark_of_tail(const struct store *store, uint64_t index, uint64_t term);
/* Has that mark saved soon. */
void sync_mark_move(struct store *store, uint64_t index, uint64_t term);
/* Returns when it is next due. */
uint64_t sync_mark_advance(struct store *store, uint64_t now_ms, bool ticked);
void sync_mark_close(struct store *store);

/* ---- fetch.c ---- */

/* Where the entry lies now; the size is 0 if nowhere. */
struct entry_location fetch_locate(const struct store *store, uint64_t index);
void fetch_read_batch(void *batch, struct io *io);
void fetch_advance(struct store *store);
/* Before an install: drops what the cache holds up to this index, and ends those waits. */
void fetch_forget(struct store *store, uint64_t last_index);

/* ---- repair.c and scrub.c ---- */

/* Reports that the entry could not be read at this location, and starts its repair. */
void repair_entry(struct store *store, uint64_t index, struct entry_location location);
/* This variant is for the start and an entry that is not in the cache; peers are asked later. */
void repair_later(struct store *store, uint64_t index);
/* Gives a damaged item its entry, from a peer or from a read that worked after all. */
void repair_take_copy(struct store *store, struct cache_item *item, struct entry *entry);
void repair_snapshot_file(struct store *store);
void repair_tick(struct store *store);
void repair_advance(struct store *store);
/* Whether the log follows on from the snapshot, and has every entry that is yet to be applied. */
bool repair_is_complete(const struct store *store);
/* Appends the indexes (u64) of the entries that neither this peer nor any other could supply. */
void repair_collect_lost(const struct store *store, uint32_t peer_id, struct buffer *indexes);
/* Forgets the repairs that the new snapshot has stored, and asks again for the others. */
void repair_after_snapshot(struct store *store);
/* The highest index up to `limit` that is damaged on disk, or 0. */
uint64_t repair_highest_index(const struct store *store, uint64_t limit);
struct repaired_entries repair_collect_copies(const struct store *store);
void repair_release_copies(struct repaired_entries *repaired);

void scrub_tick(struct store *store);
void scrub_advance(struct store *store);

/* ---- snapshot_take.c ---- */

void snapshot_take_advance(struct store *store);
/* How many bytes may be applied between two snapshots. */
uint64_t snapshot_take_interval_bytes(const struct store *store);
void snapshot_take_free(struct store *store);

/* ---- sender.c and receiver.c ---- */

void senders_advance(struct store *store);
bool senders_are_streaming(const struct store *store);
void senders_free(struct store *store);
void receivers_advance(struct store *store);
void receivers_free(struct store *store);

/* ---- space.c ---- */

void space_start(struct store *store, struct disk_space disk);
void space_measured(struct store *store, struct disk_space disk);
/* Takes the outcome of a write that the node cannot go on without, and sets `full` from it. */
void space_note_write(struct store *store, int error);
/* These files are dead: they become spares or are removed. */
void space_retire(struct store *store, const struct file_list *files);
void space_advance(struct store *store);
struct snapshot_writer space_new_snapshot_writer(struct store *store, const char *name);

#endif
