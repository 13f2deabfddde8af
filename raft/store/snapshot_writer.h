/* A snapshot's file and its new packs while they are being written; one rename makes them count.
 * Everything here is for jobs of the background lane. The first error sticks. */
#ifndef RAFT_STORE_SNAPSHOT_WRITER_H
#define RAFT_STORE_SNAPSHOT_WRITER_H

#include "raft/store/catalog.h"
#include "raft/store/chunk.h"

struct draft_output {
    struct io_file *file;
    struct buffer pending;
    uint64_t size, synced_size;
};

/* Starts as zero but for the first four. */
struct draft {
    struct io *io;
    const char *name;
    uint64_t pack_bytes;
    uint32_t *next_pack;

    struct draft_output snapshot, pack;
    struct file_list packs; /* The last is the open one. */
    struct buffer plain, sealed;
    uint64_t chain, plain_bytes;
    int error;
    bool renamed;
};

void draft_put(struct draft *draft, enum chunk_kind kind, struct slice plain);
void draft_put_description(struct draft *draft, const struct description *description);
/* A chunk that was sealed to follow those put so far. */
void draft_put_sealed(struct draft *draft, const struct chunk *chunk);
struct place draft_pack(struct draft *draft, const struct entry *entry);
/* Adds the packs to the catalog's files, syncs them, and writes the catalog. */
void draft_put_catalog(struct draft *draft, struct catalog *catalog);
/* Makes it the snapshot, durably. */
void draft_commit(struct draft *draft, struct log_start start);
/* Removes the unfinished file. The packs are the caller's to remove. */
void draft_abandon(struct draft *draft);
/* On the loop after a commit or draft_abandon, or once the io has stopped. */
void draft_release(struct draft *draft);

#endif
