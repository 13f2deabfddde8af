#include "raft/store/metafile.h"

enum { BODY_BYTES = SEAL_BYTES + 40 };

#define KIND "met"

static const uint32_t copy_offsets[] = {0, IO_BLOCK, IO_SECTOR_MAX};

static size_t copy_count(struct io *io)
{
    return io_sector_bytes(io) > IO_BLOCK ? 3 : 2;
}

static struct slice encode_copy(struct blocks *memory, const struct metafile *content)
{
    blocks_reserve(memory, IO_BLOCK, 0);
    uint8_t *body = (uint8_t *)memset(memory->data, 0, IO_BLOCK) + PREAMBLE_BYTES;
    preamble_store(memory->data, KIND, content->version);
    store_u32(body + 8, content->meta.node_id);
    store_u32(body + 12, content->newest_segment);
    store_u64(body + 16, content->meta.incarnation);
    store_u64(body + 24, content->meta.cluster_id);
    store_u64(body + 32, content->meta.term);
    store_u64(body + 40, content->meta.voted_for);
    region_seal(body, BODY_BYTES, 0);
    return (struct slice){memory->data, IO_BLOCK};
}

/* Returns no bytes for a copy that is cut off or unreadable. A read error may pass, so it tries
 * twice. */
static struct slice read_copy(struct io_file *file, size_t number, struct blocks *memory,
                              int *error)
{
    blocks_reserve(memory, IO_BLOCK, 0);
    int64_t size = -1;
    for (int tries = 0; tries < 2 && size < 0; tries++)
        size = io_read(file, copy_offsets[number], memory->data, IO_BLOCK);
    if (size < 0 && !error_is_damage((int)size))
        *error = (int)size;
    return (struct slice){memory->data, size == IO_BLOCK ? IO_BLOCK : 0};
}

static enum integrity parse_copy(struct slice copy, struct metafile *content)
{
    enum integrity integrity = preamble_check(copy, KIND);
    if (integrity != INTEGRITY_OK)
        return integrity;
    const uint8_t *body = copy.data + PREAMBLE_BYTES;
    if (!region_is_sealed((struct slice){body, BODY_BYTES}, 0))
        return INTEGRITY_DAMAGED;
    *content = (struct metafile){
        .meta = {.node_id = load_u32(body + 8),
                 .incarnation = load_u64(body + 16),
                 .cluster_id = load_u64(body + 24),
                 .term = load_u64(body + 32),
                 .voted_for = load_u64(body + 40)},
        .newest_segment = load_u32(body + 12),
        .version = preamble_version(copy.data),
    };
    return INTEGRITY_OK;
}

/* The copies are written in order, so an earlier one is never the older. */
enum integrity metafile_read(struct io *io, struct io_file *file, struct metafile *content,
                             int *error)
{
    struct blocks memory = {0};
    enum integrity result = INTEGRITY_DAMAGED;
    for (size_t number = copy_count(io); number-- > 0 && result != INTEGRITY_NEWER;) {
        enum integrity found = parse_copy(read_copy(file, number, &memory, error), content);
        if (found != INTEGRITY_DAMAGED)
            result = found;
    }
    blocks_release(&memory);
    return *error != 0 ? INTEGRITY_UNREADABLE : result;
}

static int write_copies(struct io *io, struct io_file *file, const struct metafile *content,
                        bool only_differing)
{
    struct blocks memory = {0}, present = {0};
    struct slice copy = encode_copy(&memory, content);
    int error = 0;
    for (size_t number = 0; number < copy_count(io) && error == 0; number++)
        if (!only_differing || !slice_equal(read_copy(file, number, &present, &error), copy))
            error = file_write_synced(file, copy_offsets[number], copy);
    blocks_release(&memory);
    blocks_release(&present);
    return error;
}

int metafile_save(struct io *io, struct io_file **file, const struct metafile *content)
{
    if (*file != NULL)
        return write_copies(io, *file, content, false);
    int error = io_open(io, NAME_NEW_META, IO_CREATE | IO_DIRECT, file);
    if (error == 0)
        error = write_copies(io, *file, content, false);
    if (error == 0)
        error = io_rename(io, NAME_NEW_META, NAME_META);
    if (error == 0)
        error = io_sync_directory(io, ".");
    if (error != 0)
        file_close(file);
    return error;
}

int metafile_repair(struct io *io, struct io_file *file, const struct metafile *content)
{
    int error = io_sync(file);
    return error != 0 ? error : write_copies(io, file, content, true);
}
