/* The data directory and its files. These calls block, and run on any thread. */
#include "node/uv/internal.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { DIRECTORY_MODE = 0700, FILE_MODE = 0600, PARTS_AT_ONCE = 256 };

#define LOCK_NAME "lock"

struct io_file {
    struct io *io;
    struct list link;
    int descriptor;
    bool direct, locked;
};

static int outcome(int result)
{
    return result < 0 ? -errno : 0;
}

static int sync_directory_at(int base, const char *name)
{
    int descriptor = openat(base, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return -errno;
    int error = outcome(fsync(descriptor));
    close(descriptor);
    return error;
}

/* Creates a directory and its missing parents. Each is synced, so that a power cut cannot take the
 * whole directory away. */
static int make_path(const char *path)
{
    if (access(path, F_OK) == 0)
        return 0;
    if (errno != ENOENT || path[0] == '\0')
        return -errno;
    char *copy = must_copy(path, strlen(path));
    const char *parent = dirname(copy);
    int error = strcmp(parent, path) == 0 ? -ENOENT : make_path(parent);
    if (error == 0)
        error = outcome(mkdir(path, DIRECTORY_MODE));
    if (error == 0 || error == -EEXIST)
        error = sync_directory_at(AT_FDCWD, parent);
    free(copy);
    return error;
}

/* NFS and FUSE pass a lock to other hosts only for a regular file that is open for writing. A disk
 * with no room even for an empty file must not keep the node from starting. */
static int lock_file(struct io *io)
{
    io->lock_file = openat(io->directory, LOCK_NAME, O_RDWR | O_CREAT | O_CLOEXEC, FILE_MODE);
    if (io->lock_file < 0)
        return errno == ENOSPC || errno == EDQUOT ? 0 : -errno;
    int error = outcome(flock(io->lock_file, LOCK_EX | LOCK_NB));
    if (error != 0)
        close(io->lock_file);
    return error;
}

/* The directory itself is locked too, because that is the only lock that 1.0.0 takes. */
static int open_locked(struct io *io, const char *path)
{
    io->directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (io->directory < 0)
        return -errno;
    int error = outcome(access(path, W_OK | X_OK));
    if (error == 0)
        error = outcome(flock(io->directory, LOCK_EX | LOCK_NB));
    if (error == 0)
        error = lock_file(io);
    if (error != 0)
        close(io->directory);
    return error;
}

/* A write through io_uring can outlive a killed process, and would then land on what its successor
 * has written. Such a write keeps its file's lock until it ends, and the successor waits for that.
 */
int file_lock_for_ring(struct io_file *file)
{
    file->locked = file->locked || flock(file->descriptor, LOCK_SH | LOCK_NB) == 0;
    return file->locked ? file->descriptor : -1;
}

bool file_writes_asynchronously(const struct io_file *file)
{
    return file->direct && file->io->direct_is_asynchronous;
}

static void await_ring_writes(void *context, const char *name)
{
    const struct io *io = context;
    if (strcmp(name, LOCK_NAME) == 0)
        return;
    int descriptor = openat(io->directory, name, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return;
    while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR)
        continue;
    close(descriptor);
}

/* 0 if the filesystem has no block device. A partition's queue is that of the disk above it. */
static uint64_t physical_sector_bytes(dev_t device)
{
    static const char *const parents[] = {".", ".."};
    char path[96], text[24] = "";
    for (size_t i = 0; i < COUNT_OF(parents) && text[0] == '\0'; i++) {
        snprintf(path, sizeof path, "/sys/dev/block/%u:%u/%s/queue/physical_block_size",
                 major(device), minor(device), parents[i]);
        int descriptor = open(path, O_RDONLY | O_CLOEXEC);
        if (descriptor < 0)
            continue;
        if (read(descriptor, text, sizeof text - 1) < 0)
            text[0] = '\0';
        close(descriptor);
    }
    return strtoull(text, NULL, 10);
}

/* A filesystem on a block device writes whole blocks of its own, which may exceed the device's. */
static void inspect_filesystem(struct io *io, const char *path)
{
    struct stat status;
    struct statfs filesystem;
    io->sector_bytes = IO_BLOCK;
    if (fstat(io->directory, &status) != 0 || fstatfs(io->directory, &filesystem) != 0)
        return;
    uint64_t physical = physical_sector_bytes(status.st_dev);
    uint64_t unit = physical > 0 ? greater(physical, (uint64_t)filesystem.f_bsize) : 0;
    while (io->sector_bytes < lesser(unit, IO_SECTOR_MAX))
        io->sector_bytes *= 2;
    io->direct_is_asynchronous =
        filesystem.f_type == EXT4_SUPER_MAGIC || filesystem.f_type == XFS_SUPER_MAGIC;
    if (filesystem.f_type == TMPFS_MAGIC || (uint32_t)filesystem.f_type == RAMFS_MAGIC)
        io_log(io, IO_WARNING,
               "the data directory %s is in memory (tmpfs or ramfs), so a reboot erases its "
               "messages; give --data a directory on a disk",
               path);
}

uint32_t io_sector_bytes(struct io *io)
{
    return io->sector_bytes;
}

bool directory_open(struct io *io, const char *path, struct problem *problem)
{
    list_init(&io->files);
    int error = make_path(path);
    if (error == 0)
        error = open_locked(io, path);
    if (error == -EWOULDBLOCK)
        return problem_set(
            problem, "the data directory %s is in use by another qnode; give each its own --data",
            path);
    if (error != 0)
        return problem_set(problem,
                           "cannot use the data directory %s: %s; give --data a directory that "
                           "this user can write",
                           path, strerror(-error));
    /* Whoever made the directory may not have synced its name. The parent need not be readable. */
    sync_directory_at(io->directory, "..");
    inspect_filesystem(io, path);
    io_list(io, await_ring_writes, io);
    return true;
}

void directory_close(struct io *io)
{
    LIST_EACH(link, &io->files)
    {
        io_file_close(CONTAINER_OF(link, struct io_file, link));
    }
    if (io->lock_file >= 0)
        close(io->lock_file);
    close(io->directory);
}

static bool use_page_cache(struct io_file *file)
{
    file->direct = false;
    return fcntl(file->descriptor, F_SETFL, 0) == 0;
}

int io_open(struct io *io, const char *name, unsigned flags, struct io_file **file)
{
    if (io->failed)
        return -ECANCELED;
    int mode = O_RDWR | O_CLOEXEC | (flags & IO_CREATE ? O_CREAT : 0);
    int descriptor = openat(io->directory, name, mode, FILE_MODE);
    if (descriptor < 0)
        return -errno;
    *file = must_alloc(sizeof **file);
    (*file)->io = io;
    (*file)->descriptor = descriptor;
    (*file)->direct = (flags & IO_DIRECT) && fcntl(descriptor, F_SETFL, O_DIRECT) == 0;
    /* After a failed sync Linux goes on showing pages that never reached the disk. O_DIRECT is no
     * protection from them: ext4 with data=journal accepts the flag and ignores it. */
    if (flags & IO_DIRECT)
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    list_init(&(*file)->link);
    pthread_mutex_lock(&io->lock);
    list_append(&io->files, &(*file)->link);
    pthread_mutex_unlock(&io->lock);
    return 0;
}

void io_file_close(struct io_file *file)
{
    if (file == NULL)
        return;
    pthread_mutex_lock(&file->io->lock);
    list_remove(&file->link);
    pthread_mutex_unlock(&file->io->lock);
    close(file->descriptor);
    free(file);
}

/* Some filesystems accept O_DIRECT and then refuse the transfer, or want larger blocks. */
static bool may_retry(struct io_file *file)
{
    return errno == EINVAL && file->direct ? use_page_cache(file) : errno == EINTR;
}

int64_t io_read(struct io_file *file, uint64_t offset, void *bytes, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count =
            pread(file->descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0 && may_retry(file))
            continue;
        if (count < 0)
            return -errno;
        done += (size_t)count;
        if (count == 0 || (file->direct && done % IO_BLOCK != 0))
            break;
    }
    return (int64_t)done;
}

int io_write(struct io_file *file, uint64_t offset, const struct slice *parts, size_t count)
{
    for (size_t done = 0;;) {
        for (; count > 0 && done >= parts->size; parts++, count--)
            done -= parts->size;
        if (count == 0)
            return 0;
        if (file->io->failed)
            return -ECANCELED;
        struct iovec vector[PARTS_AT_ONCE] = {{(void *)(parts->data + done), parts->size - done}};
        size_t used = 1;
        for (; used < count && used < PARTS_AT_ONCE; used++)
            vector[used] = (struct iovec){(void *)parts[used].data, parts[used].size};
        ssize_t written = pwritev(file->descriptor, vector, (int)used, (off_t)offset);
        if (written < 0 && may_retry(file))
            continue;
        if (written <= 0)
            return written < 0 ? -errno : -ENOSPC;
        done += (size_t)written;
        offset += (uint64_t)written;
    }
}

int io_sync(struct io_file *file)
{
    return file->io->failed ? -ECANCELED : outcome(fdatasync(file->descriptor));
}

int io_truncate(struct io_file *file, uint64_t size)
{
    return file->io->failed ? -ECANCELED : outcome(ftruncate(file->descriptor, (off_t)size));
}

int64_t io_file_size(struct io_file *file)
{
    struct stat status;
    return fstat(file->descriptor, &status) < 0 ? -errno : status.st_size;
}

int io_rename(struct io *io, const char *from, const char *to)
{
    return io->failed ? -ECANCELED : outcome(renameat(io->directory, from, io->directory, to));
}

int io_remove(struct io *io, const char *name)
{
    return io->failed ? -ECANCELED : outcome(unlinkat(io->directory, name, 0));
}

int io_make_directory(struct io *io, const char *name)
{
    return io->failed ? -ECANCELED : outcome(mkdirat(io->directory, name, DIRECTORY_MODE));
}

int io_sync_directory(struct io *io, const char *name)
{
    return io->failed ? -ECANCELED : sync_directory_at(io->directory, name);
}

int io_list(struct io *io, void (*each)(void *context, const char *name), void *context)
{
    struct dirent **entries = NULL;
    int count = scandirat(io->directory, ".", &entries, NULL, NULL);
    if (count < 0)
        return -errno;
    for (int i = 0; i < count; i++) {
        struct stat status;
        if (entries[i]->d_type == DT_REG ||
            (fstatat(io->directory, entries[i]->d_name, &status, 0) == 0 &&
             S_ISREG(status.st_mode)))
            each(context, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

int io_free_space(struct io *io, uint64_t *free_bytes, uint64_t *total_bytes)
{
    struct statvfs status;
    if (fstatvfs(io->directory, &status) < 0)
        return -errno;
    *free_bytes = (uint64_t)status.f_bavail * status.f_frsize;
    *total_bytes = (uint64_t)status.f_blocks * status.f_frsize;
    /* Some filesystems state no size, which must not pass for a full disk. */
    if (*total_bytes == 0)
        *free_bytes = *total_bytes = UINT64_C(1) << 50;
    return 0;
}
