/* Reading the log at the start, and telling a torn last write from damage. */
#include "raft/store/recovery_scan.h"

enum { TABLE_SPAN = 64 << 10, SCAN_SPAN = 512 << 10 };

bool survey_reject(struct survey *survey, enum verdict verdict, const char *name, const char *fault)
{
    survey->verdict = verdict;
    if (verdict == VERDICT_NEWER)
        return problem_set(
            &survey->finding,
            "%s in the data directory is of a newer format; run the newer qnode that "
            "wrote it. Nothing was changed",
            name);
    if (verdict == VERDICT_DAMAGED)
        return problem_set(&survey->finding, "%s %s", name, fault);
    return problem_set(&survey->finding,
                       "cannot read %s in the data directory: %s; check the disk and permissions",
                       name, strerror(-survey->window.error));
}

static bool reject_segment(struct survey *survey, uint32_t id, const char *fault)
{
    return survey_reject(survey, window_verdict(&survey->window), file_name(id).text, fault);
}

static bool read_failed(const struct survey *survey)
{
    return survey->window.error != 0;
}

static bool read_header(struct survey *survey, uint32_t id, struct segment_header *header)
{
    if (file_list_find(&survey->files, id) == NULL)
        return survey_reject(survey, VERDICT_DAMAGED, file_name(id).text, "is missing");
    enum verdict verdict =
        segment_parse_header(window_read(&survey->window, id, 0, IO_BLOCK, 0), header);
    if (verdict == VERDICT_NEWER)
        return survey_reject(survey, verdict, file_name(id).text, NULL);
    return (verdict == VERDICT_SOUND && header->id == id) ||
           reject_segment(survey, id, "has a bad header");
}

static bool read_table(struct survey *survey, const struct segment_header *segment, uint64_t offset,
                       size_t span, struct stripe_table *table)
{
    struct window *window = &survey->window;
    struct slice head = window_read(window, segment->id, offset, STRIPE_HEAD_BYTES, span);
    size_t size = head.size > 0 ? stripe_table_bytes(head.data) : 0;
    return size > 0 && offset <= UINT32_MAX &&
           stripe_parse_table(window_read(window, segment->id, offset, size, span), segment->salt,
                              (uint32_t)offset, table);
}

/* ---- The end of the newest segment ---- */

/* A stripe that holds an entry of the snapshot had been synced. */
static bool is_torn(struct survey *survey, const struct segment_header *segment, uint64_t offset)
{
    struct stripe_table table;
    struct entry_header headers[STRIPE_ENTRIES_MAX];
    struct place places[STRIPE_ENTRIES_MAX];
    if (!read_table(survey, segment, offset, TABLE_SPAN, &table))
        return false;
    for (size_t i = 0; i < table.count; i++) {
        uint32_t at = stripe_row(&table, i, &headers[i]);
        places[i] = (struct place){segment->id, at, headers[i].encoded_bytes};
        if (headers[i].index <= store_snapshot(survey->store)->index)
            return false;
    }
    for (size_t i = 0; i < table.count; i++) {
        struct slice bytes =
            window_read(&survey->window, segment->id, places[i].offset, places[i].size, SCAN_SPAN);
        struct entry_header found;
        if (!entry_is_sound(bytes, &found) || found.index != headers[i].index ||
            found.term != headers[i].term)
            return true;
    }
    return false;
}

/* Each write waits for the sync of the one before, so a later stripe proves that a bad one had been
 * whole. So does being the first: it is synced before the metadata names its segment. */
static bool find_end(struct survey *survey, struct tail *tail)
{
    const struct segment_header *segment = &tail->header;
    struct stripe_table table;
    uint64_t last = 0;
    for (tail->end = IO_BLOCK; read_table(survey, segment, tail->end, TABLE_SPAN, &table);
         tail->end += table.stripe_bytes)
        last = tail->end;
    for (uint64_t offset = tail->end + IO_BLOCK; offset < tail->size && !read_failed(survey);
         offset += IO_BLOCK)
        if (read_table(survey, segment, offset, SCAN_SPAN, &table))
            return reject_segment(survey, segment->id, "has a bad write before its last");
    if (last == 0 || read_failed(survey))
        return reject_segment(survey, segment->id, "has a bad first write");
    survey->torn = last > IO_BLOCK && is_torn(survey, segment, last);
    if (survey->torn)
        tail->end = last;
    return !read_failed(survey) || reject_segment(survey, segment->id, "is cut short");
}

/* ---- The slots ---- */

/* Entries before the log's first are passed over, and so are any that those went on to replace. */
static bool take_row(struct journal *log, const struct entry_header *header, struct place place)
{
    if (header->index > log->first + log->count)
        return log->count == 0;
    journal_cut(log, header->index);
    if (header->index >= log->first)
        journal_push(log, header)->place = place;
    return true;
}

static bool read_stripes(struct survey *survey, const struct segment_header *segment, uint64_t end,
                         uint64_t *last_index)
{
    struct stripe_table table;
    for (uint64_t offset = IO_BLOCK; offset != end; offset += table.stripe_bytes) {
        if (offset > end || !read_table(survey, segment, offset, TABLE_SPAN, &table))
            return reject_segment(survey, segment->id, "has a bad write before its last");
        for (size_t i = 0; i < table.count; i++) {
            struct entry_header header;
            uint32_t at = stripe_row(&table, i, &header);
            if (!take_row(&survey->store->log, &header,
                          (struct place){segment->id, at, header.encoded_bytes}))
                return reject_segment(survey, segment->id, "skips entries");
            *last_index = header.index;
        }
    }
    return true;
}

static bool read_segments(struct survey *survey, uint32_t newest)
{
    struct store *store = survey->store;
    struct tail *tail = &store->writer.tail;
    uint64_t last_index = 0;
    if (!read_header(survey, store->log.first_segment, &tail->header))
        return false;
    for (uint32_t id = store->log.first_segment; id <= newest; id++) {
        struct segment_header segment = tail->header;
        struct data_file file = *file_list_find(&survey->files, id);
        file_list_add(&store->log.segments, file);
        tail->size = file.size;
        if (id < newest ? !read_header(survey, id + 1, &tail->header) : !find_end(survey, tail))
            return false;
        if (!read_stripes(survey, &segment, id < newest ? tail->header.previous_end : tail->end,
                          &last_index))
            return false;
    }
    return last_index == store_last_index(store) ||
           reject_segment(survey, newest, "does not join up with the snapshot");
}

/* An applied entry that has rotted is fetched from a peer later; these cannot wait for that. */
static bool check_needed_entries(struct survey *survey)
{
    struct store *store = survey->store;
    for (uint64_t index = store->log.first; index <= store_last_index(store); index++) {
        struct slot *slot = journal_slot(&store->log, index);
        bool sound = true;
        if (slot->type == ENTRY_CHANGE) {
            slot->entry = window_entry(&survey->window, index, slot->place, 0);
            sound = slot->entry != NULL && slot->entry->type == ENTRY_CHANGE;
        } else if (index > store_snapshot(store)->index) {
            sound = window_check_entry(&survey->window, index, slot->place, SCAN_SPAN);
        }
        if (!sound)
            return reject_segment(survey, slot->place.file, "has a bad entry");
    }
    return true;
}

bool survey_log(struct survey *survey)
{
    struct store *store = survey->store;
    const struct store_snapshot *snapshot = store_snapshot(store);
    uint32_t newest = store->writer.metafile.newest_segment;
    if (store->log.first_segment <= newest && !read_segments(survey, newest))
        return false;
    if (store->log.first_segment - 1 > newest || store->log.first > snapshot->index + 1 ||
        store_last_index(store) < snapshot->index ||
        store_term(store, snapshot->index) != snapshot->term)
        return survey_reject(survey, VERDICT_DAMAGED, "the log", "does not reach the snapshot");
    store->log.synced = store_last_index(store);
    store->log.applied = store->log.settled = snapshot->index;
    return check_needed_entries(survey);
}
