/* Opening a data directory: first everything is read, and only then is anything put right. */
#include "raft/store/recovery_scan.h"

static bool cannot_read(struct survey *survey, const char *name, int64_t error)
{
    survey->window.error = (int)error;
    return survey_reject(survey, VERDICT_UNREADABLE, name, NULL);
}

/* ---- The list of files ---- */

static void note_file(void *context, const char *name)
{
    struct survey *survey = context;
    uint32_t id;
    survey->has_meta |= strcmp(name, NAME_META) == 0;
    if (file_parse_name(name, &id))
        file_list_add(&survey->files, (struct data_file){.id = id});
}

static bool list_files(struct survey *survey)
{
    struct io *io = survey->store->io;
    int error = io_list(io, note_file, survey);
    if (error != 0)
        return cannot_read(survey, "the list of files", error);
    file_list_sort(&survey->files);
    for (size_t i = 0; i < survey->files.count; i++) {
        struct file_name name = file_name(survey->files.files[i].id);
        struct io_file *file = NULL;
        error = io_open(io, name.text, 0, &file);
        int64_t size = error != 0 ? error : io_file_size(file);
        file_close(&file);
        if (size < 0)
            return cannot_read(survey, name.text, size);
        survey->files.files[i].size = (uint64_t)size;
    }
    return true;
}

/* ---- Metadata ---- */

static bool read_meta(struct survey *survey)
{
    struct store *store = survey->store;
    struct writer *writer = &store->writer;
    if (!survey->has_meta)
        return survey->files.count == 0 ||
               survey_reject(survey, VERDICT_DAMAGED, NAME_META, "is missing");
    blocks_reserve(&survey->meta_memory, METAFILE_BYTES, 0);
    int64_t size = io_open(store->io, NAME_META, IO_DIRECT, &writer->meta_file);
    if (size == 0)
        size = io_read(writer->meta_file, 0, survey->meta_memory.data, METAFILE_BYTES);
    if (size < 0)
        return cannot_read(survey, NAME_META, size);
    survey->meta_bytes = (struct slice){survey->meta_memory.data, (size_t)size};
    enum verdict verdict = metafile_parse(survey->meta_bytes, &writer->metafile);
    if (verdict != VERDICT_SOUND)
        return survey_reject(survey, verdict, NAME_META, "has no sound copy");
    store->meta = writer->metafile.meta;
    if (store->meta.node_id == store->config.node_id)
        return true;
    survey->verdict = VERDICT_UNREADABLE;
    return problem_set(
        &survey->finding,
        "the data directory belongs to node %u, not to node %u; check --id and --data",
        store->meta.node_id, store->config.node_id);
}

/* ---- The snapshot ---- */

static enum verdict take_chunk(struct store *store, enum chunk_kind kind, struct slice plain)
{
    const struct store_config *config = &store->config;
    struct log_start start;
    bool sound = false;
    store->snapshot_plain_bytes += plain.size;
    /* State whose checksum holds and that the host cannot load was written by a newer host. */
    if (kind == CHUNK_STATE)
        return config->host == NULL || config->host->load(config->host_context, plain)
                   ? VERDICT_SOUND
                   : VERDICT_NEWER;
    if (kind == CHUNK_DESCRIPTION) {
        sound = description_parse(&store->snapshot, plain);
    } else if (kind == CHUNK_ROWS) {
        sound = catalog_parse_rows(store->catalog, plain);
    } else if (kind == CHUNK_FILES) {
        sound = catalog_parse_files(store->catalog, plain);
    } else if (kind == CHUNK_END && log_start_parse(&start, plain)) {
        store->log.first = start.index;
        store->log.first_segment = start.segment;
        sound = true;
    }
    return sound ? VERDICT_SOUND : VERDICT_DAMAGED;
}

static bool read_snapshot(struct survey *survey)
{
    struct store *store = survey->store;
    const struct store_config *config = &store->config;
    struct chunk_cursor cursor = {0};
    struct buffer scratch = {0};
    enum verdict verdict = VERDICT_SOUND;
    if (file_list_find(&survey->files, FILE_SNAPSHOT) == NULL)
        return true;
    if (config->host != NULL)
        config->host->reset(config->host_context);
    while (verdict == VERDICT_SOUND && cursor.kind != CHUNK_END) {
        struct chunk chunk;
        struct slice plain;
        verdict = chunk_read(&survey->window, &cursor, &chunk);
        if (verdict == VERDICT_SOUND)
            verdict = chunk_expand(&chunk, &scratch, &plain) ? take_chunk(store, chunk.kind, plain)
                                                             : VERDICT_DAMAGED;
    }
    buffer_release(&scratch);
    if (verdict != VERDICT_SOUND)
        return survey_reject(survey, verdict, file_name(FILE_SNAPSHOT).text, "has a bad chunk");
    store->snapshot_file_bytes = cursor.offset;
    if (config->host != NULL)
        store->snapshot_live_bytes = config->host->live_bytes(config->host_context);
    return true;
}

static bool check_kept_files(struct survey *survey)
{
    const struct file_list *kept = &survey->store->catalog->files;
    for (size_t i = 0; i < kept->count; i++)
        if (file_list_find(&survey->files, kept->files[i].id) == NULL)
            return survey_reject(survey, VERDICT_DAMAGED, file_name(kept->files[i].id).text,
                                 "is missing");
    return true;
}

/* ---- Putting right ---- */

static int erase_block(struct io_file *file, uint64_t offset)
{
    struct blocks zeroes = {0};
    blocks_reserve(&zeroes, IO_BLOCK, 0);
    memset(zeroes.data, 0, IO_BLOCK);
    int error = file_write_synced(file, offset, (struct slice){zeroes.data, IO_BLOCK});
    blocks_release(&zeroes);
    return error;
}

static int open_tail(struct survey *survey)
{
    struct store *store = survey->store;
    struct tail *tail = &store->writer.tail;
    int error = io_open(store->io, file_name(tail->header.id).text, IO_DIRECT, &tail->file);
    if (error != 0)
        return error;
    if (!survey->torn)
        return io_sync(tail->file);
    io_log(store->io, IO_INFO, "dropped an unfinished write at the end of the log");
    io_reached(store->io, "torn write cut off");
    return erase_block(tail->file, tail->end);
}

/* Segments past the newest go at once: their names are about to be used again. */
static int retire_strays(struct survey *survey)
{
    struct store *store = survey->store;
    struct file_list dead = {0};
    int error = 0;
    for (size_t i = 0; i < survey->files.count && error == 0; i++) {
        struct data_file file = survey->files.files[i];
        if (file.id >= store->next_pack)
            store->next_pack = file.id + 1;
        if (file.id == FILE_SNAPSHOT || file_list_find(&store->catalog->files, file.id) ||
            file_list_find(&store->log.segments, file.id))
            continue;
        if (file.id > store->writer.metafile.newest_segment)
            error = io_remove(store->io, file_name(file.id).text);
        else
            file_list_add(&dead, file);
    }
    space_retire(store, &dead);
    file_list_release(&dead);
    io_remove(store->io, NAME_OWN_DRAFT);
    io_remove(store->io, NAME_RECEIVED_DRAFT);
    return error;
}

/* A process that was killed may have left what has just been read unsynced. */
static int put_right(struct survey *survey)
{
    struct store *store = survey->store;
    struct writer *writer = &store->writer;
    int error = io_sync_directory(store->io, ".");
    if (error == 0 && survey->has_meta)
        error = metafile_mend(writer->meta_file, survey->meta_bytes, &writer->metafile);
    if (error == 0 && store->log.segments.count > 0)
        error = open_tail(survey);
    return error != 0 ? error : retire_strays(survey);
}

static struct store *replace_by_damaged(struct store *store, const struct problem *finding)
{
    struct store *empty = store_new(store->io, &store->config);
    empty->meta = store->meta;
    empty->damage = *finding;
    store_free(store);
    if (empty->config.host != NULL)
        empty->config.host->reset(empty->config.host_context);
    return empty;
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
    struct survey survey = {.store = store_new(io, config), .window.io = io};
    bool sound = list_files(&survey) && read_meta(&survey) && read_snapshot(&survey) &&
                 check_kept_files(&survey) && survey_log(&survey);
    window_close(&survey.window);
    int error = sound ? put_right(&survey) : 0;
    blocks_release(&survey.meta_memory);
    file_list_release(&survey.files);

    struct store *store = survey.store;
    if (survey.verdict == VERDICT_DAMAGED)
        store = replace_by_damaged(store, &survey.finding);
    if (survey.verdict <= VERDICT_DAMAGED && error == 0 && (error = start(store)) == 0)
        return store;
    if (error != 0)
        store_describe_failure(problem, "sync files", error);
    else
        problem_set(problem, "%s", survey.finding.text);
    store_free(store);
    return NULL;
}
