/* A log entry in memory. Its encoded form is what is written and what is sent, and one copy of it
 * serves the log, the peers, apply and the cache. Sealed entries never change. */
#ifndef RAFT_STORE_ENTRY_H
#define RAFT_STORE_ENTRY_H

#include "raft/replica.h"
#include "raft/store/blocks.h"

/* The values of libraft's enum raft_entry_type. */
enum entry_type { ENTRY_COMMAND = 1, ENTRY_BARRIER, ENTRY_CHANGE };

enum {
    ENTRY_HEADER_BYTES = 48,
    /* No encoded entry is larger. */
    ENTRY_BYTES_MAX = REPLICA_GROUP_MAX + (8 << 20),
};

struct entry {
    uint64_t index, term, time_ms;
    enum entry_type type;
    /* A barrier has no record, and a change has one: the encoded configuration. */
    const struct slice *records;
    size_t count;
    /* NULL, except in a compacted entry, where it gives each remaining record's position. */
    const uint16_t *positions;
    /* Holds all of the above, and a checksum. */
    struct slice encoded;

    /* The remaining fields are private to the store. */
    size_t references, memory_bytes;
    void *memory, *expanded;
    bool whole_blocks; /* `encoded` starts on a block and is followed by zeroes to the next. */
};

/* Every function that makes an entry returns it with one reference. Counts are not atomic. */
struct entry *entry_retain(struct entry *entry);
/* Drops a reference. Accepts NULL. */
void entry_release(struct entry *entry);

/* Packs records in the memory that will be written and sent. Zero is an empty builder. */
struct entry_builder {
    size_t count, size; /* Records so far, and their bytes with framing. */
    struct blocks memory;
    size_t usual_size; /* The largest of the last few entries, roughly. */
};

/* Whether `count` more records of `bytes` in all stay within RECORDS_PER_ENTRY_MAX and
 * ENTRY_BYTES_MAX. A group of REPLICA_GROUP_MAX and what `seal` adds fit an empty builder. */
bool entry_fits(const struct entry_builder *builder, size_t count, size_t bytes);
/* Adds `head` followed by `tail` as one record, which must fit. */
void entry_add(struct entry_builder *builder, struct slice head, struct slice tail);
/* Makes a command entry, compressed if that pays, and leaves the builder empty. */
struct entry *entry_seal(struct entry_builder *builder, uint64_t index, uint64_t term,
                         uint64_t time_ms);
/* Drops any records and frees the memory. The builder stays usable. */
void entry_builder_release(struct entry_builder *builder);

struct entry *entry_barrier(uint64_t index, uint64_t term, uint64_t time_ms);
struct entry *entry_change(uint64_t index, uint64_t term, uint64_t time_ms,
                           struct slice configuration);

/* Checks and copies what a peer sent as `encoded`. NULL if it is damaged, malformed, compacted or
 * of a newer format. The caller checks that index and term are those that it expects. */
struct entry *entry_decode(struct slice encoded);

/* ---- For the store ---- */

struct entry_header {
    uint64_t index, term, time_ms;
    enum entry_type type;
    bool compressed, compacted;
    uint32_t encoded_bytes, plain_bytes, count;
};

/* Reads ENTRY_HEADER_BYTES, and checks them against the limits but not against the checksum. */
bool entry_read_header(const uint8_t *bytes, struct entry_header *header);
/* Whether these are the undamaged bytes of one entry. */
bool entry_is_intact(struct slice encoded, struct entry_header *header);
/* Like entry_decode, but takes a compacted entry too. */
struct entry *entry_decode_stored(struct slice encoded);
/* Like entry_decode_stored, for the first `size` bytes of `blocks`, which it may take over and
 * leave empty. */
struct entry *entry_decode_blocks(struct blocks *blocks, size_t size);
/* A compacted entry with those records of `entry` whose position's bit is set.
 * Positions from `span` on are dropped. */
struct entry *entry_compact(const struct entry *entry, const uint8_t *bits, uint32_t span);
/* Stands in a snapshot transfer for an entry that no node can read: compacted, of term 0, and with
 * an empty record for each set bit. */
struct entry *entry_placeholder(uint64_t index, const uint8_t *bits, uint32_t span);
bool entry_find(const struct entry *entry, uint32_t position, struct slice *record);

#endif
