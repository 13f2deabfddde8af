#include "tests/sim/disk_image.h"

#include "wire/base/invariant.h"

void disk_image_take(struct buffer *image, struct machine *machine)
{
    const char *name;
    image->size = 0;
    for (size_t i = 0; (name = disk_file_name(machine, i)); i++) {
        if (strchr(name, '/'))
            continue;
        put_bytes(image, (struct slice){(const uint8_t *)name, strlen(name) + 1});
        put_bytes(image, buffer_slice(disk_file(machine, name)));
    }
}

void disk_image_restore(const struct buffer *image, struct machine *machine)
{
    struct io *io = machine_io(machine);
    struct reader in = reader_of(buffer_slice(image));
    disk_wipe(machine);
    while (in.left > 0) {
        const char *name = (const char *)get_bytes(&in).data;
        struct slice content = get_bytes(&in);
        struct io_file *file;
        INVARIANT(io_open(io, name, IO_CREATE, &file) == 0);
        INVARIANT(content.size == 0 || io_write(file, 0, &content, 1) == 0);
        INVARIANT(io_sync(file) == 0);
        io_file_close(file);
    }
    INVARIANT(io_sync_directory(io, ".") == 0);
}
