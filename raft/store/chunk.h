/* The pieces that a snapshot is made of, in its file and on its way to a peer. The checksum of each
 * is seeded with that of the one before, so none can be left out, repeated or swapped. */
#ifndef RAFT_STORE_CHUNK_H
#define RAFT_STORE_CHUNK_H

#include "raft/store/files.h"
#include "raft/store/store.h"

/* In the order in which they come. */
enum chunk_kind {
    CHUNK_DESCRIPTION = 1,
    CHUNK_STATE,   /* A piece of the host's dump. */
    CHUNK_RECORDS, /* Compacted entries; only between peers. */
    CHUNK_ROWS,    /* Of the catalog; only in the file, like the next. */
    CHUNK_FILES,
    CHUNK_END, /* In the file it holds a log_start. */
};

enum { CHUNK_HEAD_BYTES = 20, CHUNK_PLAIN_MAX = STORE_CHUNK_MAX - CHUNK_HEAD_BYTES };

#define SNAPSHOT_KIND "snp"

struct snapshot_chunk {
    enum chunk_kind kind;
    struct slice sealed;
    uint32_t plain_bytes;
};

/* How far a run of chunks has been read. Zero is its start. */
struct chunk_cursor {
    uint64_t offset, chain;
    enum chunk_kind kind;
};

/* Encodes a chunk in place of the content of `out`, and advances `chain`. */
void chunk_seal(struct buffer *out, enum chunk_kind kind, struct slice plain, uint64_t *chain);
/* Parses a chunk and advances the cursor. False if these bytes are damaged, or are not the next
 * chunk. */
bool chunk_parse(struct slice bytes, struct chunk_cursor *cursor, struct snapshot_chunk *chunk);
/* The next chunk of the snapshot's file. It lasts as long as what file_reader_read returns. */
enum integrity chunk_read(struct file_reader *reader, struct chunk_cursor *cursor,
                          struct snapshot_chunk *chunk);
/* Decompresses a chunk. `plain` borrows from the chunk or from `scratch`. */
bool chunk_expand(const struct snapshot_chunk *chunk, struct buffer *scratch, struct slice *plain);

/* A store_snapshot that owns its configuration. Zero is none. */
struct snapshot_description {
    struct store_snapshot snapshot;
    struct buffer configuration;
};

void description_set(struct snapshot_description *description,
                     const struct store_snapshot *snapshot);
void description_put(const struct snapshot_description *description, struct buffer *out);
bool description_parse(struct snapshot_description *description, struct slice bytes);

/* The log that goes with a snapshot. */
struct log_start {
    uint64_t index;
    uint32_t segment;
};

void log_start_put(struct log_start start, struct buffer *out);
bool log_start_parse(struct log_start *start, struct slice bytes);

#endif
