#include "raft/store/chunk.h"

#include "wire/base/invariant.h"

#include <lz4.h>

enum { READ_SPAN = 64 << 10, LZ4_EXPANSION_MAX = 255 };

void chunk_seal(struct buffer *out, enum chunk_kind kind, struct slice plain, uint64_t *chain)
{
    INVARIANT(plain.size <= CHUNK_PLAIN_MAX);
    out->size = 0;
    buffer_reserve(out, CHUNK_HEAD_BYTES + plain.size);
    out->size = CHUNK_HEAD_BYTES;
    /* Entries come compressed already, if that pays. */
    if (kind != CHUNK_RECORDS && plain.size > 1)
        out->size += (size_t)LZ4_compress_default((const char *)plain.data,
                                                  (char *)out->data + CHUNK_HEAD_BYTES,
                                                  (int)plain.size, (int)plain.size - 1);
    if (out->size == CHUNK_HEAD_BYTES)
        put_raw(out, plain.data, plain.size);
    store_u32(out->data + 8, kind);
    store_u32(out->data + 12, (uint32_t)out->size);
    store_u32(out->data + 16, (uint32_t)plain.size);
    *chain = region_seal(out->data, out->size, *chain);
}

static bool may_follow(uint32_t previous, uint32_t kind)
{
    if (previous == 0)
        return kind == CHUNK_DESCRIPTION;
    return previous != CHUNK_END && kind > CHUNK_DESCRIPTION && kind >= previous &&
           kind <= CHUNK_END;
}

bool chunk_parse(struct slice bytes, struct chunk_cursor *cursor, struct snapshot_chunk *chunk)
{
    if (bytes.size < CHUNK_HEAD_BYTES || !region_is_sealed(bytes, cursor->chain))
        return false;
    uint32_t kind = load_u32(bytes.data + 8), plain_bytes = load_u32(bytes.data + 16);
    uint64_t stored_bytes = bytes.size - CHUNK_HEAD_BYTES;
    if (!may_follow(cursor->kind, kind) || load_u32(bytes.data + 12) != bytes.size ||
        plain_bytes < stored_bytes ||
        plain_bytes > lesser(CHUNK_PLAIN_MAX, stored_bytes * LZ4_EXPANSION_MAX))
        return false;
    *chunk = (struct snapshot_chunk){(enum chunk_kind)kind, bytes, plain_bytes};
    *cursor = (struct chunk_cursor){cursor->offset + bytes.size, load_u64(bytes.data), chunk->kind};
    return true;
}

enum integrity chunk_read(struct file_reader *reader, struct chunk_cursor *cursor,
                          struct snapshot_chunk *chunk)
{
    if (cursor->offset == 0) {
        enum integrity integrity = preamble_check(
            file_reader_read(reader, FILE_SNAPSHOT, 0, PREAMBLE_BYTES, READ_SPAN), SNAPSHOT_KIND);
        if (integrity != INTEGRITY_OK)
            return integrity == INTEGRITY_NEWER ? integrity : file_reader_integrity(reader);
        cursor->offset = PREAMBLE_BYTES;
    }
    struct slice bytes =
        file_reader_read(reader, FILE_SNAPSHOT, cursor->offset, CHUNK_HEAD_BYTES, READ_SPAN);
    if (bytes.size > 0 && load_u32(bytes.data + 12) <= STORE_CHUNK_MAX)
        bytes =
            file_reader_read(reader, FILE_SNAPSHOT, cursor->offset, load_u32(bytes.data + 12), 0);
    return chunk_parse(bytes, cursor, chunk) ? INTEGRITY_OK : file_reader_integrity(reader);
}

bool chunk_expand(const struct snapshot_chunk *chunk, struct buffer *scratch, struct slice *plain)
{
    struct slice stored = {chunk->sealed.data + CHUNK_HEAD_BYTES,
                           chunk->sealed.size - CHUNK_HEAD_BYTES};
    *plain = stored;
    if (stored.size == chunk->plain_bytes)
        return true;
    scratch->size = 0;
    buffer_reserve(scratch, chunk->plain_bytes);
    *plain = (struct slice){scratch->data, chunk->plain_bytes};
    return LZ4_decompress_safe((const char *)stored.data, (char *)scratch->data, (int)stored.size,
                               (int)plain->size) == (int)plain->size;
}

/* ---- What the first and last chunks hold ---- */

void description_set(struct snapshot_description *description,
                     const struct store_snapshot *snapshot)
{
    description->configuration.size = 0;
    put_raw(&description->configuration, snapshot->configuration.data,
            snapshot->configuration.size);
    description->snapshot = *snapshot;
    description->snapshot.configuration = buffer_slice(&description->configuration);
}

void description_put(const struct snapshot_description *description, struct buffer *out)
{
    const struct store_snapshot *snapshot = &description->snapshot;
    put_u32(out, STORE_FORMAT_VERSION);
    put_u64(out, snapshot->index);
    put_u64(out, snapshot->term);
    put_u64(out, snapshot->time_ms);
    put_u64(out, snapshot->configuration_index);
    put_bytes(out, snapshot->configuration);
}

bool description_parse(struct snapshot_description *description, struct slice bytes)
{
    struct reader in = reader_of(bytes);
    struct store_snapshot snapshot;
    uint32_t version = get_u32(&in);
    snapshot.index = get_u64(&in);
    snapshot.term = get_u64(&in);
    snapshot.time_ms = get_u64(&in);
    snapshot.configuration_index = get_u64(&in);
    snapshot.configuration = get_bytes(&in);
    if (!reader_done(&in) || version != STORE_FORMAT_VERSION || snapshot.index == 0 ||
        snapshot.index > record_index(UINT64_MAX) ||
        snapshot.configuration.size > STORE_CONFIGURATION_MAX)
        return false;
    description_set(description, &snapshot);
    return true;
}

void log_start_put(struct log_start start, struct buffer *out)
{
    put_u64(out, start.index);
    put_u32(out, start.segment);
}

bool log_start_parse(struct log_start *start, struct slice bytes)
{
    struct reader in = reader_of(bytes);
    start->index = get_u64(&in);
    start->segment = get_u32(&in);
    return reader_done(&in) && start->index > 0 && start->segment > 0 &&
           start->segment < FILE_FIRST_PACK;
}
