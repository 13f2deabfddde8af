/* Opening a data directory: the recovery scan reads everything first, so that a directory that is
 * refused stays untouched. */
#include "raft/store/recovery_scan.h"

#include <inttypes.h>

static bool cannot_read(struct recovery_scan *scan, const char *name, int64_t error)
{
    scan->reader.error = (int)error;
    return scan_reject(scan, INTEGRITY_UNREADABLE, name, NULL);
}

/* ---- The list of files ---- */

static void note_file(void *context, const char *name)
{
    struct recovery_scan *scan = context;
    uint32_t id;
    scan->has_meta |= strcmp(name, NAME_META) == 0;
    if (file_parse_name(name, &id))
        file_list_add(&scan->files, (struct data_file){.id = id});
}

static bool list_files(struct recovery_scan *scan)
{
    struct io *io = scan->store->io;
    int error = io_list(io, note_file, scan);
    if (error != 0)
        return cannot_read(scan, "the list of files", error);
    file_list_sort(&scan->files);
    for (size_t i = 0; i < scan->files.count; i++) {
        struct file_name name = file_name(scan->files.files[i].id);
        struct io_file *file = NULL;
        error = io_open(io, name.text, 0, &file);
        int64_t size = error != 0 ? error : io_file_size(file);
        file_close(&file);
        if (size < 0)
            return cannot_read(scan, name.text, size);
        scan->files.files[i].size = (uint64_t)size;
    }
    return true;
}

/* ---- Metadata ---- */

static bool read_meta(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    struct log_writer *writer = &store->writer;
    if (!scan->has_meta)
        return scan->files.count == 0 ||
               scan_reject(scan, INTEGRITY_DAMAGED, NAME_META, "is missing");
    int error = io_open(store->io, NAME_META, IO_DIRECT, &writer->meta_file);
    enum integrity integrity = INTEGRITY_UNREADABLE;
    if (error == 0)
        integrity = metafile_read(store->io, writer->meta_file, &writer->metafile, &error);
    scan->reader.error = error;
    if (integrity != INTEGRITY_OK)
        return scan_reject(scan, integrity, NAME_META, "has no intact copy");
    store->meta = writer->metafile.meta;
    store->version = writer->saved_version = writer->metafile.version;
    scan->mark = sync_mark_load(store->io, store->meta.incarnation);
    if (store->meta.node_id == store->config.node_id || store->config.salvage)
        return true;
    scan->integrity = INTEGRITY_UNREADABLE;
    return problem_set(
        &scan->finding,
        "the data directory belongs to node %u, not to node %u; check --id and --data",
        store->meta.node_id, store->config.node_id);
}

/* ---- The snapshot ---- */

static enum integrity take_chunk(struct store *store, enum chunk_kind kind, struct slice plain)
{
    const struct store_config *config = &store->config;
    struct log_start start;
    bool intact = false;
    store->snapshot_plain_bytes += plain.size;
    /* State whose checksum holds and that the host cannot load was written by a newer host. */
    if (kind == CHUNK_STATE)
        return config->host == NULL || config->host->load(config->host_context, plain)
                   ? INTEGRITY_OK
                   : INTEGRITY_NEWER;
    if (kind == CHUNK_DESCRIPTION) {
        intact = description_parse(&store->snapshot, plain);
    } else if (kind == CHUNK_ROWS) {
        intact = catalog_parse_rows(store->catalog, plain);
    } else if (kind == CHUNK_FILES) {
        intact = catalog_parse_files(store->catalog, plain);
    } else if (kind == CHUNK_END && log_start_parse(&start, plain)) {
        store->log.first = start.index;
        store->log.first_segment = start.segment;
        intact = true;
    }
    return intact ? INTEGRITY_OK : INTEGRITY_DAMAGED;
}

static bool read_snapshot(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    const struct store_config *config = &store->config;
    struct chunk_cursor cursor = {0};
    struct buffer scratch = {0};
    enum integrity integrity = INTEGRITY_OK;
    if (file_list_find(&scan->files, FILE_SNAPSHOT) == NULL)
        return true;
    if (config->host != NULL)
        config->host->reset(config->host_context);
    while (integrity == INTEGRITY_OK && cursor.kind != CHUNK_END) {
        struct snapshot_chunk chunk;
        struct slice plain;
        integrity = chunk_read(&scan->reader, &cursor, &chunk);
        if (integrity == INTEGRITY_OK)
            integrity = chunk_expand(&chunk, &scratch, &plain)
                            ? take_chunk(store, chunk.kind, plain)
                            : INTEGRITY_DAMAGED;
    }
    buffer_release(&scratch);
    if (integrity == INTEGRITY_DAMAGED) {
        scan_note(scan, FILE_SNAPSHOT, "has a bad chunk");
        scan->snapshot_damaged = true;
        store_forget_snapshot(store);
        return true;
    }
    if (integrity != INTEGRITY_OK)
        return scan_reject(scan, integrity, file_name(FILE_SNAPSHOT).text, NULL);
    store->snapshot_file_bytes = cursor.offset;
    if (config->host != NULL)
        store->snapshot_live_bytes = config->host->live_bytes(config->host_context);
    return true;
}

static void check_kept_files(struct recovery_scan *scan)
{
    const struct file_list *kept = &scan->store->catalog->files;
    for (size_t i = 0; i < kept->count; i++) {
        if (file_list_find(&scan->files, kept->files[i].id) != NULL)
            continue;
        scan_note(scan, kept->files[i].id, "is missing");
        scan->file_missing = true;
    }
}

/* A salvage does without the metadata, and takes every segment that it finds. */
static void assume_newest_segment(struct recovery_scan *scan)
{
    struct metafile *metafile = &scan->store->writer.metafile;
    if (scan->store->meta.incarnation == 0)
        scan->mark = sync_mark_load(scan->store->io, 0);
    for (size_t i = 0; i < scan->files.count && scan->files.files[i].id < FILE_FIRST_PACK; i++)
        if (scan->files.files[i].id > metafile->newest_segment &&
            (scan->store->meta.incarnation == 0 || scan->files.files[i].id <= scan->mark.segment))
            metafile->newest_segment = scan->files.files[i].id;
}

/* Returns whether to finish recovery, which is what changes the directory. */
static bool scan_directory(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    if (!list_files(scan) || !read_meta(scan) || !read_snapshot(scan))
        return false;
    check_kept_files(scan);
    if (store->config.salvage)
        assume_newest_segment(scan);
    bool scanned = scan_log(scan);
    if (scanned && store->config.salvage && store_snapshot(store)->index == 0)
        scan_loose_entries(scan);
    if (!scanned || store->config.salvage)
        return false;
    bool complete = repair_is_complete(store);
    if (scan->finding.text[0] == '\0')
        problem_set(&scan->finding, "the log skips entries");
    if (!store->config.has_peers && (!complete || scan->file_missing))
        scan->integrity = INTEGRITY_DAMAGED;
    else if (!complete)
        store->awaited_repair = scan->finding;
    return scan->integrity == INTEGRITY_OK;
}

/* ---- Finishing recovery ---- */

static int open_tail(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    struct log_tail *tail = &store->writer.tail;
    int error = io_open(store->io, file_name(tail->header.id).text, IO_DIRECT, &tail->file);
    if (error != 0)
        return error;
    if (!scan->torn)
        return io_sync(tail->file);
    io_log(store->io, IO_WARNING,
           "dropped an incomplete write after entry %" PRIu64 ", at the end of the log; a crash or "
           "a power cut leaves such a write, which this node has not confirmed",
           scan->last.index);
    io_reached(store->io, "torn write cut off");
    return file_write_synced(tail->file, tail->end, blocks_of_zeroes(IO_BLOCK));
}

/* Segments past the newest go at once: their names are about to be used again. */
static int retire_unused_files(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    struct file_list dead = {0}, kept = {0};
    int error = 0;
    for (size_t i = 0; i < scan->files.count && error == 0; i++) {
        struct data_file file = scan->files.files[i];
        if (file.id >= store->next_pack)
            store->next_pack = file.id + 1;
        if (file.id == FILE_SNAPSHOT || file_list_find(&store->catalog->files, file.id) ||
            file_list_find(&store->log.segments, file.id))
            continue;
        /* What a lost snapshot kept stays until a peer's snapshot has taken its place. */
        if (store_snapshot(store)->index == 0 && store_awaited_repair(store) != NULL &&
            (file.id >= FILE_FIRST_PACK || file.id < store->log.first_segment))
            file_list_add(&kept, file);
        else if (file.id > store->writer.metafile.newest_segment)
            error = io_remove(store->io, file_name(file.id).text);
        else
            file_list_add(&dead, file);
    }
    space_retire(store, &dead);
    file_list_add_all(&store->catalog->files, &kept);
    file_list_release(&dead);
    file_list_release(&kept);
    io_remove(store->io, NAME_NEW_SNAPSHOT);
    io_remove(store->io, NAME_RECEIVED_SNAPSHOT);
    return error;
}

/* A process that was killed may have left what has just been read unsynced. */
static int finish_recovery(struct recovery_scan *scan)
{
    struct store *store = scan->store;
    struct log_writer *writer = &store->writer;
    int error = io_sync_directory(store->io, ".");
    if (error == 0 && scan->has_meta)
        error = metafile_repair(store->io, writer->meta_file, &writer->metafile);
    if (error == 0 && store->log.segments.count > 0)
        error = open_tail(scan);
    if (error != 0)
        return error;
    store->marker.latest = sync_mark_of_tail(store, scan->last.index, scan->last.term);
    /* A full disk may refuse the mark. That matters only if the old one says that nothing follows.
     */
    error = sync_mark_save(store->io, &store->marker.latest, true);
    if (error == 0 && scan->mark.segment == 0)
        error = io_sync_directory(store->io, ".");
    if (!scan->mark.closed)
        error = 0;
    store->repair_wanted = scan->snapshot_damaged;
    return error != 0 ? error : retire_unused_files(scan);
}

static int start(struct store *store)
{
    struct disk_space disk;
    int error = io_free_space(store->io, &disk.free_bytes, &disk.total_bytes);
    if (error != 0)
        return error;
    space_start(store, disk);
    store->tick_ms = io_monotonic_ms(store->io) + STORE_TICK_MS;
    store_wake(store);
    return 0;
}

struct store *store_open(struct io *io, const struct store_config *config, struct problem *problem)
{
    struct recovery_scan scan = {.store = store_new(io, config), .reader.io = io};
    bool usable = scan_directory(&scan);
    file_reader_close(&scan.reader);
    int error = usable ? finish_recovery(&scan) : 0;
    file_list_release(&scan.files);
    buffer_release(&scan.rebuilt_rows);

    struct store *store = scan.store;
    if (scan.integrity == INTEGRITY_DAMAGED)
        store_abandon(store, scan.finding.text);
    if (scan.integrity <= INTEGRITY_DAMAGED && error == 0 && (error = start(store)) == 0)
        return store;
    if (error != 0)
        store_describe_failure(problem, "sync files", error);
    else
        problem_set(problem, "%s", scan.finding.text);
    store_free(store);
    return NULL;
}
