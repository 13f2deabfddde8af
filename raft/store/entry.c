#include "raft/store/entry.h"

#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <lz4.h>
#include <stdlib.h>

enum {
    ENTRY_VERSION = 1,
    FLAG_COMPRESSED = 1,
    FLAG_COMPACTED = 2,
    LENGTH_BYTES_MAX = 4, /* Of a record's varint length. */
    PLAIN_BYTES_MAX = ENTRY_BYTES_MAX - ENTRY_HEADER_BYTES,
    POSITIONS_BYTES = 4 * RECORDS_PER_ENTRY_MAX, /* Kept free for what compacting adds. */
    /* From this size on, padding an entry to whole blocks costs less than copying it to write it.
     */
    IN_PLACE_BYTES = 32 << 10,
    COMPRESS_FROM_BYTES = 1 << 10,
    SAMPLE_BYTES = 4 << 10,
    PAYING_PERCENT = 70,
};

struct entry *entry_retain(struct entry *entry)
{
    entry->references++;
    return entry;
}

void entry_release(struct entry *entry)
{
    if (entry == NULL || --entry->references > 0)
        return;
    free(entry->memory);
    free(entry->expanded);
    free(entry);
}

/* ---- The header ---- */

static void seal_header(uint8_t *bytes, const struct entry_header *header)
{
    bytes[8] = ENTRY_VERSION;
    bytes[9] = (uint8_t)header->type;
    bytes[10] = (uint8_t)((header->compressed ? FLAG_COMPRESSED : 0) |
                          (header->compacted ? FLAG_COMPACTED : 0));
    bytes[11] = 0;
    store_u32(bytes + 12, header->encoded_bytes);
    store_u64(bytes + 16, header->index);
    store_u64(bytes + 24, header->term);
    store_u64(bytes + 32, header->time_ms);
    store_u32(bytes + 40, header->count);
    store_u32(bytes + 44, header->plain_bytes);
    region_seal(bytes, header->encoded_bytes, 0);
}

static bool sizes_agree(const struct entry_header *header)
{
    if (header->encoded_bytes < ENTRY_HEADER_BYTES || header->plain_bytes > PLAIN_BYTES_MAX ||
        header->count > RECORDS_PER_ENTRY_MAX || header->count > header->plain_bytes)
        return false;
    uint64_t stored_bytes = header->encoded_bytes - ENTRY_HEADER_BYTES;
    if (!header->compressed)
        return stored_bytes == header->plain_bytes;
    /* LZ4 cannot expand a byte to more than 255. */
    return stored_bytes < header->plain_bytes && header->plain_bytes <= stored_bytes * 255;
}

bool entry_read_header(const uint8_t *bytes, struct entry_header *header)
{
    *header = (struct entry_header){
        .type = (enum entry_type)bytes[9],
        .compressed = bytes[10] & FLAG_COMPRESSED,
        .compacted = bytes[10] & FLAG_COMPACTED,
        .encoded_bytes = load_u32(bytes + 12),
        .index = load_u64(bytes + 16),
        .term = load_u64(bytes + 24),
        .time_ms = load_u64(bytes + 32),
        .count = load_u32(bytes + 40),
        .plain_bytes = load_u32(bytes + 44),
    };
    bool typed = header->type == ENTRY_COMMAND ||
                 (header->type == ENTRY_BARRIER && header->count == 0) ||
                 (header->type == ENTRY_CHANGE && header->count == 1);
    return bytes[8] == ENTRY_VERSION && bytes[10] <= (FLAG_COMPRESSED | FLAG_COMPACTED) &&
           bytes[11] == 0 && typed && sizes_agree(header);
}

bool entry_is_intact(struct slice encoded, struct entry_header *header)
{
    return encoded.size >= ENTRY_HEADER_BYTES && entry_read_header(encoded.data, header) &&
           header->encoded_bytes == encoded.size && region_is_sealed(encoded, 0);
}

/* ---- Memory ---- */

/* The entry, its list of records and their positions share an allocation. */
static struct entry *entry_new(const struct entry_header *header)
{
    size_t each = sizeof(struct slice) + (header->compacted ? sizeof(uint16_t) : 0);
    size_t size = sizeof(struct entry) + header->count * each;
    struct entry *entry = must_realloc(NULL, size);
    *entry = (struct entry){
        .index = header->index,
        .term = header->term,
        .time_ms = header->time_ms,
        .type = header->type,
        .count = header->count,
        .references = 1,
        .memory_bytes = size,
    };
    return entry;
}

static bool list_records(struct entry *entry, bool compacted, struct slice plain)
{
    struct slice *records = (struct slice *)(entry + 1);
    uint16_t *positions = (uint16_t *)(records + entry->count);
    struct reader in = reader_of(plain);
    for (size_t i = 0; i < entry->count; i++) {
        if (compacted) {
            uint64_t position = get_varint(&in);
            if (position >= RECORDS_PER_ENTRY_MAX || (i > 0 && position <= positions[i - 1]))
                return false;
            positions[i] = (uint16_t)position;
        }
        records[i] = get_bytes(&in);
    }
    entry->records = records;
    entry->positions = compacted ? positions : NULL;
    return reader_done(&in);
}

static uint8_t *adopt_blocks(struct entry *entry, struct blocks *blocks, size_t size)
{
    uint8_t *bytes = blocks->data;
    memset(bytes + size, 0, blocks_ceiling(size) - size);
    entry->memory = blocks->allocation;
    entry->memory_bytes += blocks->capacity;
    entry->encoded = (struct slice){bytes, size};
    entry->whole_blocks = true;
    *blocks = (struct blocks){0};
    return bytes;
}

static uint8_t *copy_encoded(struct entry *entry, const uint8_t *from, size_t size)
{
    if (size >= IN_PLACE_BYTES) {
        struct blocks blocks = {0};
        blocks_reserve(&blocks, size, 0);
        return memcpy(adopt_blocks(entry, &blocks, size), from, size);
    }
    entry->memory = must_realloc(NULL, size);
    entry->memory_bytes += size;
    entry->encoded = (struct slice){entry->memory, size};
    return memcpy(entry->memory, from, size);
}

/* ---- Building ---- */

bool entry_fits(const struct entry_builder *builder, size_t count, size_t bytes)
{
    return count <= RECORDS_PER_ENTRY_MAX - builder->count && bytes <= PLAIN_BYTES_MAX &&
           builder->size + bytes + count * LENGTH_BYTES_MAX <= PLAIN_BYTES_MAX - POSITIONS_BYTES;
}

/* Entries under load resemble one another, so their recent size usually spares all growing. */
static uint8_t *make_room(struct entry_builder *builder, size_t more)
{
    size_t used = ENTRY_HEADER_BYTES + builder->size;
    if (used + more > builder->memory.capacity) {
        size_t guess = greater(2 * used, builder->usual_size + builder->usual_size / 8);
        size_t needed = used + more + REPLICA_SEAL_BYTES;
        blocks_reserve(&builder->memory, greater(needed, guess), builder->size ? used : 0);
    }
    return builder->memory.data + used;
}

static void put_record(struct entry_builder *builder, struct slice head, struct slice tail)
{
    size_t size = head.size + tail.size;
    uint8_t *at = make_room(builder, LENGTH_BYTES_MAX + size);
    size_t length_bytes = store_varint(at, size);
    if (head.size > 0)
        memcpy(at + length_bytes, head.data, head.size);
    if (tail.size > 0)
        memcpy(at + length_bytes + head.size, tail.data, tail.size);
    builder->size += length_bytes + size;
    builder->count++;
}

void entry_add(struct entry_builder *builder, struct slice head, struct slice tail)
{
    INVARIANT(entry_fits(builder, 1, head.size + tail.size));
    put_record(builder, head, tail);
}

static size_t compress_if_paying(struct slice plain, uint8_t *out)
{
    return (size_t)LZ4_compress_default((const char *)plain.data, (char *)out, (int)plain.size,
                                        (int)(plain.size * PAYING_PERCENT / 100));
}

static bool looks_compressible(struct slice plain)
{
    if (plain.size <= SAMPLE_BYTES)
        return plain.size >= COMPRESS_FROM_BYTES;
    uint8_t out[SAMPLE_BYTES];
    struct slice sample = {plain.data + (plain.size - SAMPLE_BYTES) / 2, SAMPLE_BYTES};
    return compress_if_paying(sample, out) > 0;
}

/* Returns the encoded bytes, still without their header, or NULL if compressing does not pay. */
static uint8_t *encode_compressed(struct entry *entry, struct slice plain)
{
    if (!looks_compressible(plain))
        return NULL;
    uint8_t *scratch = must_realloc(NULL, ENTRY_HEADER_BYTES + plain.size);
    size_t size = compress_if_paying(plain, scratch + ENTRY_HEADER_BYTES);
    uint8_t *bytes = size > 0 ? copy_encoded(entry, scratch, ENTRY_HEADER_BYTES + size) : NULL;
    free(scratch);
    return bytes;
}

/* Moves the records to memory of the entry's own, for an entry whose encoded form lacks them. */
static const uint8_t *keep_expanded(struct entry *entry, struct slice plain)
{
    entry->expanded = must_realloc(NULL, plain.size);
    entry->memory_bytes += plain.size;
    return memcpy(entry->expanded, plain.data, plain.size);
}

static struct entry *seal(struct entry_builder *builder, struct entry_header header)
{
    header.count = (uint32_t)builder->count;
    header.plain_bytes = (uint32_t)builder->size;
    struct entry *entry = entry_new(&header);
    struct slice plain = {make_room(builder, 0) - builder->size, builder->size};
    size_t size = ENTRY_HEADER_BYTES + plain.size;

    /* A write to the log fills a whole block anyway, whereas compacted entries are packed. */
    uint8_t *bytes = size > IO_BLOCK || header.compacted ? encode_compressed(entry, plain) : NULL;
    header.compressed = bytes != NULL;
    if (header.compressed) {
        plain.data = keep_expanded(entry, plain);
    } else {
        bool in_place = size >= IN_PLACE_BYTES && size >= builder->memory.capacity / 4;
        bytes = in_place ? adopt_blocks(entry, &builder->memory, size)
                         : copy_encoded(entry, builder->memory.data, size);
        plain.data = bytes + ENTRY_HEADER_BYTES;
    }
    header.encoded_bytes = (uint32_t)entry->encoded.size;
    seal_header(bytes, &header);
    INVARIANT(list_records(entry, header.compacted, plain));

    builder->usual_size = greater(size, builder->usual_size - builder->usual_size / 4);
    if (builder->memory.capacity > 64 * greater(size, IN_PLACE_BYTES)) {
        blocks_release(&builder->memory);
        builder->usual_size = size;
    }
    builder->count = builder->size = 0;
    return entry;
}

static struct entry *seal_once(struct entry_builder *builder, struct entry_header header)
{
    struct entry *entry = seal(builder, header);
    entry_builder_release(builder);
    return entry;
}

static struct entry_header header_of(enum entry_type type, uint64_t index, uint64_t term,
                                     uint64_t time_ms)
{
    return (struct entry_header){.type = type, .index = index, .term = term, .time_ms = time_ms};
}

struct entry *entry_seal(struct entry_builder *builder, uint64_t index, uint64_t term,
                         uint64_t time_ms)
{
    return seal(builder, header_of(ENTRY_COMMAND, index, term, time_ms));
}

void entry_builder_release(struct entry_builder *builder)
{
    blocks_release(&builder->memory);
    *builder = (struct entry_builder){0};
}

struct entry *entry_barrier(uint64_t index, uint64_t term, uint64_t time_ms)
{
    struct entry_builder builder = {0};
    return seal_once(&builder, header_of(ENTRY_BARRIER, index, term, time_ms));
}

struct entry *entry_change(uint64_t index, uint64_t term, uint64_t time_ms,
                           struct slice configuration)
{
    struct entry_builder builder = {0};
    entry_add(&builder, configuration, (struct slice){0});
    return seal_once(&builder, header_of(ENTRY_CHANGE, index, term, time_ms));
}

struct entry *entry_compact(const struct entry *entry, const uint8_t *bits, uint32_t span)
{
    struct entry_builder builder = {0};
    for (size_t i = 0; i < entry->count; i++) {
        uint64_t position = entry->positions ? entry->positions[i] : i;
        if (position >= span || !(bits[position / 8] >> position % 8 & 1))
            continue;
        uint8_t *at = make_room(&builder, VARINT_MAX);
        builder.size += store_varint(at, position);
        put_record(&builder, entry->records[i], (struct slice){0});
    }
    struct entry_header header =
        header_of(ENTRY_COMMAND, entry->index, entry->term, entry->time_ms);
    header.compacted = true;
    return seal_once(&builder, header);
}

struct entry *entry_placeholder(uint64_t index, const uint8_t *bits, uint32_t span)
{
    struct slice *empty = must_alloc(span * sizeof *empty);
    struct entry *entry =
        entry_compact(&(struct entry){.index = index, .records = empty, .count = span}, bits, span);
    free(empty);
    return entry;
}

/* ---- Decoding ---- */

static bool expand(struct entry *entry, struct slice *content, size_t plain_bytes)
{
    entry->expanded = must_realloc(NULL, plain_bytes);
    entry->memory_bytes += plain_bytes;
    int size = LZ4_decompress_safe((const char *)content->data, entry->expanded, (int)content->size,
                                   (int)plain_bytes);
    *content = (struct slice){entry->expanded, plain_bytes};
    return size == (int)plain_bytes;
}

/* Releases the entry and returns NULL if its encoded form is malformed. */
static struct entry *unpack(struct entry *entry, const struct entry_header *header)
{
    struct slice content = {entry->encoded.data + ENTRY_HEADER_BYTES,
                            entry->encoded.size - ENTRY_HEADER_BYTES};
    if ((!header->compressed || expand(entry, &content, header->plain_bytes)) &&
        list_records(entry, header->compacted, content))
        return entry;
    entry_release(entry);
    return NULL;
}

struct entry *entry_decode_stored(struct slice encoded)
{
    struct entry_header header;
    if (!entry_is_intact(encoded, &header))
        return NULL;
    struct entry *entry = entry_new(&header);
    copy_encoded(entry, encoded.data, encoded.size);
    return unpack(entry, &header);
}

struct entry *entry_decode_blocks(struct blocks *blocks, size_t size)
{
    struct slice encoded = {blocks->data, size};
    struct entry_header header;
    if (size < IN_PLACE_BYTES)
        return entry_decode_stored(encoded);
    if (!entry_is_intact(encoded, &header))
        return NULL;
    struct entry *entry = entry_new(&header);
    adopt_blocks(entry, blocks, size);
    return unpack(entry, &header);
}

struct entry *entry_decode(struct slice encoded)
{
    struct entry *entry = entry_decode_stored(encoded);
    if (entry == NULL || entry->positions == NULL)
        return entry;
    entry_release(entry);
    return NULL;
}

bool entry_find(const struct entry *entry, uint32_t position, struct slice *record)
{
    size_t at = position;
    if (entry->positions != NULL) {
        at = 0;
        for (size_t end = entry->count; at < end;) {
            size_t middle = at + (end - at) / 2;
            if (entry->positions[middle] < position)
                at = middle + 1;
            else
                end = middle;
        }
    }
    if (at >= entry->count || (entry->positions != NULL && entry->positions[at] != position))
        return false;
    *record = entry->records[at];
    return true;
}
