/* A snapshot's live records: for each entry that has any, where it lies and which they are. Once
 * built it never changes, so jobs read it beside the loop. References are counted on the loop. */
#ifndef RAFT_STORE_CATALOG_H
#define RAFT_STORE_CATALOG_H

#include "raft/store/files.h"

struct catalog_row {
    uint64_t index;
    struct entry_location location;
    uint32_t stored;  /* Records in the entry as it lies there, live or not. */
    uint32_t span;    /* Positions that have a bit. */
    uint32_t bits_at; /* In bytes. */
};

struct catalog {
    size_t references;
    struct catalog_row *rows; /* By index. */
    size_t count, capacity;
    struct buffer bits;
    struct file_list files; /* Sorted: those that rows name, but for the log's own segments. */
};

struct catalog *catalog_new(void);
struct catalog *catalog_retain(struct catalog *catalog);
/* Drops a reference. Accepts NULL. */
void catalog_release(struct catalog *catalog);

/* The number of the first row at or after `index`. */
size_t catalog_seek(const struct catalog *catalog, uint64_t index);
const struct catalog_row *catalog_find(const struct catalog *catalog, uint64_t index);
bool catalog_is_live(const struct catalog *catalog, const struct catalog_row *row,
                     uint32_t position);
uint32_t catalog_live_count(const struct catalog *catalog, const struct catalog_row *row);
/* The live records of the row's entry, as a compacted entry. */
struct entry *catalog_compact(const struct catalog *catalog, const struct catalog_row *row,
                              const struct entry *entry);

/* ---- Building ---- */

/* Appends a row with no live record. */
void catalog_add(struct catalog *catalog, struct catalog_row row);
/* Appends a row for a compacted entry that has records, all of them live. */
void catalog_add_entry(struct catalog *catalog, const struct entry *entry,
                       struct entry_location location);
/* Marks records as live. `references` are as a host's `dump` gives them. Unknown records are
 * skipped. */
void catalog_mark(struct catalog *catalog, struct slice references);
/* Drops the rows that have no live record. */
void catalog_prune(struct catalog *catalog);

/* Encodes rows from `from` on until `out` has `size` bytes, and returns the next row's number. */
size_t catalog_put_rows(const struct catalog *catalog, size_t from, size_t size,
                        struct buffer *out);
bool catalog_parse_rows(struct catalog *catalog, struct slice bytes);
void catalog_put_files(const struct catalog *catalog, struct buffer *out);
bool catalog_parse_files(struct catalog *catalog, struct slice bytes);

#endif
