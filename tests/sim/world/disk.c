/* The file functions of the seam, and the faults of a disk. */
#include "tests/sim/world/internal.h"

#include <errno.h>
#include <stdlib.h>

struct io_file {
    struct machine *machine;
    struct content *content; /* NULL once the machine's stop has closed the file. */
    bool direct;
    struct list link;
};

void disk_init(struct machine *machine)
{
    machine->disk.settings = (struct disk_settings){
        .job_min_us = 100,
        .job_max_us = 1000,
        .sector_bytes = IO_BLOCK,
        .capacity_bytes = UINT64_C(1) << 40,
    };
    list_init(&machine->disk.files);
}

struct disk_settings *disk_settings(struct machine *machine)
{
    return &machine->disk.settings;
}

struct disk_counts disk_counts(const struct machine *machine)
{
    return machine->disk.counts;
}

static uint64_t whole_blocks(uint64_t size)
{
    return (size + IO_BLOCK - 1) / IO_BLOCK * IO_BLOCK;
}

uint64_t disk_used_bytes(const struct machine *machine)
{
    const struct name_table *table = &machine->disk.names.seen;
    uint64_t used = 0;
    for (size_t i = 0; i < table->count; i++)
        used += whole_blocks(table->names[i].content->bytes.size);
    return used;
}

static uint64_t free_bytes_of(const struct machine *machine)
{
    uint64_t used = disk_used_bytes(machine), capacity = machine->disk.settings.capacity_bytes;
    return used < capacity ? (capacity - used) / IO_BLOCK * IO_BLOCK : 0;
}

void disk_wipe(struct machine *machine)
{
    require(!machine_running(machine), "only a stopped machine is wiped");
    names_clear(&machine->disk.names);
}

const char *disk_file_name(const struct machine *machine, size_t index)
{
    const struct name_table *table = &machine->disk.names.seen;
    for (size_t i = 0; i < table->count; i++)
        if (!table->names[i].content->is_folder && index-- == 0)
            return table->names[i].text;
    return NULL;
}

struct buffer *disk_file(struct machine *machine, const char *name)
{
    struct content *content = names_find(&machine->disk.names, name);
    return content && !content->is_folder ? &content->bytes : NULL;
}

void disk_corrupt(struct machine *machine, const char *name, uint64_t offset)
{
    struct buffer *bytes = disk_file(machine, name);
    require(bytes != NULL && offset < bytes->size, "only a byte that exists can be corrupted");
    bytes->data[offset] ^= (uint8_t)(1u << world_between(machine->world, 0, 7));
    world_count(machine->world, "fault: bit flipped");
}

void disk_break_block(struct machine *machine, const char *name, uint64_t offset)
{
    names_find(&machine->disk.names, name)->unreadable_end = whole_blocks(offset + 1);
    world_count(machine->world, "fault: unreadable block");
}

uint32_t io_sector_bytes(struct io *io)
{
    return io->machine->disk.settings.sector_bytes;
}

void disk_lose_power(struct machine *machine)
{
    struct names *names = &machine->disk.names;
    enum power_loss loss = machine->disk.settings.power_loss;
    names_lose(names, machine->world, loss);
    for (size_t i = 0; i < names->seen.count; i++) {
        if (loss == LOSE_SOME && machine->disk.settings.sector_bytes > IO_BLOCK)
            content_tear_sectors(names->seen.names[i].content, machine->disk.settings.sector_bytes);
        content_lose(names->seen.names[i].content, machine->world, loss);
    }
}

void disk_close_files(struct machine *machine)
{
    LIST_EACH(link, &machine->disk.files)
    {
        struct io_file *file = CONTAINER_OF(link, struct io_file, link);
        if (file->content != NULL)
            content_release(file->content);
        file->content = NULL;
    }
}

void disk_forget_files(struct machine *machine)
{
    disk_close_files(machine);
    LIST_EACH(link, &machine->disk.files)
    {
        free(CONTAINER_OF(link, struct io_file, link));
    }
    list_init(&machine->disk.files);
}

static bool can_use(const struct machine *machine)
{
    require(machine->activity != IN_LOOP || machine->state == MACHINE_DYING,
            "files are not used on the loop");
    return machine->state != MACHINE_DYING;
}

static bool can_use_file(const struct io_file *file)
{
    return can_use(file->machine) && file->content != NULL;
}

static bool runs_out(unsigned *countdown)
{
    return *countdown > 0 && --*countdown == 0;
}

/* False if the machine stops in place of this change. */
static bool survives_change(struct machine *machine)
{
    if (!runs_out(&machine->disk.stop_in))
        return true;
    world_count(machine->world, machine->activity == IN_JOB ? "fault: stop inside a job"
                                                            : "fault: stop inside recovery");
    machine_halt(machine, machine->disk.stop_how);
    return false;
}

static bool fails(struct machine *machine, unsigned *countdown, const char *fault)
{
    if (!runs_out(countdown))
        return false;
    world_count(machine->world, fault);
    world_log(machine->world, "%s %s", machine->address, fault);
    return true;
}

static int write_error(const struct machine *machine)
{
    return machine->disk.settings.fails_as_full ? -ENOSPC : -EIO;
}

static void require_aligned(const struct io_file *file, uint64_t offset, struct slice bytes)
{
    require(!file->direct || (offset | (uintptr_t)bytes.data | bytes.size) % IO_BLOCK == 0,
            "with IO_DIRECT, memory, offsets and sizes are multiples of IO_BLOCK");
}

static int create(struct machine *machine, const char *name, bool is_folder)
{
    if (!names_have_folder(&machine->disk.names, name))
        return -ENOENT;
    if (!survives_change(machine))
        return -EIO;
    names_change(&machine->disk.names, "", name, content_new(is_folder));
    return 0;
}

int io_open(struct io *io, const char *name, unsigned flags, struct io_file **file)
{
    struct machine *machine = io->machine;
    if (!can_use(machine))
        return -EIO;
    if (names_find(&machine->disk.names, name) == NULL) {
        int error = (flags & IO_CREATE) ? create(machine, name, false) : -ENOENT;
        if (error != 0)
            return error;
    }
    struct content *content = names_find(&machine->disk.names, name);
    if (content->is_folder)
        return -EISDIR;
    *file = must_alloc(sizeof **file);
    **file = (struct io_file){machine, content_retain(content), flags & IO_DIRECT, {0}};
    list_init(&(*file)->link);
    list_append(&machine->disk.files, &(*file)->link);
    return 0;
}

void io_file_close(struct io_file *file)
{
    if (file == NULL || !can_use_file(file))
        return;
    content_release(file->content);
    list_remove(&file->link);
    free(file);
}

int64_t io_read(struct io_file *file, uint64_t offset, void *bytes, size_t size)
{
    struct disk *disk = &file->machine->disk;
    require_aligned(file, offset, (struct slice){bytes, size});
    if (!can_use_file(file) ||
        fails(file->machine, &disk->settings.fail_read_in, "fault: failed read"))
        return -EIO;
    if (disk->settings.read_error != 0)
        return disk->settings.read_error;
    size_t unreadable_end = file->content->unreadable_end;
    if (offset < unreadable_end && offset + size + IO_BLOCK > unreadable_end)
        return -EIO;
    const struct buffer *stored = &file->content->bytes;
    size = offset < stored->size ? smaller(size, stored->size - offset) : 0;
    if (size > 0)
        memcpy(bytes, stored->data + offset, size);
    disk->counts.reads++;
    disk->counts.bytes_read += size;
    return (int64_t)size;
}

static void write_first(struct io_file *file, uint64_t offset, const struct slice *parts,
                        size_t size)
{
    if (size == 0)
        return;
    uint8_t *at = content_write(file->content, offset, size);
    for (size_t done = 0; done < size; done += parts++->size)
        if (parts->size > 0)
            memcpy(at + done, parts->data, smaller(parts->size, size - done));
    trace_bytes(file->machine->world, (struct slice){at, size});
    file->machine->disk.counts.writes++;
    file->machine->disk.counts.bytes_written += size;
}

/* Of `size` bytes at `offset`, how many the disk has room for. */
static size_t room_for(const struct io_file *file, uint64_t offset, size_t size)
{
    uint64_t limit = whole_blocks(file->content->bytes.size);
    if (offset + size > limit)
        limit += free_bytes_of(file->machine);
    return offset < limit ? smaller(size, limit - offset) : 0;
}

int io_write(struct io_file *file, uint64_t offset, const struct slice *parts, size_t count)
{
    struct machine *machine = file->machine;
    size_t size = 0;
    for (size_t i = 0; i < count; size += parts[i++].size)
        require_aligned(file, offset, parts[i]);
    if (!can_use_file(file))
        return -EIO;
    size_t room = room_for(file, offset, size);
    bool failed = fails(machine, &machine->disk.settings.fail_write_in, "fault: failed write");
    if (room > 0 && (failed || machine->disk.stop_in == 1))
        room = world_between(machine->world, 0, room - 1) / IO_BLOCK * IO_BLOCK;
    write_first(file, offset, parts, room);
    if (!survives_change(machine))
        return -EIO;
    if (failed)
        return write_error(machine);
    if (room == size)
        return 0;
    world_count(machine->world, "fault: write to a full disk");
    return -ENOSPC;
}

int io_sync(struct io_file *file)
{
    struct machine *machine = file->machine;
    struct disk *disk = &machine->disk;
    if (!can_use_file(file) || !survives_change(machine))
        return -EIO;
    if (fails(machine, &disk->settings.fail_sync_in, "fault: failed sync")) {
        content_lose(file->content, machine->world, disk->settings.power_loss);
        return write_error(machine);
    }
    content_sync(file->content);
    disk->counts.syncs++;
    return 0;
}

int io_truncate(struct io_file *file, uint64_t size)
{
    if (!can_use_file(file) || !survives_change(file->machine))
        return -EIO;
    content_truncate(file->content, size);
    return 0;
}

int64_t io_file_size(struct io_file *file)
{
    return can_use_file(file) ? (int64_t)file->content->bytes.size : -EIO;
}

static int move(struct machine *machine, const char *from, const char *to)
{
    if (!can_use(machine))
        return -EIO;
    struct content *content = names_find(&machine->disk.names, from);
    if (content == NULL || !names_have_folder(&machine->disk.names, to))
        return -ENOENT;
    if (content->is_folder)
        return -EISDIR;
    if (!survives_change(machine))
        return -EIO;
    names_change(&machine->disk.names, from, to, content);
    return 0;
}

int io_rename(struct io *io, const char *from, const char *to)
{
    return move(io->machine, from, to);
}

int io_remove(struct io *io, const char *name)
{
    return move(io->machine, name, "");
}

int io_make_directory(struct io *io, const char *name)
{
    if (!can_use(io->machine))
        return -EIO;
    return names_find(&io->machine->disk.names, name) ? -EEXIST : create(io->machine, name, true);
}

int io_sync_directory(struct io *io, const char *name)
{
    struct machine *machine = io->machine;
    struct disk *disk = &machine->disk;
    if (!can_use(machine))
        return -EIO;
    if (strcmp(name, ".") != 0 && names_find(&disk->names, name) == NULL)
        return -ENOENT;
    if (!survives_change(machine))
        return -EIO;
    if (fails(machine, &disk->settings.fail_sync_in, "fault: failed sync"))
        return write_error(machine);
    names_sync(&disk->names, name);
    disk->counts.syncs++;
    return 0;
}

int io_list(struct io *io, void (*each)(void *context, const char *name), void *context)
{
    struct machine *machine = io->machine;
    if (!can_use(machine))
        return -EIO;
    /* A shuffled copy, since `each` may change the directory and may not count on an order. */
    size_t count = machine->disk.names.seen.count;
    struct directory_entry *names = must_alloc(count * sizeof *names);
    for (size_t i = 0; i < count; i++) {
        size_t position = world_between(machine->world, 0, i);
        names[i] = names[position];
        names[position] = machine->disk.names.seen.names[i];
    }
    for (size_t i = 0; i < count; i++)
        if (strchr(names[i].text, '/') == NULL && disk_file(machine, names[i].text) != NULL)
            each(context, names[i].text);
    free(names);
    return 0;
}

int io_free_space(struct io *io, uint64_t *free_bytes, uint64_t *total_bytes)
{
    if (!can_use(io->machine))
        return -EIO;
    *free_bytes = free_bytes_of(io->machine);
    *total_bytes = io->machine->disk.settings.capacity_bytes;
    return 0;
}
