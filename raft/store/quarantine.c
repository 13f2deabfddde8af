/* Moving the files of a damaged directory out of the way. */
#include "raft/store/internal.h"

#include <errno.h>
#include <stdio.h>

struct quarantine_folder {
    char name[32];
};

static int make_folder(struct io *io, struct quarantine_folder *folder)
{
    int error = -EEXIST;
    for (unsigned number = 1; error == -EEXIST; number++) {
        snprintf(folder->name, sizeof folder->name, "damaged-%u", number);
        error = io_make_directory(io, folder->name);
    }
    return error != 0 ? error : io_sync_directory(io, ".");
}

static int move_file(struct io *io, const struct quarantine_folder *folder, const char *name)
{
    char path[sizeof(struct quarantine_folder) + sizeof(struct file_name) + 1];
    snprintf(path, sizeof path, "%s/%s", folder->name, name);
    int error = io_rename(io, name, path);
    return error == -ENOENT ? 0 : error;
}

static int sync_moves(struct io *io, const struct quarantine_folder *folder)
{
    int error = io_sync_directory(io, folder->name);
    return error != 0 ? error : io_sync_directory(io, ".");
}

static void note_file(void *files, const char *name)
{
    uint32_t id;
    if (file_parse_name(name, &id))
        file_list_add(files, (struct data_file){.id = id});
}

/* The metadata goes first: without it, whatever else is left counts as damaged. */
int quarantine_move_files(struct io *io)
{
    struct quarantine_folder folder;
    struct file_list files = {0};
    int error = make_folder(io, &folder);
    if (error == 0)
        error = move_file(io, &folder, NAME_META);
    if (error == 0)
        error = sync_moves(io, &folder);
    if (error == 0)
        error = io_list(io, note_file, &files);
    for (size_t i = 0; i < files.count && error == 0; i++)
        error = move_file(io, &folder, file_name(files.files[i].id).text);
    file_list_release(&files);
    return error != 0 ? error : sync_moves(io, &folder);
}

const char *store_damage(const struct store *store)
{
    return store->damage.text[0] != '\0' ? store->damage.text : NULL;
}

bool store_abandon(struct store *store, const char *reason)
{
    if (store_writing(store) || store->taking || store->installing || store->holds > 0)
        return false;
    problem_set(&store->damage, "%s", reason);
    store->awaited_repair.text[0] = '\0';
    fetch_forget(store, UINT64_MAX);
    memory_log_restart(&store->log, 0);
    file_list_release(&store->log.segments);
    store->log.first_segment = 1;
    store->writer.metafile.newest_segment = 0;
    store->writer.meta_changed = store->repair_wanted = store->compaction_wanted = false;
    store->marker.latest = (struct sync_mark){0};
    file_list_release(&store->space.spares);
    file_list_release(&store->space.to_remove);
    store_forget_snapshot(store);
    return true;
}

void store_quarantine(struct store *store)
{
    INVARIANT(store_damage(store) != NULL);
    store->damage.text[0] = '\0';
    store->meta = (struct store_meta){0};
    store->writer.quarantine_wanted = true;
    io_reached(store->io, "damaged directory quarantined");
}
