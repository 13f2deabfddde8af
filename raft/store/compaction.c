#include "raft/store/compaction.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

enum {
    STEP_BYTES = 4 << 20,
    READ_SPAN = 128 << 10,
    /* Limits on the compaction done by a single snapshot, in segments, because the log cannot
       shrink until that snapshot is done. */
    READ_SEGMENTS_MAX = 16,
    WRITTEN_SEGMENTS_MAX = 4,
};

static int by_index(const void *index, const void *entry)
{
    uint64_t left = *(const uint64_t *)index, right = (*(struct entry *const *)entry)->index;
    return (left > right) - (left < right);
}

static const struct entry *find_repaired(const struct repaired_entries *repaired, uint64_t index)
{
    if (repaired->count == 0)
        return NULL;
    struct entry **found =
        bsearch(&index, repaired->entries, repaired->count, sizeof(struct entry *), by_index);
    return found ? *found : NULL;
}

/* Reading on pays only if the next row lies close behind. */
static size_t span_for(const struct catalog *catalog, const struct catalog_row *row)
{
    bool dense = row + 1 < catalog->rows + catalog->count &&
                 row[1].location.file == row->location.file &&
                 row[1].location.offset - row->location.offset < READ_SPAN / 4;
    return dense ? READ_SPAN : 0;
}

struct entry *compaction_read(struct file_reader *reader, const struct catalog *catalog,
                              const struct catalog_row *row,
                              const struct repaired_entries *repaired)
{
    const struct entry *copy = find_repaired(repaired, row->index);
    if (copy != NULL)
        return catalog_compact(catalog, row, copy);
    struct entry *stored =
        file_reader_entry(reader, row->index, row->location, span_for(catalog, row));
    struct entry *compacted = stored ? catalog_compact(catalog, row, stored) : NULL;
    entry_release(stored);
    return compacted;
}

/* ---- Choosing ---- */

struct file_usage {
    struct data_file file;
    uint64_t read_bytes; /* Of its entries that have live records. */
    uint64_t live_bytes; /* A guess, which takes an entry's records to be alike in size. */
};

/* Returns the usage of each of `files`, in their order. */
static struct file_usage *measure(const struct file_list *files, const struct catalog *catalog)
{
    struct file_usage *usages = must_alloc((files->count + 1) * sizeof *usages);
    for (size_t i = 0; i < files->count; i++)
        usages[i].file = files->files[i];
    for (size_t i = 0; i < catalog->count; i++) {
        const struct catalog_row *row = &catalog->rows[i];
        const struct data_file *file = file_list_find(files, row->location.file);
        if (file == NULL)
            continue;
        uint64_t live = catalog_live_count(catalog, row);
        usages[file - files->files].read_bytes += row->location.size;
        usages[file - files->files].live_bytes +=
            row->location.size * live / greater(row->stored, greater(live, 1));
    }
    return usages;
}

static uint64_t live_percent(const struct file_usage *usage)
{
    return usage->live_bytes * 100 / greater(usage->file.size, 1);
}

static int sparsest_first(const void *a, const void *b)
{
    const struct file_usage *left = a, *right = b;
    if (live_percent(left) != live_percent(right))
        return live_percent(left) < live_percent(right) ? -1 : 1;
    return left->file.id < right->file.id ? -1 : 1;
}

/* The guess for a file can be far out, but the host knows the total. So files that are more than a
 * quarter live are taken only while all files together are well above that total. */
static size_t count_sparse(const struct compaction *compaction, const struct file_usage *usages,
                           size_t count)
{
    uint64_t kept = 0, gain = 0, fair = compaction->live_bytes;
    fair += compaction->short_of_disk ? fair / 8 : fair / 2;
    for (size_t i = 0; i < count; i++)
        kept += usages[i].file.size;
    size_t sparse = 0;
    for (; sparse < count && live_percent(&usages[sparse]) < (kept - gain > fair ? 90u : 25u);
         sparse++)
        gain += usages[sparse].file.size - usages[sparse].live_bytes;
    uint64_t worthwhile = compaction->segment_bytes * (compaction->short_of_disk ? 1 : 4) / 2;
    return gain >= worthwhile ? sparse : 0;
}

static uint64_t room_bytes(const struct compaction *compaction)
{
    return compaction->free_bytes / 2;
}

void compaction_plan(struct compaction *compaction, const struct catalog *catalog)
{
    struct file_usage *usages = measure(&compaction->files, catalog);
    size_t count = 0;
    for (size_t i = 0; i < compaction->files.count; i++)
        if (usages[i].read_bytes > 0)
            usages[count++] = usages[i];
    qsort(usages, count, sizeof *usages, sparsest_first);

    size_t sparse = count_sparse(compaction, usages, count);
    uint64_t segment = compaction->segment_bytes, read = 0, written = 0;
    for (size_t i = 0; i < count && sparse > 0; i++) {
        /* Small packs are taken along, or each compaction would leave one more. */
        if (i >= sparse && usages[i].file.size >= segment / 4)
            continue;
        if (read >= READ_SEGMENTS_MAX * segment || written >= WRITTEN_SEGMENTS_MAX * segment ||
            written + usages[i].live_bytes > room_bytes(compaction)) {
            compaction->has_more = i > 0 && i < sparse;
            break;
        }
        read += usages[i].read_bytes;
        written += usages[i].live_bytes;
        file_list_add(&compaction->sparse, usages[i].file);
    }
    file_list_sort(&compaction->sparse);
    free(usages);
}

/* ---- Moving ---- */

static bool should_move(const struct compaction *compaction, const struct catalog_row *row,
                        const struct snapshot_writer *output)
{
    return find_repaired(&compaction->repaired, row->index) != NULL ||
           (file_list_find(&compaction->sparse, row->location.file) != NULL &&
            output->packs.bytes < room_bytes(compaction));
}

static void divide_files(struct compaction *compaction, struct catalog *catalog)
{
    struct file_usage *usages = measure(&compaction->files, catalog);
    for (size_t i = 0; i < compaction->files.count; i++)
        file_list_add(usages[i].read_bytes > 0 ? &catalog->files : &compaction->dead,
                      usages[i].file);
    compaction->has_more &= compaction->dead.count > 0;
    free(usages);
}

bool compaction_step(struct compaction *compaction, struct catalog *catalog,
                     struct snapshot_writer *output)
{
    struct file_reader reader = {.io = output->io};
    uint64_t read = 0;
    while (compaction->next_row < catalog->count && read < STEP_BYTES) {
        struct catalog_row *row = &catalog->rows[compaction->next_row++];
        if (!should_move(compaction, row, output))
            continue;
        read += greater(row->location.size, IO_BLOCK);
        struct entry *entry = compaction_read(&reader, catalog, row, &compaction->repaired);
        if (entry == NULL) {
            compaction->damaged = *row;
            continue;
        }
        row->location = snapshot_writer_pack(output, entry);
        row->stored = (uint32_t)entry->count;
        entry_release(entry);
    }
    file_reader_close(&reader);
    if (compaction->next_row < catalog->count)
        return true;
    divide_files(compaction, catalog);
    return false;
}
