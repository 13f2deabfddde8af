/* Reading a data directory at the start, which changes nothing in it. */
#ifndef RAFT_STORE_RECOVERY_SCAN_H
#define RAFT_STORE_RECOVERY_SCAN_H

#include "raft/store/internal.h"

struct recovery_scan {
    struct store *store;
    struct file_reader reader;
    struct file_list files; /* Sorted: the snapshot, segments and packs. */
    bool has_meta;
    bool torn; /* The tail ends in a stripe that has its table but not all of its entries. */

    enum integrity integrity;
    struct problem finding;
};

/* Records why the file cannot be used, and returns false. */
bool scan_reject(struct recovery_scan *scan, enum integrity integrity, const char *name,
                 const char *fault);
/* Fills in the store's log and the writer's tail, once metadata and snapshot have been read. */
bool scan_log(struct recovery_scan *scan);

#endif
