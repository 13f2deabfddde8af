#include "raft/store/metafile.h"

enum { BODY_BYTES = SEAL_BYTES + 40 };

#define KIND "met"

static struct slice encode_copy(struct blocks *memory, const struct metafile *content)
{
    blocks_reserve(memory, IO_BLOCK, 0);
    uint8_t *body = (uint8_t *)memset(memory->data, 0, IO_BLOCK) + PREAMBLE_BYTES;
    preamble_store(memory->data, KIND);
    store_u32(body + 8, content->meta.node_id);
    store_u32(body + 12, content->newest_segment);
    store_u64(body + 16, content->meta.incarnation);
    store_u64(body + 24, content->meta.cluster_id);
    store_u64(body + 32, content->meta.term);
    store_u64(body + 40, content->meta.voted_for);
    region_seal(body, BODY_BYTES, 0);
    return (struct slice){memory->data, IO_BLOCK};
}

static struct slice copy_at(struct slice bytes, size_t offset)
{
    return bytes.size < offset + IO_BLOCK ? (struct slice){0}
                                          : (struct slice){bytes.data + offset, IO_BLOCK};
}

static enum integrity parse_copy(struct slice copy, struct metafile *content)
{
    enum integrity integrity = copy.data ? preamble_check(copy, KIND) : INTEGRITY_DAMAGED;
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
    };
    return INTEGRITY_OK;
}

/* The first copy is written first, so it is never the older one. */
enum integrity metafile_parse(struct slice bytes, struct metafile *content)
{
    enum integrity second = parse_copy(copy_at(bytes, IO_BLOCK), content);
    enum integrity first = parse_copy(copy_at(bytes, 0), content);
    return first == INTEGRITY_DAMAGED || second == INTEGRITY_NEWER ? second : first;
}

static int write_copies(struct io_file *file, struct slice present, const struct metafile *content)
{
    struct blocks memory = {0};
    struct slice copy = encode_copy(&memory, content);
    int error = 0;
    for (size_t offset = 0; offset < METAFILE_BYTES && error == 0; offset += IO_BLOCK)
        if (!slice_equal(copy_at(present, offset), copy))
            error = file_write_synced(file, offset, copy);
    blocks_release(&memory);
    return error;
}

int metafile_save(struct io *io, struct io_file **file, const struct metafile *content)
{
    if (*file != NULL)
        return write_copies(*file, (struct slice){0}, content);
    int error = io_open(io, NAME_NEW_META, IO_CREATE | IO_DIRECT, file);
    if (error == 0)
        error = write_copies(*file, (struct slice){0}, content);
    if (error == 0)
        error = io_rename(io, NAME_NEW_META, NAME_META);
    return error != 0 ? error : io_sync_directory(io, ".");
}

int metafile_repair(struct io_file *file, struct slice bytes, const struct metafile *content)
{
    int error = io_sync(file);
    return error != 0 ? error : write_copies(file, bytes, content);
}
