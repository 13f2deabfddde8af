/* The format of a log segment: a header block, then one stripe of whole blocks for each write. A
 * stripe starts with a table of its entries, whose checksum depends on the segment's random salt
 * and the stripe's offset, so nothing left from the file's earlier use passes for a stripe. */
#ifndef RAFT_STORE_SEGMENT_H
#define RAFT_STORE_SEGMENT_H

#include "raft/store/files.h"

struct segment_header {
    uint32_t id;
    uint32_t previous_end; /* Where the segment before ends; 0 if the log starts afresh here. */
    uint64_t salt;
};

/* Encodes the header as one whole block. */
void segment_store_header(uint8_t *block, const struct segment_header *header);
enum integrity segment_parse_header(struct slice bytes, struct segment_header *header);

enum { STRIPE_ENTRIES_MAX = 512, STRIPE_HEAD_BYTES = 16 };

/* A stripe to be written. It holds a reference to each entry. */
struct stripe {
    struct entry *entries[STRIPE_ENTRIES_MAX];
    size_t count, copied_bytes, in_place_bytes;
    /* From stripe_encode: each entry's offset in the segment, and the bytes to write. */
    uint32_t offsets[STRIPE_ENTRIES_MAX];
    struct slice parts[STRIPE_ENTRIES_MAX + 2];
    size_t part_count, padding_bytes;
    struct blocks memory;
};

size_t stripe_bytes(const struct stripe *stripe);
/* Adds an entry. False, and no change, if the stripe would be larger than `room`. */
bool stripe_add(struct stripe *stripe, struct entry *entry, uint64_t room);
/* Pads the stripe to the end of a sector, so that the next write cannot endanger this one. */
void stripe_encode(struct stripe *stripe, uint64_t salt, uint32_t offset, uint32_t sector_bytes);
void stripe_clear(struct stripe *stripe);

/* A stripe's table as read. It borrows the bytes that it was parsed from. */
struct stripe_table {
    const uint8_t *rows;
    uint32_t count, offset, stripe_bytes;
};

/* From a stripe's first STRIPE_HEAD_BYTES: the size of its table, or 0 if this is no stripe. */
size_t stripe_table_bytes(const uint8_t *head);
bool stripe_parse_table(struct slice bytes, uint64_t salt, uint32_t offset,
                        struct stripe_table *table);
/* Makes the table of a stripe at `offset` anew from its entries, which carry their own headers and
 * checksums. False unless they are intact and end by `end`. The table borrows from `rows`. */
bool stripe_rebuild_table(struct file_reader *reader, uint32_t segment, uint64_t offset,
                          uint64_t end, struct buffer *rows, struct stripe_table *table);
/* The header of an entry of a parsed table, and its offset in the segment. */
uint32_t stripe_row(const struct stripe_table *table, size_t row, struct entry_header *header);

#endif
