/* The names of the store's files, how each of them starts, and reading parts of them. */
#ifndef RAFT_STORE_FILES_H
#define RAFT_STORE_FILES_H

#include "raft/store/entry.h"

/* Segments are numbered from 1, and packs from FILE_FIRST_PACK. */
#define FILE_SNAPSHOT UINT32_C(0)
#define FILE_FIRST_PACK UINT32_C(0x80000001)

#define NAME_META "meta"
#define NAME_NEW_META "meta.new"
#define NAME_NEW_SNAPSHOT "snapshot.new"
#define NAME_RECEIVED_SNAPSHOT "snapshot.received"

struct file_name {
    char text[24];
};

struct file_name file_name(uint32_t id);
bool file_parse_name(const char *name, uint32_t *id);

/* Where an encoded entry lies. */
struct entry_location {
    uint32_t file, offset, size;
};

static inline bool location_equal(struct entry_location a, struct entry_location b)
{
    return a.file == b.file && a.offset == b.offset && a.size == b.size;
}

struct data_file {
    uint32_t id;
    uint64_t size;
};

/* A growing list of files. All zero is an empty one. */
struct file_list {
    struct data_file *files;
    size_t count, capacity;
    uint64_t bytes;
};

void file_list_add(struct file_list *list, struct data_file file);
void file_list_add_all(struct file_list *list, const struct file_list *more);
struct data_file file_list_pop(struct file_list *list);
void file_list_sort(struct file_list *list);
/* Finds a file in a sorted list; NULL if it is not there. */
const struct data_file *file_list_find(const struct file_list *list, uint32_t id);
void file_list_release(struct file_list *list);

enum integrity { INTEGRITY_OK, INTEGRITY_DAMAGED, INTEGRITY_NEWER, INTEGRITY_UNREADABLE };

/* Magic number, format version and their checksum: laid out alike in every version, so that
 * corruption is never taken for a newer format. `kind` has three letters. */
enum { PREAMBLE_BYTES = 24, STORE_FORMAT_VERSION = 1 };

void preamble_store(uint8_t *at, const char *kind, uint32_t version);
uint32_t preamble_version(const uint8_t *at);
enum integrity preamble_check(struct slice bytes, const char *kind);

/* Reads past the page cache, and remembers the last stretch that it read. Set only `io` to begin.
 * The job that used the reader closes it. */
struct file_reader {
    struct io *io;
    struct io_file *file;
    uint32_t id;
    struct blocks memory;
    uint64_t start, size;
    int error; /* Of the last read: 0 if the file was merely too short. */
};

/* Returns exactly `size` bytes, valid until the next call, or none. A read from disk takes at least
 * `span` bytes, so that following calls need none. */
struct slice file_reader_read(struct file_reader *reader, uint32_t id, uint64_t offset, size_t size,
                              size_t span);
/* After missing or wrong bytes, tells a damaged file from a failure to read it. */
enum integrity file_reader_integrity(const struct file_reader *reader);
/* Whether the entry with this index lies there, undamaged. */
bool file_reader_check_entry(struct file_reader *reader, uint64_t index,
                             struct entry_location location, size_t span);
/* Reads the entry with this index; NULL if it is damaged. */
struct entry *file_reader_entry(struct file_reader *reader, uint64_t index,
                                struct entry_location location, size_t span);
void file_reader_close(struct file_reader *reader);

/* Closes `*file` unless it is NULL, and sets it to NULL. */
void file_close(struct io_file **file);
int file_write_synced(struct io_file *file, uint64_t offset, struct slice bytes);
bool error_is_full_disk(int error);
/* Whether a read failed because the bytes are gone. Btrfs and ZFS report a bad checksum so. */
bool error_is_damage(int error);

#endif
