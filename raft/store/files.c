#include "raft/store/files.h"

#include "wire/base/alloc.h"
#include "wire/version.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Names ---- */

struct file_name file_name(uint32_t id)
{
    struct file_name name = {"snapshot"};
    if (id >= FILE_FIRST_PACK)
        snprintf(name.text, sizeof name.text, "pack-%010" PRIu32, id - FILE_FIRST_PACK + 1);
    else if (id != FILE_SNAPSHOT)
        snprintf(name.text, sizeof name.text, "log-%010" PRIu32, id);
    return name;
}

bool file_parse_name(const char *name, uint32_t *id)
{
    const char *dash = strchr(name, '-');
    *id = dash ? (uint32_t)strtoul(dash + 1, NULL, 10) : FILE_SNAPSHOT;
    if (name[0] == 'p')
        *id += FILE_FIRST_PACK - 1;
    return strcmp(name, file_name(*id).text) == 0;
}

/* ---- Lists ---- */

void file_list_add(struct file_list *list, struct data_file file)
{
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 8;
        list->files = must_realloc(list->files, list->capacity * sizeof *list->files);
    }
    list->files[list->count++] = file;
    list->bytes += file.size;
}

void file_list_add_all(struct file_list *list, const struct file_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        file_list_add(list, more->files[i]);
}

struct data_file file_list_pop(struct file_list *list)
{
    struct data_file file = list->files[--list->count];
    list->bytes -= file.size;
    return file;
}

static int by_id(const void *a, const void *b)
{
    const struct data_file *left = a, *right = b;
    return (left->id > right->id) - (left->id < right->id);
}

void file_list_sort(struct file_list *list)
{
    if (list->count > 0)
        qsort(list->files, list->count, sizeof *list->files, by_id);
}

const struct data_file *file_list_find(const struct file_list *list, uint32_t id)
{
    struct data_file key = {.id = id};
    return list->count > 0 ? bsearch(&key, list->files, list->count, sizeof key, by_id) : NULL;
}

void file_list_release(struct file_list *list)
{
    free(list->files);
    *list = (struct file_list){0};
}

/* ---- The preamble ---- */

enum { MAGIC_BYTES = 8, VERSION_AT = MAGIC_BYTES + SEAL_BYTES };

static void store_magic(uint8_t *at, const char *kind)
{
    static const uint8_t product[] = {'R', 'a', 'f', 't', 'Q'};
    memcpy(at, product, sizeof product);
    memcpy(at + sizeof product, kind, MAGIC_BYTES - sizeof product);
}

uint32_t preamble_version(const uint8_t *at)
{
    return (uint32_t)lesser(load_u64(at + VERSION_AT), UINT32_MAX);
}

void preamble_store(uint8_t *at, const char *kind, uint32_t version)
{
    store_magic(at, kind);
    store_u64(at + VERSION_AT, version);
    region_seal(at + MAGIC_BYTES, PREAMBLE_BYTES - MAGIC_BYTES, 0);
}

enum integrity preamble_check(struct slice bytes, const char *kind)
{
    uint8_t magic[MAGIC_BYTES];
    store_magic(magic, kind);
    if (bytes.size < PREAMBLE_BYTES || memcmp(bytes.data, magic, MAGIC_BYTES) != 0 ||
        !region_is_sealed((struct slice){bytes.data + MAGIC_BYTES, PREAMBLE_BYTES - MAGIC_BYTES},
                          0))
        return INTEGRITY_DAMAGED;
    return preamble_version(bytes.data) > VERSION_NEWEST ? INTEGRITY_NEWER : INTEGRITY_OK;
}

/* ---- Reading ---- */

static bool file_reader_holds(const struct file_reader *reader, uint32_t id, uint64_t offset,
                              size_t size)
{
    return reader->file != NULL && reader->id == id && offset >= reader->start &&
           offset + size <= reader->start + reader->size;
}

static int file_reader_fill(struct file_reader *reader, uint32_t id, uint64_t offset, size_t size)
{
    reader->size = 0;
    if (reader->file == NULL || reader->id != id) {
        file_close(&reader->file);
        reader->id = id;
        int error = io_open(reader->io, file_name(id).text, IO_DIRECT, &reader->file);
        if (error != 0)
            return error;
    }
    reader->start = blocks_floor(offset);
    size_t wanted = blocks_ceiling(offset + size) - reader->start;
    blocks_reserve(&reader->memory, wanted, 0);
    int64_t got = io_read(reader->file, reader->start, reader->memory.data, wanted);
    if (got < 0)
        return (int)got;
    reader->size = (uint64_t)got;
    return 0;
}

struct slice file_reader_read(struct file_reader *reader, uint32_t id, uint64_t offset, size_t size,
                              size_t span)
{
    reader->error = 0;
    /* The second try leaves out the blocks that were not asked for: the bad one may be there. */
    if (!file_reader_holds(reader, id, offset, size) &&
        file_reader_fill(reader, id, offset, greater(size, span)) != 0)
        reader->error = file_reader_fill(reader, id, offset, size);
    if (!file_reader_holds(reader, id, offset, size))
        return (struct slice){0};
    return (struct slice){reader->memory.data + (offset - reader->start), size};
}

enum integrity file_reader_integrity(const struct file_reader *reader)
{
    return reader->error == 0 || error_is_damage(reader->error) ? INTEGRITY_DAMAGED
                                                                : INTEGRITY_UNREADABLE;
}

bool file_reader_check_entry(struct file_reader *reader, uint64_t index,
                             struct entry_location location, size_t span)
{
    struct entry_header header;
    return entry_is_intact(
               file_reader_read(reader, location.file, location.offset, location.size, span),
               &header) &&
           header.index == index;
}

struct entry *file_reader_entry(struct file_reader *reader, uint64_t index,
                                struct entry_location location, size_t span)
{
    struct slice bytes =
        file_reader_read(reader, location.file, location.offset, location.size, span);
    struct entry *entry;
    if (bytes.size > 0 && bytes.data == reader->memory.data &&
        reader->memory.capacity == blocks_ceiling(bytes.size)) {
        entry = entry_decode_blocks(&reader->memory, bytes.size);
        reader->size = 0;
    } else {
        entry = entry_decode_stored(bytes);
    }
    if (entry == NULL || entry->index == index)
        return entry;
    entry_release(entry);
    return NULL;
}

void file_reader_close(struct file_reader *reader)
{
    file_close(&reader->file);
    blocks_release(&reader->memory);
}

/* ---- Writing ---- */

void file_close(struct io_file **file)
{
    if (*file != NULL)
        io_file_close(*file);
    *file = NULL;
}

int file_write_synced(struct io_file *file, uint64_t offset, struct slice bytes)
{
    int error = io_write(file, offset, &bytes, 1);
    return error != 0 ? error : io_sync(file);
}

bool error_is_damage(int error)
{
    return error == -EIO || error == -EBADMSG || error == -EUCLEAN || error == -ENOENT;
}

bool error_is_full_disk(int error)
{
    return error == -ENOSPC || error == -EDQUOT;
}
