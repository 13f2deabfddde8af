#include "raft/store/snapshot_writer.h"

enum {
    WRITE_BYTES = 64 << 10,
    /* Much unsynced data would hold up the log's syncs on the same filesystem. */
    SYNC_BYTES = 4 << 20,
    ROWS_CHUNK_BYTES = 256 << 10,
};

/* ---- Buffered writes ---- */

static void buffered_write(struct snapshot_writer *output, struct buffered_file *file,
                           struct slice bytes)
{
    struct slice parts[] = {buffer_slice(&file->pending), bytes};
    uint64_t offset = file->size - file->pending.size - bytes.size;
    if (output->error == 0 && offset < file->size)
        output->error = io_write(file->file, offset, parts, 2);
    file->pending.size = 0;
}

static void buffered_sync(struct snapshot_writer *output, struct buffered_file *file)
{
    buffered_write(output, file, (struct slice){0});
    if (output->error == 0)
        output->error = io_sync(file->file);
    file->synced_size = file->size;
}

static void buffered_put(struct snapshot_writer *output, struct buffered_file *file,
                         struct slice bytes)
{
    file->size += bytes.size;
    if (file->pending.size + bytes.size < WRITE_BYTES)
        put_raw(&file->pending, bytes.data, bytes.size);
    else
        buffered_write(output, file, bytes);
    if (file->size - file->synced_size >= SYNC_BYTES)
        buffered_sync(output, file);
}

static void buffered_open(struct snapshot_writer *output, struct buffered_file *file,
                          const char *name, const char *kind)
{
    uint8_t preamble[PREAMBLE_BYTES];
    if (output->error == 0)
        output->error = io_open(output->io, name, IO_CREATE, &file->file);
    if (output->error == 0 && io_file_size(file->file) != 0)
        output->error = io_truncate(file->file, 0);
    file->size = file->synced_size = 0;
    preamble_store(preamble, kind, STORE_FORMAT_VERSION);
    buffered_put(output, file, (struct slice){preamble, sizeof preamble});
}

static void buffered_finish(struct snapshot_writer *output, struct buffered_file *file)
{
    if (file->file != NULL)
        buffered_sync(output, file);
    file_close(&file->file);
}

/* ---- The snapshot's file ---- */

static void put_chunk(struct snapshot_writer *output, struct slice sealed, size_t plain_bytes)
{
    if (output->snapshot.size == 0)
        buffered_open(output, &output->snapshot, output->name, SNAPSHOT_KIND);
    buffered_put(output, &output->snapshot, sealed);
    output->chain = load_u64(sealed.data);
    output->plain_bytes += plain_bytes;
}

void snapshot_writer_put(struct snapshot_writer *output, enum chunk_kind kind, struct slice plain)
{
    chunk_seal(&output->sealed, kind, plain, &output->chain);
    put_chunk(output, buffer_slice(&output->sealed), plain.size);
}

static void put_plain(struct snapshot_writer *output, enum chunk_kind kind)
{
    snapshot_writer_put(output, kind, buffer_slice(&output->plain));
    output->plain.size = 0;
}

void snapshot_writer_put_description(struct snapshot_writer *output,
                                     const struct snapshot_description *description)
{
    description_put(description, &output->plain);
    put_plain(output, CHUNK_DESCRIPTION);
}

void snapshot_writer_put_sealed(struct snapshot_writer *output, const struct snapshot_chunk *chunk)
{
    put_chunk(output, chunk->sealed, chunk->plain_bytes);
}

/* ---- Packs ---- */

struct entry_location snapshot_writer_pack(struct snapshot_writer *output,
                                           const struct entry *entry)
{
    struct buffered_file *pack = &output->pack;
    if (output->packs.count == 0 || pack->size >= output->pack_bytes) {
        buffered_finish(output, pack);
        file_list_add(&output->packs, (struct data_file){.id = *output->next_pack});
        buffered_open(output, pack, file_name((*output->next_pack)++).text, "pak");
    }
    struct data_file file = file_list_pop(&output->packs);
    struct entry_location location = {file.id, (uint32_t)pack->size, (uint32_t)entry->encoded.size};
    buffered_put(output, pack, entry->encoded);
    file_list_add(&output->packs, (struct data_file){file.id, pack->size});
    return location;
}

/* ---- Ending ---- */

void snapshot_writer_put_catalog(struct snapshot_writer *output, struct catalog *catalog)
{
    buffered_finish(output, &output->pack);
    if (output->error == 0 && output->packs.count > 0)
        output->error = io_sync_directory(output->io, ".");
    file_list_add_all(&catalog->files, &output->packs);
    file_list_sort(&catalog->files);
    for (size_t row = 0; row < catalog->count;) {
        row = catalog_put_rows(catalog, row, ROWS_CHUNK_BYTES, &output->plain);
        put_plain(output, CHUNK_ROWS);
    }
    catalog_put_files(catalog, &output->plain);
    put_plain(output, CHUNK_FILES);
    buffered_sync(output, &output->snapshot);
}

void snapshot_writer_commit(struct snapshot_writer *output, struct log_start start)
{
    uint64_t size = output->snapshot.size, chain = output->chain;
    log_start_put(start, &output->plain);
    put_plain(output, CHUNK_END);
    buffered_sync(output, &output->snapshot);
    if (output->error == 0 && !output->renamed)
        output->error = io_rename(output->io, output->name, file_name(FILE_SNAPSHOT).text);
    output->renamed |= output->error == 0;
    if (output->error == 0)
        output->error = io_sync_directory(output->io, ".");
    if (output->error == 0) {
        file_close(&output->snapshot.file);
        return;
    }
    output->snapshot.size = output->snapshot.synced_size = size;
    output->chain = chain;
}

void snapshot_writer_abandon(struct snapshot_writer *output)
{
    file_close(&output->snapshot.file);
    file_close(&output->pack.file);
    io_remove(output->io, output->name);
}

void snapshot_writer_release(struct snapshot_writer *output)
{
    file_close(&output->snapshot.file);
    file_close(&output->pack.file);
    buffer_release(&output->snapshot.pending);
    buffer_release(&output->pack.pending);
    buffer_release(&output->plain);
    buffer_release(&output->sealed);
    file_list_release(&output->packs);
}
