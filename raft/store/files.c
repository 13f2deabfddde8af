#include "raft/store/files.h"

#include "wire/base/alloc.h"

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

void preamble_store(uint8_t *at, const char *kind)
{
    store_magic(at, kind);
    store_u64(at + VERSION_AT, STORE_FORMAT_VERSION);
    region_seal(at + MAGIC_BYTES, PREAMBLE_BYTES - MAGIC_BYTES, 0);
}

enum verdict preamble_check(struct slice bytes, const char *kind)
{
    uint8_t magic[MAGIC_BYTES];
    store_magic(magic, kind);
    if (bytes.size < PREAMBLE_BYTES || memcmp(bytes.data, magic, MAGIC_BYTES) != 0 ||
        !region_is_sealed((struct slice){bytes.data + MAGIC_BYTES, PREAMBLE_BYTES - MAGIC_BYTES},
                          0))
        return VERDICT_DAMAGED;
    return load_u64(bytes.data + VERSION_AT) > STORE_FORMAT_VERSION ? VERDICT_NEWER : VERDICT_SOUND;
}

/* ---- Reading ---- */

static bool window_holds(const struct window *window, uint32_t id, uint64_t offset, size_t size)
{
    return window->file != NULL && window->id == id && offset >= window->start &&
           offset + size <= window->start + window->size;
}

static int window_fill(struct window *window, uint32_t id, uint64_t offset, size_t size)
{
    window->size = 0;
    if (window->file == NULL || window->id != id) {
        file_close(&window->file);
        window->id = id;
        int error = io_open(window->io, file_name(id).text, IO_DIRECT, &window->file);
        if (error != 0)
            return error;
    }
    window->start = blocks_floor(offset);
    size_t wanted = blocks_ceiling(offset + size) - window->start;
    blocks_reserve(&window->memory, wanted, 0);
    int64_t got = io_read(window->file, window->start, window->memory.data, wanted);
    if (got < 0)
        return (int)got;
    window->size = (uint64_t)got;
    return 0;
}

struct slice window_read(struct window *window, uint32_t id, uint64_t offset, size_t size,
                         size_t span)
{
    window->error = 0;
    /* The second try leaves out the blocks that were not asked for: the bad one may be there. */
    if (!window_holds(window, id, offset, size) &&
        window_fill(window, id, offset, greater(size, span)) != 0)
        window->error = window_fill(window, id, offset, size);
    if (!window_holds(window, id, offset, size))
        return (struct slice){0};
    return (struct slice){window->memory.data + (offset - window->start), size};
}

enum verdict window_verdict(const struct window *window)
{
    return window->error == 0 || window->error == -ENOENT ? VERDICT_DAMAGED : VERDICT_UNREADABLE;
}

bool window_check_entry(struct window *window, uint64_t index, struct place place, size_t span)
{
    struct entry_header header;
    return entry_is_sound(window_read(window, place.file, place.offset, place.size, span),
                          &header) &&
           header.index == index;
}

struct entry *window_entry(struct window *window, uint64_t index, struct place place, size_t span)
{
    struct slice bytes = window_read(window, place.file, place.offset, place.size, span);
    struct entry *entry;
    if (bytes.size > 0 && bytes.data == window->memory.data &&
        window->memory.capacity == blocks_ceiling(bytes.size)) {
        entry = entry_decode_blocks(&window->memory, bytes.size);
        window->size = 0;
    } else {
        entry = entry_decode_stored(bytes);
    }
    if (entry == NULL || entry->index == index)
        return entry;
    entry_release(entry);
    return NULL;
}

void window_close(struct window *window)
{
    file_close(&window->file);
    blocks_release(&window->memory);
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

bool error_is_full_disk(int error)
{
    return error == -ENOSPC || error == -EDQUOT;
}
