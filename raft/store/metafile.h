/* The file of identity, term and vote. The file holds two copies, overwritten one after the other:
 * saving needs no free space, and neither a torn write nor corruption of one copy brings back an
 * older vote. Where both lie in one sector of the disk, a third lies further on. */
#ifndef RAFT_STORE_METAFILE_H
#define RAFT_STORE_METAFILE_H

#include "raft/store/files.h"
#include "raft/store/store.h"

enum { METAFILE_BYTES = 2 * IO_BLOCK };

struct metafile {
    struct store_meta meta;
    /* A segment belongs to the log once it is named here, so a missing one is noticed. */
    uint32_t newest_segment;
    /* The cluster's version is the file's format version, so that older programs stay out. */
    uint32_t version;
};

/* Reads the newest intact copy. With INTEGRITY_UNREADABLE, `error` says why. */
enum integrity metafile_read(struct io *io, struct io_file *file, struct metafile *content,
                             int *error);
/* Writes and syncs each copy. Creates the file if `*file` is NULL. */
int metafile_save(struct io *io, struct io_file **file, const struct metafile *content);
/* Syncs the file, and overwrites the copies that differ from `content`. */
int metafile_repair(struct io *io, struct io_file *file, const struct metafile *content);

#endif
