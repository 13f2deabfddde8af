/* The part of taking a snapshot that frees disk: live records leave sparse files for new packs, and
 * entries that were repaired in memory are stored again. All of it runs in jobs. */
#ifndef RAFT_STORE_COMPACTION_H
#define RAFT_STORE_COMPACTION_H

#include "raft/store/snapshot_writer.h"

/* Good copies of entries that are damaged on disk, by index. Made and released on the loop. */
struct repaired_entries {
    struct entry **entries;
    size_t count;
};

/* The live records of a row as a compacted entry, or NULL if the row's entry is damaged. */
struct entry *compaction_read(struct file_reader *reader, const struct catalog *catalog,
                              const struct catalog_row *row,
                              const struct repaired_entries *repaired);

struct compaction {
    /* Inputs. */
    struct file_list files; /* Sorted: all that the new snapshot may keep outside the log. */
    struct repaired_entries repaired;
    uint64_t segment_bytes, live_bytes, free_bytes;
    bool short_of_disk;

    /* Results. */
    struct file_list sparse, dead;
    struct catalog_row damaged; /* A row that could not be read; its index is 0 for none. */
    size_t next_row;
    bool has_more; /* More is worth compacting than one snapshot does. */
};

/* Chooses the sparse files. */
void compaction_plan(struct compaction *compaction, const struct catalog *catalog);
/* Moves some rows to the new snapshot's packs. After the last it divides `files` between the
 * catalog and `dead`, and returns false. */
bool compaction_step(struct compaction *compaction, struct catalog *catalog,
                     struct snapshot_writer *output);

#endif
