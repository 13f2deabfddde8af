/* Free space, the spare segments, and the removal of dead files. */
#include "raft/store/internal.h"

#include <errno.h>

enum { SEGMENT_BYTES_MIN = 2 * IO_BLOCK, SEGMENT_BYTES_MAX = 1 << 30, REMOVALS_PER_TASK = 16 };

static uint64_t reserve_bytes(const struct store *store)
{
    return lesser(store->config.tuning.reserve_bytes, store->space.disk.total_bytes / 4) +
           2 * store->snapshot_file_bytes;
}

/* Ending a shortage takes one segment more than beginning it, so that the state does not flap. */
static bool is_short(const struct store *store)
{
    const struct space_manager *space = &store->space;
    return space->full || space->disk.free_bytes + space->spares.bytes <
                              reserve_bytes(store) +
                                  (space->short_of_disk ? store->config.tuning.segment_bytes : 0);
}

/* The log must leave most of a small filesystem to messages, and what is in flight when the disk
 * runs short must fit the reserve. */
void space_start(struct store *store, struct disk_space disk)
{
    struct replica_tuning *tuning = &store->config.tuning;
    uint64_t segment_max = lesser(disk.total_bytes / 32, SEGMENT_BYTES_MAX);
    tuning->segment_bytes =
        greater(blocks_floor(lesser(tuning->segment_bytes, segment_max)), SEGMENT_BYTES_MIN);
    tuning->snapshot_bytes = lesser(tuning->snapshot_bytes, disk.total_bytes / 8);
    tuning->trailing_bytes = lesser(tuning->trailing_bytes, disk.total_bytes / 16);
    uint64_t in_flight_max = greater(disk.total_bytes / 16, SEGMENT_BYTES_MIN);
    tuning->backlog_bytes = lesser(tuning->backlog_bytes, in_flight_max);
    tuning->entry_bytes = (uint32_t)lesser(tuning->entry_bytes, in_flight_max / 4);
    store->space.disk = disk;
    store->space.short_of_disk = is_short(store);
}

const struct replica_tuning *store_tuning(const struct store *store)
{
    return &store->config.tuning;
}

void space_measured(struct store *store, struct disk_space disk)
{
    struct space_manager *space = &store->space;
    space->disk = disk;
    if (space->short_of_disk == is_short(store))
        return;
    space->short_of_disk = !space->short_of_disk;
    if (space->short_of_disk) {
        io_log(
            store->io, IO_WARNING,
            "the disk is nearly full, so sends are refused; consume messages or free some space");
        io_reached(store->io, "short of disk");
    } else {
        io_log(store->io, IO_INFO, "the disk has room again");
    }
    store_wake(store);
    store->config.events->space_changed(store->config.context);
}

void space_note_write(struct store *store, int error)
{
    struct space_manager *space = &store->space;
    if (space->full == error_is_full_disk(error))
        return;
    space->full = !space->full;
    if (space->full) {
        io_log(store->io, IO_ERROR,
               "the disk is full (%s), so this node stores nothing; free some space, and it goes "
               "on by itself",
               strerror(-error));
        io_reached(store->io, "write waits for room");
    } else if (error == 0) {
        io_log(store->io, IO_INFO, "the disk takes writes again");
    }
    space->short_of_disk |= space->full;
    space->stale = true;
    store_wake(store);
    store->config.events->space_changed(store->config.context);
}

struct store_space store_space(const struct store *store)
{
    const struct space_manager *space = &store->space;
    uint64_t disk_bytes = METAFILE_BYTES + store->snapshot_file_bytes + store->log.segments.bytes +
                          store->catalog->files.bytes + space->spares.bytes +
                          space->to_remove.bytes + space->removing.bytes;
    return (struct store_space){disk_bytes, space->full ? 0 : space->disk.free_bytes,
                                space->short_of_disk, space->full, reserve_bytes(store)};
}

/* A snapshot builds a second catalog, whose arrays grow by doubling. */
uint64_t store_index_bytes(const struct store *store)
{
    return 3 * (store->catalog->count * sizeof(struct catalog_row) + store->catalog->bits.size);
}

struct snapshot_writer space_new_snapshot_writer(struct store *store, const char *name)
{
    return (struct snapshot_writer){.io = store->io,
                                    .name = name,
                                    .pack_bytes = store->config.tuning.segment_bytes,
                                    .next_pack = &store->next_pack};
}

/* ---- Dead files ---- */

/* Under load, keeps enough spare segments to log until the next snapshot frees more. */
static size_t spares_wanted(const struct store *store)
{
    const struct replica_tuning *tuning = &store->config.tuning;
    if (store->space.full || store->space.disk.free_bytes < reserve_bytes(store))
        return 0;
    return store_is_idle(store) ? 1 : tuning->snapshot_bytes / tuning->segment_bytes + 2;
}

void space_retire(struct store *store, const struct file_list *files)
{
    struct space_manager *space = &store->space;
    for (size_t i = 0; i < files->count; i++) {
        struct data_file file = files->files[i];
        bool reusable = file.id < FILE_FIRST_PACK && file.size > 0 &&
                        file.size <= store->config.tuning.segment_bytes;
        file_list_add(reusable ? &space->spares : &space->to_remove, file);
    }
    store_wake(store);
}

static void remove_and_measure(void *owner, struct io *io)
{
    struct space_manager *space = owner;
    space->error = 0;
    for (size_t i = 0; i < space->removing.count; i++) {
        int error = io_remove(io, file_name(space->removing.files[i].id).text);
        if (error != 0 && error != -ENOENT)
            space->error = error;
    }
    if (io_free_space(io, &space->found.free_bytes, &space->found.total_bytes) != 0)
        space->found.total_bytes = 0;
}

static void removed_and_measured(struct store *store, void *owner)
{
    struct space_manager *space = owner;
    /* A filesystem that never overwrites in place needs room even to remove a file. */
    if (error_is_full_disk(space->error)) {
        file_list_add_all(&space->to_remove, &space->removing);
        file_list_release(&space->removing);
        return;
    }
    if (space->error != 0) {
        store_fail(store, "remove a file", space->error);
        return;
    }
    file_list_release(&space->removing);
    if (space->to_remove.count > 0)
        store_wake(store);
    if (space->found.total_bytes > 0)
        space_measured(store, space->found);
}

void space_advance(struct store *store)
{
    struct space_manager *space = &store->space;
    if (space->task.running)
        return;
    while (space->spares.count > spares_wanted(store))
        file_list_add(&space->to_remove, file_list_pop(&space->spares));
    /* Until an install is durable, the files that it replaces are still the node's state. */
    while (space->to_remove.count > 0 && space->removing.count < REMOVALS_PER_TASK &&
           store->installing == NULL)
        file_list_add(&space->removing, file_list_pop(&space->to_remove));
    if (space->removing.count == 0 && !space->stale)
        return;
    space->stale = false;
    store_run(store, &space->task, IO_LANE_BACKGROUND, space, remove_and_measure,
              removed_and_measured);
}
