/* Reading a data directory at the start, which changes nothing in it. */
#ifndef RAFT_STORE_RECOVERY_SCAN_H
#define RAFT_STORE_RECOVERY_SCAN_H

#include "raft/store/internal.h"

struct recovery_scan {
    struct store *store;
    struct file_reader reader;
    struct file_list files; /* Sorted: the snapshot, segments and packs. */
    bool has_meta, file_missing, snapshot_damaged;
    struct sync_mark mark;

    uint64_t lowest_index;    /* The snapshot has dropped the entries before it. */
    uint32_t afresh_segment;  /* The segments before it are no part of the log. */
    struct entry_header last; /* Of the last row that was read. */
    bool gap;                 /* Something unreadable follows that row. */
    bool torn;                /* The last stripe has its table but not all of its entries. */
    struct buffer rebuilt_rows;

    enum integrity integrity; /* Not INTEGRITY_OK once the directory is beyond repair. */
    struct problem finding;   /* The reason for that, or else the latest damage found. */
};

/* Logs damage that peers may repair, or that costs only the bodies that it touches. */
void scan_note(struct recovery_scan *scan, uint32_t file, const char *fault);
/* Records why the directory cannot be used, and returns false. A salvage goes on past damage. */
bool scan_reject(struct recovery_scan *scan, enum integrity integrity, const char *name,
                 const char *fault);
/* Fills in the store's log and the writer's tail, once metadata and snapshot have been read. */
bool scan_log(struct recovery_scan *scan);
/* Fills the empty catalog with whatever entries lie outside the log's segments. */
void scan_loose_entries(struct recovery_scan *scan);

#endif
