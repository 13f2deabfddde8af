#include "raft/store/snapshot_writer.h"

enum {
    WRITE_BYTES = 64 << 10,
    /* Much unsynced data would hold up the log's syncs on the same filesystem. */
    SYNC_BYTES = 4 << 20,
    ROWS_CHUNK_BYTES = 256 << 10,
};

/* ---- One file ---- */

static void output_write(struct draft *draft, struct draft_output *output, struct slice bytes)
{
    struct slice parts[] = {buffer_slice(&output->pending), bytes};
    uint64_t offset = output->size - output->pending.size - bytes.size;
    if (draft->error == 0 && offset < output->size)
        draft->error = io_write(output->file, offset, parts, 2);
    output->pending.size = 0;
}

static void output_sync(struct draft *draft, struct draft_output *output)
{
    output_write(draft, output, (struct slice){0});
    if (draft->error == 0)
        draft->error = io_sync(output->file);
    output->synced_size = output->size;
}

static void output_put(struct draft *draft, struct draft_output *output, struct slice bytes)
{
    output->size += bytes.size;
    if (output->pending.size + bytes.size < WRITE_BYTES)
        put_raw(&output->pending, bytes.data, bytes.size);
    else
        output_write(draft, output, bytes);
    if (output->size - output->synced_size >= SYNC_BYTES)
        output_sync(draft, output);
}

static void output_open(struct draft *draft, struct draft_output *output, const char *name,
                        const char *kind)
{
    uint8_t preamble[PREAMBLE_BYTES];
    if (draft->error == 0)
        draft->error = io_open(draft->io, name, IO_CREATE, &output->file);
    if (draft->error == 0 && io_file_size(output->file) != 0)
        draft->error = io_truncate(output->file, 0);
    output->size = output->synced_size = 0;
    preamble_store(preamble, kind);
    output_put(draft, output, (struct slice){preamble, sizeof preamble});
}

static void output_finish(struct draft *draft, struct draft_output *output)
{
    if (output->file != NULL)
        output_sync(draft, output);
    file_close(&output->file);
}

/* ---- The snapshot's file ---- */

static void put_chunk(struct draft *draft, struct slice sealed, size_t plain_bytes)
{
    if (draft->snapshot.size == 0)
        output_open(draft, &draft->snapshot, draft->name, SNAPSHOT_KIND);
    output_put(draft, &draft->snapshot, sealed);
    draft->chain = load_u64(sealed.data);
    draft->plain_bytes += plain_bytes;
}

void draft_put(struct draft *draft, enum chunk_kind kind, struct slice plain)
{
    chunk_seal(&draft->sealed, kind, plain, &draft->chain);
    put_chunk(draft, buffer_slice(&draft->sealed), plain.size);
}

static void put_plain(struct draft *draft, enum chunk_kind kind)
{
    draft_put(draft, kind, buffer_slice(&draft->plain));
    draft->plain.size = 0;
}

void draft_put_description(struct draft *draft, const struct description *description)
{
    description_put(description, &draft->plain);
    put_plain(draft, CHUNK_DESCRIPTION);
}

void draft_put_sealed(struct draft *draft, const struct chunk *chunk)
{
    put_chunk(draft, chunk->sealed, chunk->plain_bytes);
}

/* ---- Packs ---- */

struct place draft_pack(struct draft *draft, const struct entry *entry)
{
    struct draft_output *pack = &draft->pack;
    if (draft->packs.count == 0 || pack->size >= draft->pack_bytes) {
        output_finish(draft, pack);
        file_list_add(&draft->packs, (struct data_file){.id = *draft->next_pack});
        output_open(draft, pack, file_name((*draft->next_pack)++).text, "pak");
    }
    struct data_file file = file_list_pop(&draft->packs);
    struct place place = {file.id, (uint32_t)pack->size, (uint32_t)entry->encoded.size};
    output_put(draft, pack, entry->encoded);
    file_list_add(&draft->packs, (struct data_file){file.id, pack->size});
    return place;
}

/* ---- Ending ---- */

void draft_put_catalog(struct draft *draft, struct catalog *catalog)
{
    output_finish(draft, &draft->pack);
    if (draft->error == 0 && draft->packs.count > 0)
        draft->error = io_sync_directory(draft->io, ".");
    file_list_add_all(&catalog->files, &draft->packs);
    file_list_sort(&catalog->files);
    for (size_t row = 0; row < catalog->count;) {
        row = catalog_put_rows(catalog, row, ROWS_CHUNK_BYTES, &draft->plain);
        put_plain(draft, CHUNK_ROWS);
    }
    catalog_put_files(catalog, &draft->plain);
    put_plain(draft, CHUNK_FILES);
    output_write(draft, &draft->snapshot, (struct slice){0});
}

void draft_commit(struct draft *draft, struct log_start start)
{
    log_start_put(start, &draft->plain);
    put_plain(draft, CHUNK_END);
    output_finish(draft, &draft->snapshot);
    if (draft->error == 0)
        draft->error = io_rename(draft->io, draft->name, file_name(FILE_SNAPSHOT).text);
    draft->renamed = draft->error == 0;
    if (draft->renamed)
        draft->error = io_sync_directory(draft->io, ".");
}

void draft_abandon(struct draft *draft)
{
    file_close(&draft->snapshot.file);
    file_close(&draft->pack.file);
    io_remove(draft->io, draft->name);
}

void draft_release(struct draft *draft)
{
    file_close(&draft->snapshot.file);
    file_close(&draft->pack.file);
    buffer_release(&draft->snapshot.pending);
    buffer_release(&draft->pack.pending);
    buffer_release(&draft->plain);
    buffer_release(&draft->sealed);
    file_list_release(&draft->packs);
}
