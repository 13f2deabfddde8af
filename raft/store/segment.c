#include "raft/store/segment.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

enum {
    HEADER_BODY_BYTES = SEAL_BYTES + 16,
    ROW_BYTES = ENTRY_HEADER_BYTES + 4,
    KEPT_MEMORY_BYTES = 256 << 10,
};

#define KIND "log"

void segment_store_header(uint8_t *block, const struct segment_header *header)
{
    uint8_t *body = (uint8_t *)memset(block, 0, IO_BLOCK) + PREAMBLE_BYTES;
    preamble_store(block, KIND, STORE_FORMAT_VERSION);
    store_u32(body + 8, header->id);
    store_u32(body + 12, header->previous_end);
    store_u64(body + 16, header->salt);
    region_seal(body, HEADER_BODY_BYTES, 0);
}

enum integrity segment_parse_header(struct slice bytes, struct segment_header *header)
{
    enum integrity integrity = preamble_check(bytes, KIND);
    if (integrity != INTEGRITY_OK)
        return integrity;
    const uint8_t *body = bytes.data + PREAMBLE_BYTES;
    if (bytes.size < IO_BLOCK || !region_is_sealed((struct slice){body, HEADER_BODY_BYTES}, 0))
        return INTEGRITY_DAMAGED;
    *header = (struct segment_header){load_u32(body + 8), load_u32(body + 12), load_u64(body + 16)};
    return INTEGRITY_OK;
}

/* ---- Writing: the table and the small entries, then the large ones from their own memory ---- */

static size_t table_bytes(size_t count)
{
    return STRIPE_HEAD_BYTES + count * ROW_BYTES;
}

size_t stripe_bytes(const struct stripe *stripe)
{
    return blocks_ceiling(table_bytes(stripe->count) + stripe->copied_bytes) +
           stripe->in_place_bytes + stripe->padding_bytes;
}

bool stripe_add(struct stripe *stripe, struct entry *entry, uint64_t room)
{
    size_t copied = stripe->copied_bytes, in_place = stripe->in_place_bytes;
    if (entry->whole_blocks)
        in_place += blocks_ceiling(entry->encoded.size);
    else
        copied += entry->encoded.size;
    if (stripe->count == STRIPE_ENTRIES_MAX ||
        blocks_ceiling(table_bytes(stripe->count + 1) + copied) + in_place > room)
        return false;
    stripe->entries[stripe->count++] = entry_retain(entry);
    stripe->copied_bytes = copied;
    stripe->in_place_bytes = in_place;
    return true;
}

void stripe_encode(struct stripe *stripe, uint64_t salt, uint32_t offset, uint32_t sector_bytes)
{
    size_t copied_end = table_bytes(stripe->count);
    size_t front_bytes = blocks_ceiling(copied_end + stripe->copied_bytes), end = front_bytes;
    blocks_reserve(&stripe->memory, front_bytes, 0);
    uint8_t *front = stripe->memory.data;
    stripe->parts[0] = (struct slice){front, front_bytes};
    stripe->part_count = 1;
    for (size_t i = 0; i < stripe->count; i++) {
        struct slice encoded = stripe->entries[i]->encoded;
        size_t at = stripe->entries[i]->whole_blocks ? end : copied_end;
        if (stripe->entries[i]->whole_blocks) {
            encoded.size = blocks_ceiling(encoded.size);
            stripe->parts[stripe->part_count++] = encoded;
            end += encoded.size;
        } else {
            memcpy(front + at, encoded.data, encoded.size);
            copied_end += encoded.size;
        }
        uint8_t *row = memcpy(front + table_bytes(i), encoded.data, ENTRY_HEADER_BYTES);
        store_u32(row + ENTRY_HEADER_BYTES, (uint32_t)at);
        stripe->offsets[i] = offset + (uint32_t)at;
    }
    memset(front + copied_end, 0, front_bytes - copied_end);
    stripe->padding_bytes = (sector_bytes - (offset + end) % sector_bytes) % sector_bytes;
    if (stripe->padding_bytes > 0)
        stripe->parts[stripe->part_count++] = blocks_of_zeroes(stripe->padding_bytes);
    store_u32(front + 8, (uint32_t)stripe->count);
    store_u32(front + 12, (uint32_t)(end + stripe->padding_bytes));
    region_seal(front, table_bytes(stripe->count), salt + offset);
}

void stripe_clear(struct stripe *stripe)
{
    for (size_t i = 0; i < stripe->count; i++)
        entry_release(stripe->entries[i]);
    stripe->count = stripe->copied_bytes = stripe->in_place_bytes = stripe->padding_bytes = 0;
    if (stripe->memory.capacity > KEPT_MEMORY_BYTES)
        blocks_release(&stripe->memory);
}

/* ---- Reading ---- */

size_t stripe_table_bytes(const uint8_t *head)
{
    uint32_t count = load_u32(head + 8), size = load_u32(head + 12);
    bool plausible = count > 0 && count <= STRIPE_ENTRIES_MAX && size > 0 && size % IO_BLOCK == 0;
    return plausible ? table_bytes(count) : 0;
}

static bool row_is_valid(const struct stripe_table *table, size_t row)
{
    const uint8_t *bytes = table->rows + row * ROW_BYTES;
    struct entry_header header;
    return entry_read_header(bytes, &header) && !header.compacted &&
           (uint64_t)load_u32(bytes + ENTRY_HEADER_BYTES) + header.encoded_bytes <=
               table->stripe_bytes;
}

bool stripe_parse_table(struct slice bytes, uint64_t salt, uint32_t offset,
                        struct stripe_table *table)
{
    if (bytes.size < STRIPE_HEAD_BYTES || bytes.size != stripe_table_bytes(bytes.data) ||
        !region_is_sealed(bytes, salt + offset))
        return false;
    *table = (struct stripe_table){bytes.data + STRIPE_HEAD_BYTES, load_u32(bytes.data + 8), offset,
                                   load_u32(bytes.data + 12)};
    for (size_t row = 0; row < table->count; row++)
        if (!row_is_valid(table, row))
            return false;
    return table->stripe_bytes <= UINT32_MAX - offset;
}

uint32_t stripe_row(const struct stripe_table *table, size_t row, struct entry_header *header)
{
    const uint8_t *bytes = table->rows + row * ROW_BYTES;
    entry_read_header(bytes, header);
    return table->offset + load_u32(bytes + ENTRY_HEADER_BYTES);
}

/* ---- Rebuilding a damaged table ---- */

/* Returns the size of the intact entry that lies `at` bytes into the stripe, or 0. */
static size_t add_row(struct file_reader *reader, struct entry_location stripe, uint64_t at,
                      struct buffer *rows)
{
    struct entry_header header;
    struct slice bytes =
        file_reader_read(reader, stripe.file, stripe.offset + at, ENTRY_HEADER_BYTES, 0);
    if (bytes.size == 0 || !entry_read_header(bytes.data, &header) || header.compacted ||
        at + header.encoded_bytes > stripe.size)
        return 0;
    bytes = file_reader_read(reader, stripe.file, stripe.offset + at, header.encoded_bytes, 0);
    if (!entry_is_intact(bytes, &header))
        return 0;
    put_raw(rows, bytes.data, ENTRY_HEADER_BYTES);
    put_u32(rows, (uint32_t)at);
    return bytes.size;
}

static uint64_t row_index(const uint8_t *row)
{
    struct entry_header header;
    entry_read_header(row, &header);
    return header.index;
}

static int by_index(const void *a, const void *b)
{
    return (row_index(a) > row_index(b)) - (row_index(a) < row_index(b));
}

/* Where the first small entry lies tells how many rows the table had. Large entries follow on whole
 * blocks, and may be all that there is. */
bool stripe_rebuild_table(struct file_reader *reader, uint32_t segment, uint64_t offset,
                          uint64_t end, struct buffer *rows, struct stripe_table *table)
{
    struct entry_location stripe = {segment, (uint32_t)offset, (uint32_t)(end - offset)};
    size_t expected = 0, size = 0;
    rows->size = 0;
    do
        size = add_row(reader, stripe, table_bytes(++expected), rows);
    while (size == 0 && expected < STRIPE_ENTRIES_MAX && reader->error == 0);
    bool has_small = size > 0;
    uint64_t at = has_small ? table_bytes(expected) + size : IO_BLOCK;
    while (rows->size < expected * ROW_BYTES) {
        size = add_row(reader, stripe, at, rows);
        if (size == 0 && at % IO_BLOCK == 0)
            break;
        at = size > 0 ? at + size : blocks_ceiling(at);
    }
    size_t count = rows->size / ROW_BYTES;
    if (count == 0 || (has_small && count != expected))
        return false;
    qsort(rows->data, count, ROW_BYTES, by_index);
    *table = (struct stripe_table){rows->data, (uint32_t)count, stripe.offset,
                                   (uint32_t)blocks_ceiling(at)};
    return row_index(rows->data + rows->size - ROW_BYTES) - row_index(rows->data) == count - 1;
}
