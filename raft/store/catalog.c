#include "raft/store/catalog.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

struct catalog *catalog_new(void)
{
    return catalog_retain(must_alloc(sizeof(struct catalog)));
}

struct catalog *catalog_retain(struct catalog *catalog)
{
    catalog->references++;
    return catalog;
}

void catalog_release(struct catalog *catalog)
{
    if (catalog == NULL || --catalog->references > 0)
        return;
    free(catalog->rows);
    buffer_release(&catalog->bits);
    file_list_release(&catalog->files);
    free(catalog);
}

/* ---- Looking up ---- */

static struct slice bits_of(const struct catalog *catalog, const struct catalog_row *row)
{
    return (struct slice){catalog->bits.data + row->bits_at, (row->span + 7) / 8};
}

size_t catalog_seek(const struct catalog *catalog, uint64_t index)
{
    size_t low = 0, high = catalog->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (catalog->rows[middle].index < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct catalog_row *catalog_find(const struct catalog *catalog, uint64_t index)
{
    size_t at = catalog_seek(catalog, index);
    return at < catalog->count && catalog->rows[at].index == index ? &catalog->rows[at] : NULL;
}

bool catalog_is_live(const struct catalog *catalog, const struct catalog_row *row,
                     uint32_t position)
{
    return position < row->span && (bits_of(catalog, row).data[position / 8] >> position % 8 & 1);
}

uint32_t catalog_live_count(const struct catalog *catalog, const struct catalog_row *row)
{
    struct slice bits = bits_of(catalog, row);
    uint32_t count = 0;
    for (size_t i = 0; i < bits.size; i++)
        count += (uint32_t)__builtin_popcount(bits.data[i]);
    return count;
}

struct entry *catalog_compact(const struct catalog *catalog, const struct catalog_row *row,
                              const struct entry *entry)
{
    return entry_compact(entry, bits_of(catalog, row).data, row->span);
}

/* ---- Building ---- */

void catalog_add(struct catalog *catalog, struct catalog_row row)
{
    if (catalog->count == catalog->capacity) {
        catalog->capacity = 2 * catalog->capacity + 16;
        catalog->rows = must_realloc(catalog->rows, catalog->capacity * sizeof row);
    }
    size_t size = (row.span + 7) / 8;
    buffer_reserve(&catalog->bits, size);
    row.bits_at = (uint32_t)catalog->bits.size;
    memset(catalog->bits.data + row.bits_at, 0, size);
    catalog->bits.size += size;
    catalog->rows[catalog->count++] = row;
}

static void mark(struct catalog *catalog, const struct catalog_row *row, uint32_t position)
{
    if (position < row->span)
        catalog->bits.data[row->bits_at + position / 8] |= (uint8_t)(1u << position % 8);
}

void catalog_add_entry(struct catalog *catalog, const struct entry *entry,
                       struct entry_location location)
{
    catalog_add(catalog, (struct catalog_row){.index = entry->index,
                                              .location = location,
                                              .stored = (uint32_t)entry->count,
                                              .span = entry->positions[entry->count - 1] + 1u});
    for (size_t i = 0; i < entry->count; i++)
        mark(catalog, &catalog->rows[catalog->count - 1], entry->positions[i]);
}

void catalog_mark(struct catalog *catalog, struct slice references)
{
    const struct catalog_row *row = NULL;
    for (size_t at = 0; at + sizeof(uint64_t) <= references.size; at += sizeof(uint64_t)) {
        uint64_t ref = load_u64(references.data + at);
        if (row == NULL || row->index != record_index(ref))
            row = catalog_find(catalog, record_index(ref));
        if (row != NULL)
            mark(catalog, row, record_position(ref));
    }
}

void catalog_prune(struct catalog *catalog)
{
    size_t count = 0, bits_size = 0;
    for (size_t i = 0; i < catalog->count; i++) {
        struct catalog_row row = catalog->rows[i];
        struct slice bits = bits_of(catalog, &row);
        while (bits.size > 0 && bits.data[bits.size - 1] == 0)
            bits.size--;
        if (bits.size == 0)
            continue;
        memmove(catalog->bits.data + bits_size, bits.data, bits.size);
        row.span = (uint32_t)bits.size * 8;
        row.bits_at = (uint32_t)bits_size;
        bits_size += bits.size;
        catalog->rows[count++] = row;
    }
    catalog->count = count;
    catalog->capacity = count + 1;
    catalog->rows = must_realloc(catalog->rows, catalog->capacity * sizeof *catalog->rows);
    catalog->bits.size = bits_size;
}

/* ---- In a snapshot ---- */

static uint64_t index_before(const struct catalog *catalog, size_t row)
{
    return row > 0 ? catalog->rows[row - 1].index : 0;
}

size_t catalog_put_rows(const struct catalog *catalog, size_t from, size_t size, struct buffer *out)
{
    for (; from < catalog->count && out->size < size; from++) {
        const struct catalog_row *row = &catalog->rows[from];
        put_varint(out, row->index - index_before(catalog, from));
        put_u32(out, row->location.file);
        put_u32(out, row->location.offset);
        put_varint(out, row->location.size);
        put_varint(out, row->stored);
        put_bytes(out, bits_of(catalog, row));
    }
    return from;
}

static bool parse_row(struct catalog *catalog, struct reader *in)
{
    uint64_t previous = index_before(catalog, catalog->count), index = previous + get_varint(in);
    uint32_t file = get_u32(in), offset = get_u32(in);
    uint64_t size = get_varint(in), stored = get_varint(in);
    struct slice bits = get_bytes(in);
    if (index <= previous || file == FILE_SNAPSHOT || size < ENTRY_HEADER_BYTES ||
        size > ENTRY_BYTES_MAX || stored > RECORDS_PER_ENTRY_MAX || bits.size == 0 ||
        bits.size > RECORDS_PER_ENTRY_MAX / 8)
        return false;
    catalog_add(catalog, (struct catalog_row){.index = index,
                                              .location = {file, offset, (uint32_t)size},
                                              .stored = (uint32_t)stored,
                                              .span = (uint32_t)bits.size * 8});
    memcpy(catalog->bits.data + catalog->bits.size - bits.size, bits.data, bits.size);
    return true;
}

bool catalog_parse_rows(struct catalog *catalog, struct slice bytes)
{
    struct reader in = reader_of(bytes);
    while (in.left > 0)
        if (!parse_row(catalog, &in))
            return false;
    return reader_done(&in);
}

void catalog_put_files(const struct catalog *catalog, struct buffer *out)
{
    for (size_t i = 0; i < catalog->files.count; i++) {
        put_u32(out, catalog->files.files[i].id);
        put_varint(out, catalog->files.files[i].size);
    }
}

bool catalog_parse_files(struct catalog *catalog, struct slice bytes)
{
    struct reader in = reader_of(bytes);
    while (in.left > 0) {
        uint32_t id = get_u32(&in);
        file_list_add(&catalog->files, (struct data_file){id, get_varint(&in)});
    }
    file_list_sort(&catalog->files);
    return reader_done(&in);
}
