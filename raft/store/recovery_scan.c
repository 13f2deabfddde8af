/* Reading the log at the start, and telling a torn last write from damage. */
#include "raft/store/recovery_scan.h"

enum { TABLE_SPAN = 64 << 10, SCAN_SPAN = 512 << 10 };

bool scan_reject(struct recovery_scan *scan, enum integrity integrity, const char *name,
                 const char *fault)
{
    scan->integrity = integrity;
    if (integrity == INTEGRITY_NEWER)
        return problem_set(
            &scan->finding,
            "%s in the data directory is of a newer format; run the newer qnode that "
            "wrote it. Nothing was changed",
            name);
    if (integrity == INTEGRITY_DAMAGED)
        return problem_set(&scan->finding, "%s %s", name, fault);
    return problem_set(&scan->finding,
                       "cannot read %s in the data directory: %s; check the disk and permissions",
                       name, strerror(-scan->reader.error));
}

static bool reject_segment(struct recovery_scan *scan, uint32_t id, const char *fault)
{
    return scan_reject(scan, file_reader_integrity(&scan->reader), file_name(id).text, fault);
}

static bool read_failed(const struct recovery_scan *scan)
{
    return scan->reader.error != 0;
}

static bool read_header(struct recovery_scan *scan, uint32_t id, struct segment_header *header)
{
    if (file_list_find(&scan->files, id) == NULL)
        return scan_reject(scan, INTEGRITY_DAMAGED, file_name(id).text, "is missing");
    enum integrity integrity =
        segment_parse_header(file_reader_read(&scan->reader, id, 0, IO_BLOCK, 0), header);
    if (integrity == INTEGRITY_NEWER)
        return scan_reject(scan, integrity, file_name(id).text, NULL);
    return (integrity == INTEGRITY_OK && header->id == id) ||
           reject_segment(scan, id, "has a bad header");
}

static bool read_table(struct recovery_scan *scan, const struct segment_header *segment,
                       uint64_t offset, size_t span, struct stripe_table *table)
{
    struct file_reader *reader = &scan->reader;
    struct slice head = file_reader_read(reader, segment->id, offset, STRIPE_HEAD_BYTES, span);
    size_t size = head.size > 0 ? stripe_table_bytes(head.data) : 0;
    return size > 0 && offset <= UINT32_MAX &&
           stripe_parse_table(file_reader_read(reader, segment->id, offset, size, span),
                              segment->salt, (uint32_t)offset, table);
}

/* ---- The end of the newest segment ---- */

/* A stripe that holds an entry of the snapshot had been synced. */
static bool is_torn(struct recovery_scan *scan, const struct segment_header *segment,
                    uint64_t offset)
{
    struct stripe_table table;
    struct entry_header headers[STRIPE_ENTRIES_MAX];
    struct entry_location locations[STRIPE_ENTRIES_MAX];
    if (!read_table(scan, segment, offset, TABLE_SPAN, &table))
        return false;
    for (size_t i = 0; i < table.count; i++) {
        uint32_t at = stripe_row(&table, i, &headers[i]);
        locations[i] = (struct entry_location){segment->id, at, headers[i].encoded_bytes};
        if (headers[i].index <= store_snapshot(scan->store)->index)
            return false;
    }
    for (size_t i = 0; i < table.count; i++) {
        struct slice bytes = file_reader_read(&scan->reader, segment->id, locations[i].offset,
                                              locations[i].size, SCAN_SPAN);
        struct entry_header found;
        if (!entry_is_intact(bytes, &found) || found.index != headers[i].index ||
            found.term != headers[i].term)
            return true;
    }
    return false;
}

/* Each write waits for the sync of the one before, so a later stripe proves that a bad one had been
 * whole. So does being the first: it is synced before the metadata names its segment. */
static bool find_end(struct recovery_scan *scan, struct log_tail *tail)
{
    const struct segment_header *segment = &tail->header;
    struct stripe_table table;
    uint64_t last = 0;
    for (tail->end = IO_BLOCK; read_table(scan, segment, tail->end, TABLE_SPAN, &table);
         tail->end += table.stripe_bytes)
        last = tail->end;
    for (uint64_t offset = tail->end + IO_BLOCK; offset < tail->size && !read_failed(scan);
         offset += IO_BLOCK)
        if (read_table(scan, segment, offset, SCAN_SPAN, &table))
            return reject_segment(scan, segment->id, "has a bad write before its last");
    if (last == 0 || read_failed(scan))
        return reject_segment(scan, segment->id, "has a bad first write");
    scan->torn = last > IO_BLOCK && is_torn(scan, segment, last);
    if (scan->torn)
        tail->end = last;
    return !read_failed(scan) || reject_segment(scan, segment->id, "is cut short");
}

/* ---- The slots ---- */

/* Entries before the log's first are passed over, and so are any that those went on to replace. */
static bool take_row(struct journal *log, const struct entry_header *header,
                     struct entry_location location)
{
    if (header->index > log->first + log->count)
        return log->count == 0;
    journal_cut(log, header->index);
    if (header->index >= log->first)
        journal_push(log, header)->location = location;
    return true;
}

static bool read_stripes(struct recovery_scan *scan, const struct segment_header *segment,
                         uint64_t end, uint64_t *last_index)
{
    struct stripe_table table;
    for (uint64_t offset = IO_BLOCK; offset != end; offset += table.stripe_bytes) {
        if (offset > end || !read_table(scan, segment, offset, TABLE_SPAN, &table))
            return reject_segment(scan, segment->id, "has a bad write before its last");
        for (size_t i = 0; i < table.count; i++) {
            struct entry_header header;
            uint32_t at = stripe_row(&table, i, &header);
            if (!take_row(&scan->store->log, &header,
                          (struct entry_location){segment->id, at, header.encoded_bytes}))
                return reject_segment(scan, segment->id, "skips entries");
            *last_index = header.index;
        }
    }
    return true;
}

static bool read_segments(struct recovery_scan *scan, uint32_t newest)
{
    struct store *store = scan->store;
    struct log_tail *tail = &store->writer.tail;
    uint64_t last_index = 0;
    if (!read_header(scan, store->log.first_segment, &tail->header))
        return false;
    for (uint32_t id = store->log.first_segment; id <= newest; id++) {
        struct segment_header segment = tail->header;
        struct data_file file = *file_list_find(&scan->files, id);
        file_list_add(&store->log.segments, file);
        tail->size = file.size;
        if (id < newest ? !read_header(scan, id + 1, &tail->header) : !find_end(scan, tail))
            return false;
        if (!read_stripes(scan, &segment, id < newest ? tail->header.previous_end : tail->end,
                          &last_index))
            return false;
    }
    return last_index == store_last_index(store) ||
           reject_segment(scan, newest, "does not join up with the snapshot");
}

/* A corrupt entry that the snapshot covers is fetched from a peer later. Configurations and
 * unapplied entries are needed at once. */
static bool check_needed_entries(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    for (uint64_t index = store->log.first; index <= store_last_index(store); index++) {
        struct log_slot *slot = journal_slot(&store->log, index);
        bool intact = true;
        if (slot->type == ENTRY_CHANGE) {
            slot->entry = file_reader_entry(&scan->reader, index, slot->location, 0);
            intact = slot->entry != NULL && slot->entry->type == ENTRY_CHANGE;
        } else if (index > store_snapshot(store)->index) {
            intact = file_reader_check_entry(&scan->reader, index, slot->location, SCAN_SPAN);
        }
        if (!intact)
            return reject_segment(scan, slot->location.file, "has a bad entry");
    }
    return true;
}

bool scan_log(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    const struct store_snapshot *snapshot = store_snapshot(store);
    uint32_t newest = store->writer.metafile.newest_segment;
    if (store->log.first_segment <= newest && !read_segments(scan, newest))
        return false;
    if (store->log.first_segment - 1 > newest || store->log.first > snapshot->index + 1 ||
        store_last_index(store) < snapshot->index ||
        store_term(store, snapshot->index) != snapshot->term)
        return scan_reject(scan, INTEGRITY_DAMAGED, "the log", "does not reach the snapshot");
    store->log.synced = store_last_index(store);
    store->log.applied = store->log.cached = snapshot->index;
    return check_needed_entries(scan);
}
