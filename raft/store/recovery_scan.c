/* Reading the log at the start: telling a torn last write from damage, and working out which
 * entries the damage has taken, so that peers can be asked for exactly those. */
#include "raft/store/recovery_scan.h"

enum { TABLE_SPAN = 64 << 10, SCAN_SPAN = 512 << 10 };

void scan_note(struct recovery_scan *scan, uint32_t file, const char *fault)
{
    struct problem note;
    problem_set(&note, "%s %s", file_name(file).text, fault);
    if (strcmp(note.text, scan->finding.text) != 0)
        io_log(scan->store->io, IO_WARNING, "damage in the data directory: %s", note.text);
    scan->finding = note;
}

bool scan_reject(struct recovery_scan *scan, enum integrity integrity, const char *name,
                 const char *fault)
{
    if (integrity == INTEGRITY_DAMAGED && scan->store->config.salvage) {
        io_log(scan->store->io, IO_WARNING, "damage in the data directory: %s %s", name, fault);
        problem_set(&scan->store->damage, "%s %s", name, fault);
        return true;
    }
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
    return scan_reject(scan, INTEGRITY_DAMAGED, file_name(id).text, fault);
}

/* False if the last read failed for a cause other than damage, which must not cost any data. */
static bool could_read(struct recovery_scan *scan)
{
    if (scan->integrity == INTEGRITY_OK &&
        file_reader_integrity(&scan->reader) != INTEGRITY_DAMAGED)
        scan_reject(scan, INTEGRITY_UNREADABLE, file_name(scan->reader.id).text, NULL);
    return scan->integrity == INTEGRITY_OK;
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
    /* A write that grows the file can also stop within its padding. */
    return offset + table.stripe_bytes > scan->store->writer.tail.size;
}

/* Only the last stripe can be torn, because each write waits for the sync of the one before. Even
 * that one is known to have been whole if the sync mark covers it, or if it is its segment's first,
 * which is synced before the metadata names the segment.
 *
 * A node must know where its log ended, or it could vote as if it had never stored the rest. */
static bool find_end(struct recovery_scan *scan, struct log_tail *tail)
{
    const struct segment_header *segment = &tail->header;
    const struct sync_mark *mark = &scan->mark;
    uint64_t synced_end =
        mark->segment == segment->id && mark->salt == segment->salt ? mark->end : 0;
    uint64_t last = 0;
    struct stripe_table table;
    tail->end = IO_BLOCK;
    for (uint64_t offset = IO_BLOCK; offset < tail->size && could_read(scan);) {
        if (read_table(scan, segment, offset, offset == tail->end ? TABLE_SPAN : SCAN_SPAN,
                       &table)) {
            last = offset;
            offset = tail->end = offset + table.stripe_bytes;
        } else {
            offset += IO_BLOCK;
        }
    }
    scan->torn = could_read(scan) && last > IO_BLOCK && last >= synced_end &&
                 !scan->store->config.salvage && is_torn(scan, segment, last);
    tail->end = greater(scan->torn ? last : tail->end, synced_end);
    if (!could_read(scan))
        return false;
    if (tail->end > IO_BLOCK &&
        (tail->end <= tail->size || (mark->closed && tail->end == synced_end)))
        return true;
    tail->end = tail->size;
    return reject_segment(scan, segment->id, last == 0 ? "has a bad first write" : "is cut short");
}

/* ---- The slots ---- */

static void restart_log(struct recovery_scan *scan, uint64_t index)
{
    memory_log_cut(&scan->store->log, 0);
    scan->store->log.first = greater(index, scan->lowest_index);
}

/* Joins the log so far to an entry that follows a gap. If the term is the same on both sides, one
 * leader wrote everything between, so index and term identify each missing entry. Otherwise the gap
 * may have replaced earlier entries too, so the log is known only from that entry on. */
static void bridge_gap(struct recovery_scan *scan, uint64_t index, uint64_t term, uint32_t segment)
{
    struct store *store = scan->store;
    uint64_t covered = store_snapshot(store)->index;
    /* A salvage keeps the entries on both sides of any gap. */
    bool trusting = store->config.salvage && (covered > 0 || scan->last.index > 0);
    memory_log_cut(&store->log, index);
    uint64_t last = store_last_index(store);
    if (store->log.count == 0 || last < covered || (store_term(store, last) != term && !trusting)) {
        restart_log(scan, covered + 1);
        last = covered;
    }
    if (index <= covered + 1 || index - last > MISSING_ENTRIES_MAX ||
        (store_term(store, last) != term && !trusting))
        restart_log(scan, index);
    else
        memory_log_add_missing(&store->log, index - last - 1, term, segment);
}

/* An entry replaces all earlier ones from its index on. */
static void take_row(struct recovery_scan *scan, const struct entry_header *header,
                     struct entry_location location)
{
    struct memory_log *log = &scan->store->log;
    if (scan->gap || header->index > log->first + log->count)
        bridge_gap(scan, header->index, header->term, location.file);
    memory_log_cut(log, header->index);
    if (header->index < log->first)
        restart_log(scan, header->index);
    if (header->index >= log->first)
        memory_log_push(log, header)->location = location;
    scan->gap = false;
    scan->last = *header;
}

/* Entries have no salt, so they count only where they continue the log: anything else may be left
 * from the file's earlier use. */
static bool rebuild_table(struct recovery_scan *scan, uint32_t segment, uint64_t offset,
                          uint64_t end, struct stripe_table *table)
{
    struct entry_header first;
    if ((scan->gap && !scan->store->config.salvage) || !could_read(scan) ||
        !stripe_rebuild_table(&scan->reader, segment, offset, end, &scan->rebuilt_rows, table))
        return false;
    stripe_row(table, 0, &first);
    if (scan->gap ? first.index <= scan->last.index
        : scan->last.index == 0
            ? first.index > scan->lowest_index
            : first.index != scan->last.index + 1 || first.term < scan->last.term)
        return false;
    scan_note(scan, segment, "has a bad table of entries, which was rebuilt from the entries");
    io_reached(scan->store->io, "table of a stripe rebuilt");
    return true;
}

/* An `end` of 0 is not known. */
static void read_stripes(struct recovery_scan *scan, const struct segment_header *segment,
                         uint64_t size, uint64_t end)
{
    uint64_t offset = IO_BLOCK, limit = end != 0 ? lesser(end, size) : size;
    struct stripe_table table;
    while (offset < limit && could_read(scan)) {
        if (!read_table(scan, segment, offset, TABLE_SPAN, &table) &&
            !rebuild_table(scan, segment->id, offset, limit, &table)) {
            if (end != 0)
                scan_note(scan, segment->id, "has a bad write");
            scan->gap = true;
            offset += IO_BLOCK;
            continue;
        }
        for (size_t i = 0; i < table.count; i++) {
            struct entry_header header;
            uint32_t at = stripe_row(&table, i, &header);
            take_row(scan, &header, (struct entry_location){segment->id, at, header.encoded_bytes});
        }
        offset += table.stripe_bytes;
    }
    if (size > 0 && size < end)
        scan_note(scan, segment->id, "is cut short");
    scan->gap |= end == 0 || offset < end;
}

/* Returns whether the salt is known. The sync mark has that of its own segment. */
static bool read_header(struct recovery_scan *scan, uint32_t id, struct segment_header *header)
{
    bool present = file_list_find(&scan->files, id) != NULL;
    enum integrity integrity =
        segment_parse_header(file_reader_read(&scan->reader, id, 0, IO_BLOCK, 0), header);
    if (integrity == INTEGRITY_OK && header->id == id) {
        /* Without a snapshot to say where the log starts, this says that it starts afresh. */
        if (header->previous_end == 0 && store_snapshot(scan->store)->index == 0)
            scan->afresh_segment = id;
        return true;
    }
    *header = (struct segment_header){.id = id};
    if (integrity == INTEGRITY_NEWER)
        return scan_reject(scan, integrity, file_name(id).text, NULL);
    if (could_read(scan))
        scan_note(scan, id, present ? "has a bad header" : "is missing");
    scan->file_missing |= !present;
    if (present && scan->mark.segment == id) {
        header->salt = scan->mark.salt;
        scan->store->writer.tail.bad_header = true;
    }
    return header->salt != 0;
}

/* The sync mark names the last entry of a log whose last stripes are unreadable. */
static void take_marked_end(struct recovery_scan *scan)
{
    const struct sync_mark *mark = &scan->mark;
    struct entry_header last = {.index = mark->index,
                                .term = mark->term,
                                .type = ENTRY_COMMAND,
                                .encoded_bytes = ENTRY_HEADER_BYTES};
    take_row(scan, &last, (struct entry_location){mark->segment, 0, ENTRY_HEADER_BYTES});
    if (last.index <= store_snapshot(scan->store)->index)
        restart_log(scan, last.index + 1);
}

static bool read_segments(struct recovery_scan *scan, uint32_t newest)
{
    struct store *store = scan->store;
    struct log_tail *tail = &store->writer.tail;
    bool salted = read_header(scan, store->log.first_segment, &tail->header);
    for (uint32_t id = store->log.first_segment; id <= newest && could_read(scan); id++) {
        struct segment_header segment = tail->header;
        const struct data_file *file = file_list_find(&scan->files, id);
        tail->size = tail->end = file != NULL ? file->size : 0;
        file_list_add(&store->log.segments, (struct data_file){id, tail->size});
        if (id == scan->afresh_segment)
            restart_log(scan, 0);
        if (id < newest)
            salted = read_header(scan, id + 1, &tail->header);
        else if (salted ? !find_end(scan, tail)
                        : !reject_segment(scan, id, file ? "has a bad header" : "is missing"))
            return false;
        read_stripes(scan, &segment, tail->size,
                     id < newest ? tail->header.previous_end : tail->end);
    }
    if (!could_read(scan))
        return false;
    bool marked = scan->mark.segment == newest && scan->mark.end >= tail->end;
    if (scan->gap && marked)
        take_marked_end(scan);
    return (!scan->gap && scan->last.index == store_last_index(store)) ||
           reject_segment(scan, newest, "does not end where the log should");
}

/* A corrupt entry that the snapshot covers is fetched from a peer when it is next read. The others
 * are needed at once. */
static bool check_unapplied_entries(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    for (uint64_t index = greater(store->log.first, store->log.applied + 1);
         index <= store_last_index(store) && could_read(scan); index++) {
        struct log_slot *slot = memory_log_slot(&store->log, index);
        if (slot->location.offset != 0) {
            if (slot->type == ENTRY_CHANGE)
                slot->entry = file_reader_entry(&scan->reader, index, slot->location, 0);
            if (slot->type == ENTRY_CHANGE
                    ? slot->entry != NULL && slot->entry->type == ENTRY_CHANGE
                    : file_reader_check_entry(&scan->reader, index, slot->location, SCAN_SPAN))
                continue;
            entry_release(slot->entry);
            slot->entry = NULL;
            scan_note(scan, slot->location.file, "has a bad entry");
        }
        repair_later(store, index);
    }
    return could_read(scan);
}

/* Without a snapshot, the log is the run of segments that ends with the newest. */
static uint32_t guess_first_segment(struct recovery_scan *scan, uint32_t newest)
{
    uint32_t id = newest > 0 ? newest : 1;
    if (!scan->snapshot_damaged && file_list_find(&scan->files, 1) != NULL)
        return 1;
    while (id > 1 && file_list_find(&scan->files, id - 1) != NULL)
        id--;
    if (!scan->snapshot_damaged && id > 1)
        scan_note(scan, FILE_SNAPSHOT, "is missing, or else the log's first segments are");
    return id;
}

bool scan_log(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    const struct store_snapshot *snapshot = store_snapshot(store);
    const struct sync_mark *mark = &scan->mark;
    uint32_t newest = store->writer.metafile.newest_segment;
    if (snapshot->index == 0)
        store->log.first_segment = guess_first_segment(scan, newest);
    scan->lowest_index = store->log.first;
    scan->reader.error = 0;
    if (mark->end != 0 && mark->segment > newest &&
        !scan_reject(scan, INTEGRITY_DAMAGED, NAME_META, "is older than the log"))
        return false;
    if (store->log.first_segment <= newest && !read_segments(scan, newest))
        return false;
    store->log.synced = store_last_index(store);
    store->log.applied = store->log.cached = snapshot->index;
    bool reaches = store->log.first_segment - 1 <= newest &&
                   store_last_index(store) >= greater(snapshot->index, scan->snapshot_damaged) &&
                   store_term(store, snapshot->index) == snapshot->term &&
                   (store->log.count > 0 || store->log.first == snapshot->index + 1) &&
                   (mark->end != 0 || (mark->segment <= greater(newest, store->log.first_segment) &&
                                       mark->index <= store_last_index(store)));
    if (!reaches && !scan_reject(scan, INTEGRITY_DAMAGED, "the log", "does not join the snapshot"))
        return false;
    if (!store->config.salvage && store->log.first > snapshot->index &&
        store->log.first - snapshot->index <= MISSING_ENTRIES_MAX)
        memory_log_prepend_missing(&store->log, snapshot->index + 1);
    return check_unapplied_entries(scan);
}
