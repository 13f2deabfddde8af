/* For a salvage that has no snapshot, and so no catalog: finds the entries before the log's start
 * by searching the other files for bytes that are an intact entry. */
#include "raft/store/recovery_scan.h"

#include <stdlib.h>

enum { SEARCH_SPAN = 1 << 20 };

struct loose_entry {
    uint64_t index, term;
    struct entry_location location;
};

static void search_file(struct recovery_scan *scan, struct data_file file, struct buffer *found)
{
    struct entry_header header;
    for (uint64_t at = 0; at + ENTRY_HEADER_BYTES <= lesser(file.size, UINT32_MAX);) {
        struct slice bytes =
            file_reader_read(&scan->reader, file.id, at, ENTRY_HEADER_BYTES, SEARCH_SPAN);
        if (bytes.size == 0) {
            at = blocks_floor(at) + IO_BLOCK;
        } else if (entry_read_header(bytes.data, &header) &&
                   entry_is_intact(file_reader_read(&scan->reader, file.id, at,
                                                    header.encoded_bytes, SEARCH_SPAN),
                                   &header)) {
            struct loose_entry entry = {
                header.index, header.term, {file.id, (uint32_t)at, header.encoded_bytes}};
            put_raw(found, &entry, sizeof entry);
            at += header.encoded_bytes;
        } else {
            at++;
        }
    }
}

/* Of one index the best comes first: the highest term, then the newest file, which has been
 * compacted most and so holds the fewest consumed messages. */
static int by_index_best_first(const void *a, const void *b)
{
    const struct loose_entry *left = a, *right = b;
    if (left->index != right->index)
        return left->index < right->index ? -1 : 1;
    if (left->term != right->term)
        return left->term > right->term ? -1 : 1;
    return (left->location.file < right->location.file) -
           (left->location.file > right->location.file);
}

void scan_loose_entries(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    struct buffer found = {0};
    for (size_t i = 0; i < scan->files.count; i++)
        if (scan->files.files[i].id != FILE_SNAPSHOT &&
            file_list_find(&store->log.segments, scan->files.files[i].id) == NULL)
            search_file(scan, scan->files.files[i], &found);
    struct loose_entry *entries = (void *)found.data;
    size_t count = found.size / sizeof *entries;
    if (count > 0)
        qsort(entries, count, sizeof *entries, by_index_best_first);
    for (size_t i = 0; i < count && entries[i].index < store->log.first; i++)
        if (i == 0 || entries[i].index != entries[i - 1].index)
            catalog_add(store->catalog, (struct catalog_row){.index = entries[i].index,
                                                             .location = entries[i].location,
                                                             .span = 1});
    buffer_release(&found);
}
