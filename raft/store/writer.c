/* Writing metadata and entries: one write and sync at a time, so only the last can be torn. */
#include "raft/store/internal.h"

#include <errno.h>

enum {
    /* A sync is far quicker when the file did not grow. So a small write that has to grow it adds
     * zeroes, for those after it to land on. They also keep a quiet node going for a while on a
     * disk that something else has filled. */
    SMALL_WRITE_BYTES = 32 << 10,
    ZEROES_BYTES = IO_SECTOR_MAX,
    ZEROES_AHEAD_BYTES = 2 << 20,
    /* Only a quick disk uses up its zeroes this soon. It gets twice as many, half as often. */
    ZEROES_SOON_US = 500000,
    ZEROES_PARTS_MAX = 2 * ZEROES_AHEAD_BYTES / ZEROES_BYTES,
};

/* ---- Off the loop ---- */

static int open_segment(struct log_writer *writer, struct io *io)
{
    struct log_tail *tail = &writer->tail;
    struct file_name name = file_name(tail->header.id);
    file_close(&tail->file);
    if (writer->spare.size > 0 && io_rename(io, file_name(writer->spare.id).text, name.text) == 0)
        tail->size = writer->spare.size;
    int error = io_open(io, name.text, IO_CREATE | IO_DIRECT, &tail->file);
    if (error != 0)
        return error;
    struct blocks header = {0};
    blocks_reserve(&header, IO_BLOCK, 0);
    segment_store_header(header.data, &tail->header);
    error = io_write(tail->file, 0, &(struct slice){header.data, IO_BLOCK}, 1);
    blocks_release(&header);
    return error;
}

static int write_zeroes(struct log_tail *tail, uint64_t segment_bytes, uint64_t most_parts)
{
    struct slice parts[ZEROES_PARTS_MAX];
    size_t count = 0;
    for (; count < most_parts && tail->size < segment_bytes; count++) {
        parts[count] = blocks_of_zeroes(lesser(ZEROES_BYTES, segment_bytes - tail->size));
        tail->size += parts[count].size;
    }
    int error = count > 0 ? io_write(tail->file, tail->end, parts, count) : 0;
    if (!error_is_full_disk(error))
        return error;
    int64_t size = io_file_size(tail->file);
    tail->size = size < 0 ? tail->end : (uint64_t)size;
    return 0;
}

/* Among large writes zeroes would only be written twice. So a large write withholds them all, and
 * each small one gives back its own size. */
static uint64_t allow_zeroes(struct log_writer *writer, uint64_t written_bytes)
{
    if (written_bytes >= SMALL_WRITE_BYTES)
        writer->zeroes_withheld_bytes = ZEROES_AHEAD_BYTES;
    else
        writer->zeroes_withheld_bytes -= lesser(writer->zeroes_withheld_bytes, written_bytes);
    return (ZEROES_AHEAD_BYTES - writer->zeroes_withheld_bytes) / ZEROES_BYTES;
}

static int write_stripe(struct log_writer *writer, struct io *io)
{
    struct log_tail *tail = &writer->tail;
    struct stripe *stripe = &writer->stripe;
    stripe_encode(stripe, tail->header.salt, (uint32_t)tail->end, io_sector_bytes(io));
    int error = io_write(tail->file, tail->end, stripe->parts, stripe->part_count);
    if (error != 0)
        return error;
    tail->end += stripe_bytes(stripe);
    bool grew = tail->end > tail->size;
    tail->size = greater(tail->size, tail->end);
    uint64_t parts = allow_zeroes(writer, stripe_bytes(stripe));
    if (grew && parts > 0) {
        if (writer->zeroes_withheld_bytes == 0 && writer->started_us < writer->zeroes_soon_until_us)
            parts *= 2;
        writer->zeroes_soon_until_us = writer->started_us + ZEROES_SOON_US;
        error = write_zeroes(tail, writer->segment_bytes, parts);
    }
    if (error == 0)
        error = io_sync(tail->file);
    writer->measured =
        grew && io_free_space(io, &writer->space.free_bytes, &writer->space.total_bytes) == 0;
    return error;
}

/* Whether the task's new segment is synced. Only then may the metadata name it, even in a retry,
 * and from then on it is not written again, since a power cut could tear its header. */
static bool new_segment_is_synced(const struct log_writer *writer)
{
    return writer->starts_segment && writer->metafile.newest_segment == writer->tail.header.id;
}

static int sync_new_segment(struct log_writer *writer, struct io *io)
{
    int error = open_segment(writer, io);
    if (error == 0)
        error = write_stripe(writer, io);
    if (error == 0)
        error = io_sync_directory(io, ".");
    if (error == 0)
        writer->metafile.newest_segment = writer->tail.header.id;
    return error;
}

/* Until the metadata names it, a new segment is a stray file that the next start removes. */
static int write_new_segment(struct log_writer *writer, struct io *io)
{
    int error = new_segment_is_synced(writer) ? 0 : sync_new_segment(writer, io);
    return error != 0 ? error : metafile_save(io, &writer->meta_file, &writer->metafile);
}

/* After a failure this can run again, and then writes its unsynced bytes again: a failed sync
 * may have dropped them. */
static void write_all(void *owner, struct io *io)
{
    struct log_writer *writer = owner;
    uint64_t end = writer->tail.end;
    if (writer->quarantines)
        file_close(&writer->meta_file);
    int error = writer->quarantines && !writer->quarantined ? quarantine_move_files(io) : 0;
    writer->quarantined = writer->quarantines && error == 0;
    if (error == 0 && writer->saves_meta)
        error = metafile_save(io, &writer->meta_file, &writer->metafile);
    if (error == 0 && writer->stripe.count > 0)
        error = writer->starts_segment ? write_new_segment(writer, io) : write_stripe(writer, io);
    if (error != 0 && !new_segment_is_synced(writer))
        writer->tail.end = end;
    writer->error = error;
}

/* ---- On the loop ---- */

static void choose_segment(struct store *store)
{
    struct log_writer *writer = &store->writer;
    struct log_tail *tail = &writer->tail;
    struct file_list *spares = &store->space.spares;
    writer->starts_segment = true;
    writer->spare = spares->count > 0 ? file_list_pop(spares) : (struct data_file){0};
    if (writer->spare.size > 0)
        io_reached(store->io, "segment reused");
    tail->header.id = writer->metafile.newest_segment + 1;
    tail->header.previous_end = store->log.segments.count > 0 ? (uint32_t)tail->end : 0;
    io_random(store->io, &tail->header.salt, sizeof tail->header.salt);
    tail->end = IO_BLOCK;
    tail->size = 0;
    tail->bad_header = false;
}

static uint64_t room_in_tail(const struct log_writer *writer)
{
    return writer->segment_bytes - lesser(writer->segment_bytes, writer->tail.end);
}

static void gather_entries(struct store *store)
{
    struct log_writer *writer = &store->writer;
    uint64_t index = store->log.synced + 1, last = store_last_index(store);
    if (index > last)
        return;
    struct entry *first = memory_log_slot(&store->log, index)->entry;
    if (store->log.segments.count == 0 || writer->tail.bad_header ||
        writer->tail.end % io_sector_bytes(store->io) != 0 ||
        !stripe_add(&writer->stripe, first, room_in_tail(writer))) {
        choose_segment(store);
        stripe_add(&writer->stripe, first, UINT64_MAX);
    }
    while (++index <= last &&
           stripe_add(&writer->stripe, memory_log_slot(&store->log, index)->entry,
                      room_in_tail(writer)))
        continue;
}

/* Hands what is queued to the task. False if there is nothing. */
static bool prepare(struct store *store)
{
    struct log_writer *writer = &store->writer;
    writer->quarantines = writer->quarantine_wanted;
    writer->saves_meta = writer->meta_changed;
    writer->quarantine_wanted = writer->meta_changed = writer->starts_segment = writer->measured =
        false;
    writer->quarantined = false;
    writer->metafile.meta = store->meta;
    writer->metafile.version = store->version;
    writer->segment_bytes = store->config.tuning.segment_bytes;
    writer->intact_index = UINT64_MAX;
    gather_entries(store);
    return writer->quarantines || writer->saves_meta || writer->stripe.count > 0;
}

static void finish(struct store *store)
{
    struct log_writer *writer = &store->writer;
    struct stripe *stripe = &writer->stripe;
    if (writer->saves_meta)
        writer->saved_version = writer->metafile.version;
    if (stripe->count == 0)
        return;
    if (!writer->starts_segment)
        file_list_pop(&store->log.segments);
    file_list_add(&store->log.segments,
                  (struct data_file){writer->tail.header.id, writer->tail.size});
    for (size_t i = 0; i < stripe->count && stripe->entries[i]->index <= writer->intact_index;
         i++) {
        struct log_slot *slot = memory_log_slot(&store->log, ++store->log.synced);
        slot->location.file = writer->tail.header.id;
        slot->location.offset = stripe->offsets[i];
    }
    const struct entry *last = stripe->entries[stripe->count - 1];
    sync_mark_move(store, last->index, last->term);
    stripe_clear(stripe);
    memory_log_move_to_cache(store);
}

static void written(struct store *store, void *owner)
{
    struct log_writer *writer = owner;
    /* Nothing may follow a failed write, and its metadata must not count as synced. */
    writer->task.running = writer->error != 0;
    writer->awaits_room = error_is_full_disk(writer->error);
    space_note_write(store, writer->error);
    if (writer->error != 0) {
        if (!writer->awaits_room)
            store_fail(store, "write the log", writer->error);
        return;
    }
    finish(store);
    writer->reporting = true;
    if (writer->measured)
        space_measured(store, writer->space);
    store->config.events->written(store->config.context,
                                  io_monotonic_us(store->io) - writer->started_us);
    writer->reporting = false;
    store_write(store);
    if (store->taking != NULL || store->installing != NULL || !list_empty(&store->receivers))
        store_wake(store);
}

static void start_job(struct store *store)
{
    struct log_writer *writer = &store->writer;
    writer->task.running = false;
    store_run(store, &writer->task, IO_LANE_LOG, writer, write_all, written);
}

static void overwritten(struct io_job *job, bool cancelled)
{
    struct store *store = CONTAINER_OF(job, struct store, writer.overwrite.job);
    struct log_writer *writer = &store->writer;
    if (cancelled)
        return;
    writer->error = writer->overwrite.error;
    if (writer->error == -EAGAIN) {
        io_reached(store->io, "synced write handed to a job");
        start_job(store);
        return;
    }
    if (writer->error == 0) {
        writer->tail.end += stripe_bytes(&writer->stripe);
        allow_zeroes(writer, stripe_bytes(&writer->stripe));
    }
    written(store, writer);
}

/* Most writes are one stripe on bytes that the file already has. False for any other. */
static bool start_overwrite(struct store *store)
{
    struct log_writer *writer = &store->writer;
    struct log_tail *tail = &writer->tail;
    struct stripe *stripe = &writer->stripe;
    uint32_t sector_bytes = io_sector_bytes(store->io);
    if (writer->quarantines || writer->saves_meta || writer->starts_segment ||
        stripe->count + 2 > IO_SYNCED_PARTS_MAX ||
        tail->end + stripe_bytes(stripe) + sector_bytes > tail->size ||
        !io_can_write_synced(store->io))
        return false;
    stripe_encode(stripe, tail->header.salt, (uint32_t)tail->end, sector_bytes);
    writer->task.running = true;
    writer->overwrite = (struct io_synced_write){.job.done = overwritten,
                                                 .file = tail->file,
                                                 .offset = tail->end,
                                                 .parts = stripe->parts,
                                                 .count = stripe->part_count,
                                                 .urgent = !writer->leading};
    io_write_synced(store->io, &writer->overwrite);
    return true;
}

void store_write(struct store *store)
{
    struct log_writer *writer = &store->writer;
    if (writer->task.running || writer->reporting || !prepare(store))
        return;
    writer->started_us = io_monotonic_us(store->io);
    if (!start_overwrite(store))
        start_job(store);
}

void writer_tick(struct store *store)
{
    struct log_writer *writer = &store->writer;
    if (!writer->awaits_room)
        return;
    writer->awaits_room = false;
    writer->started_us = io_monotonic_us(store->io);
    start_job(store);
}

void store_set_leading(struct store *store, bool leading)
{
    store->writer.leading = leading;
}

bool store_writing(const struct store *store)
{
    return store->writer.task.running;
}

bool store_write_blocking(struct store *store, struct problem *problem)
{
    struct log_writer *writer = &store->writer;
    INVARIANT(!writer->task.running);
    while (prepare(store)) {
        write_all(writer, store->io);
        if (writer->error != 0) {
            store_describe_failure(problem, "write the log", writer->error);
            return false;
        }
        finish(store);
    }
    return true;
}

void writer_free(struct log_writer *writer)
{
    stripe_clear(&writer->stripe);
    blocks_release(&writer->stripe.memory);
    file_close(&writer->tail.file);
    file_close(&writer->meta_file);
}

/* ---- Metadata ---- */

const struct store_meta *store_meta(const struct store *store)
{
    return &store->meta;
}

void store_save_meta(struct store *store, const struct store_meta *meta)
{
    INVARIANT(store_damage(store) == NULL);
    store->meta = *meta;
    store->writer.meta_changed = true;
}

void store_set_version(struct store *store, uint32_t version)
{
    if (version <= store->version || store_damage(store) != NULL)
        return;
    store->version = version;
    store->writer.meta_changed = true;
}

bool store_meta_synced(const struct store *store)
{
    const struct log_writer *writer = &store->writer;
    return !writer->meta_changed && !writer->quarantine_wanted &&
           !(writer->task.running && (writer->saves_meta || writer->quarantines));
}
