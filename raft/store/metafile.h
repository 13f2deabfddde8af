/* The file of identity, term and vote. The file holds two copies, overwritten one after the other:
 * saving needs no free space, and neither a torn write nor corruption of one copy brings back an
 * older vote. */
#ifndef RAFT_STORE_METAFILE_H
#define RAFT_STORE_METAFILE_H

#include "raft/store/files.h"
#include "raft/store/store.h"

enum { METAFILE_BYTES = 2 * IO_BLOCK };

struct metafile {
    struct store_meta meta;
    /* A segment belongs to the log once it is named here, so a missing one is noticed. */
    uint32_t newest_segment;
};

enum integrity metafile_parse(struct slice bytes, struct metafile *content);
/* Writes and syncs both copies. Creates the file if `*file` is NULL. */
int metafile_save(struct io *io, struct io_file **file, const struct metafile *content);
/* Syncs the file, whose content is `bytes`, and overwrites a copy that differs from `content`. */
int metafile_repair(struct io_file *file, struct slice bytes, const struct metafile *content);

#endif
