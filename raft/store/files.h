/* The names of the store's files, how each of them starts, and reading parts of them. */
#ifndef RAFT_STORE_FILES_H
#define RAFT_STORE_FILES_H

#include "raft/store/entry.h"

/* Segments are numbered from 1, and packs from FILE_FIRST_PACK. */
#define FILE_SNAPSHOT UINT32_C(0)
#define FILE_FIRST_PACK UINT32_C(0x80000001)

#define NAME_META "meta"
#define NAME_NEW_META "meta.new"
#define NAME_OWN_DRAFT "snapshot.new"
#define NAME_RECEIVED_DRAFT "snapshot.received"

struct file_name {
    char text[24];
};

struct file_name file_name(uint32_t id);
bool file_parse_name(const char *name, uint32_t *id);

/* Where an encoded entry lies. */
struct place {
    uint32_t file, offset, size;
};

static inline bool place_equal(struct place a, struct place b)
{
    return a.file == b.file && a.offset == b.offset && a.size == b.size;
}

struct data_file {
    uint32_t id;
    uint64_t size;
};

/* Zero is empty. */
struct file_list {
    struct data_file *files;
    size_t count, capacity;
    uint64_t bytes;
};

void file_list_add(struct file_list *list, struct data_file file);
void file_list_add_all(struct file_list *list, const struct file_list *more);
struct data_file file_list_pop(struct file_list *list);
void file_list_sort(struct file_list *list);
/* In a sorted list. */
const struct data_file *file_list_find(const struct file_list *list, uint32_t id);
void file_list_release(struct file_list *list);

enum verdict { VERDICT_SOUND, VERDICT_DAMAGED, VERDICT_NEWER, VERDICT_UNREADABLE };

/* Magic number, format version and their checksum: laid out alike in every version, so that rot is
 * never taken for a newer format. `kind` has three letters. */
enum { PREAMBLE_BYTES = 24, STORE_FORMAT_VERSION = 1 };

void preamble_store(uint8_t *at, const char *kind);
enum verdict preamble_check(struct slice bytes, const char *kind);

/* Reads past the page cache, and remembers the last stretch that it read. It starts as zero but for
 * `io`, and is closed by the job that used it. */
struct window {
    struct io *io;
    struct io_file *file;
    uint32_t id;
    struct blocks memory;
    uint64_t start, size;
    int error; /* Of the last read: 0 if the file was merely too short. */
};

/* Exactly `size` bytes, which last until the next call, or none. If it has to read, it reads at
 * least `span`. */
struct slice window_read(struct window *window, uint32_t id, uint64_t offset, size_t size,
                         size_t span);
/* For bytes that were missing or wrong: whether the file or the reading was at fault. */
enum verdict window_verdict(const struct window *window);
/* Whether the entry with this index lies there, undamaged. */
bool window_check_entry(struct window *window, uint64_t index, struct place place, size_t span);
/* That entry, or NULL. */
struct entry *window_entry(struct window *window, uint64_t index, struct place place, size_t span);
void window_close(struct window *window);

/* Accepts NULL in `*file`, and leaves NULL there. */
void file_close(struct io_file **file);
int file_write_synced(struct io_file *file, uint64_t offset, struct slice bytes);
bool error_is_full_disk(int error);

#endif
