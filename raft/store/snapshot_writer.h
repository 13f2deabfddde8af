/* A snapshot's file and its new packs while they are being written; one rename makes them count.
 * Everything here is for jobs of the background lane. The first error sticks. */
#ifndef RAFT_STORE_SNAPSHOT_WRITER_H
#define RAFT_STORE_SNAPSHOT_WRITER_H

#include "raft/store/catalog.h"
#include "raft/store/chunk.h"

struct buffered_file {
    struct io_file *file;
    struct buffer pending;
    uint64_t size, synced_size;
};

/* To begin, set the first four fields and leave the rest zero. */
struct snapshot_writer {
    struct io *io;
    const char *name;
    uint64_t pack_bytes;
    uint32_t *next_pack;

    struct buffered_file snapshot, pack;
    struct file_list packs; /* The last is the open one. */
    struct buffer plain, sealed;
    uint64_t chain, plain_bytes;
    int error;
    bool renamed;
};

void snapshot_writer_put(struct snapshot_writer *output, enum chunk_kind kind, struct slice plain);
void snapshot_writer_put_description(struct snapshot_writer *output,
                                     const struct snapshot_description *description);
/* Appends a chunk whose checksum already continues the chain of those put so far. */
void snapshot_writer_put_sealed(struct snapshot_writer *output, const struct snapshot_chunk *chunk);
struct entry_location snapshot_writer_pack(struct snapshot_writer *output,
                                           const struct entry *entry);
/* Adds the packs to the catalog's files, writes the catalog, and syncs everything so far. */
void snapshot_writer_put_catalog(struct snapshot_writer *output, struct catalog *catalog);
/* Syncs the file and renames it over the snapshot in effect. After a full disk, clear the error to
 * try again. */
void snapshot_writer_commit(struct snapshot_writer *output, struct log_start start);
/* Removes the unfinished file. The packs are the caller's to remove. */
void snapshot_writer_abandon(struct snapshot_writer *output);
/* Frees the memory. Call it on the loop after a commit or snapshot_writer_abandon, or once the io
 * has stopped. */
void snapshot_writer_release(struct snapshot_writer *output);

#endif
