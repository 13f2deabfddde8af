#include "client/admin/backup_file.h"

#include "wire/limits.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/sha.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "RQBACKUP"

enum { MAGIC_SIZE = 8, FILE_VERSION = 1 };

static bool fail(struct backup_file *file, const char *fault)
{
    file->failed = true;
    return problem_set(&file->problem, "%.400s %s", file->path, fault);
}

static bool fail_to(struct backup_file *file, const char *verb)
{
    file->failed = true;
    return problem_set(&file->problem, "cannot %s %.400s: %m; put that right, or give another path",
                       verb, file->path);
}

static bool fail_damaged(struct backup_file *file)
{
    return fail(file, "is cut off or damaged; use another copy of the backup");
}

static bool hashed(struct backup_file *file, int result)
{
    return result == 1 || fail(file, "cannot be checked, since OpenSSL gives no SHA-256");
}

static bool start_digest(struct backup_file *file)
{
    if (file->digest == NULL)
        file->digest = EVP_MD_CTX_new();
    return hashed(file, file->digest && EVP_DigestInit_ex(file->digest, EVP_sha256(), NULL));
}

static bool write_bytes(struct backup_file *file, const void *bytes, size_t size)
{
    if (fwrite(bytes, 1, size, file->stream) != size)
        return fail_to(file, "write");
    return hashed(file, EVP_DigestUpdate(file->digest, bytes, size));
}

static bool write_u32(struct backup_file *file, size_t value)
{
    uint8_t bytes[sizeof(uint32_t)];
    store_u32(bytes, (uint32_t)value);
    return write_bytes(file, bytes, sizeof bytes);
}

static bool check_regular(struct backup_file *file)
{
    struct stat status;
    return stat(file->path, &status) != 0 || S_ISREG(status.st_mode) ||
           fail(file, "is not a regular file; a backup cannot be a directory, pipe or device");
}

/* A symbolic link is followed, not replaced. */
static bool open_temporary(struct backup_file *file)
{
    file->target = realpath(file->path, NULL);
    if (file->target == NULL)
        file->target = strdup(file->path);
    char *name;
    if (file->target == NULL || asprintf(&name, "%s.partial-XXXXXX", file->target) < 0)
        return fail_to(file, "write");
    int fd = mkostemp(name, O_CLOEXEC);
    if (fd < 0) {
        fail_to(file, "write");
        free(name);
        return false;
    }
    file->temporary = name;
    file->stream = fdopen(fd, "wb");
    if (file->stream == NULL) {
        fail_to(file, "write");
        close(fd);
    }
    return file->stream != NULL;
}

static bool open_stream(struct backup_file *file, const char *mode, const char *verb)
{
    int fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    file->stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (file->stream != NULL)
        return true;
    fail_to(file, verb);
    if (fd >= 0)
        close(fd);
    return false;
}

bool backup_file_create(struct backup_file *file)
{
    bool opened = file->is_stream ? open_stream(file, "wb", "write")
                                  : check_regular(file) && open_temporary(file);
    return opened && start_digest(file) && write_bytes(file, MAGIC, MAGIC_SIZE) &&
           write_u32(file, FILE_VERSION);
}

bool backup_file_write(struct backup_file *file, struct slice chunk)
{
    return chunk.size == 0 ||
           (write_u32(file, chunk.size) && write_bytes(file, chunk.data, chunk.size));
}

/* Cuts `path` short. */
static bool sync_directory_of(struct backup_file *file, char *path)
{
    int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced =
        (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)) || fail_to(file, "sync the directory of");
    if (fd >= 0)
        close(fd);
    return synced;
}

bool backup_file_finish(struct backup_file *file, uint64_t messages)
{
    uint8_t count[sizeof messages], sum[SHA256_DIGEST_LENGTH];
    store_u64(count, messages);
    if (!write_u32(file, 0) || !write_bytes(file, count, sizeof count) ||
        !hashed(file, EVP_DigestFinal_ex(file->digest, sum, NULL)))
        return false;
    if (fwrite(sum, sizeof sum, 1, file->stream) != 1 || fflush(file->stream) != 0)
        return fail_to(file, "write");
    /* A pipe or a socket cannot be synced. */
    if (file->is_stream)
        return fsync(file->fd) == 0 || errno == EINVAL || errno == EROFS || fail_to(file, "write");
    if (fsync(fileno(file->stream)) != 0 || rename(file->temporary, file->target) != 0)
        return fail_to(file, "write");
    free(file->temporary);
    file->temporary = NULL;
    return sync_directory_of(file, file->target);
}

static bool read_unhashed(struct backup_file *file, void *bytes, size_t size)
{
    if (fread(bytes, 1, size, file->stream) == size)
        return true;
    return ferror(file->stream) ? fail_to(file, "read") : fail_damaged(file);
}

static bool read_bytes(struct backup_file *file, void *bytes, size_t size)
{
    return read_unhashed(file, bytes, size) &&
           hashed(file, EVP_DigestUpdate(file->digest, bytes, size));
}

static bool open_at_start(struct backup_file *file)
{
    if (!check_regular(file))
        return false;
    if (file->stream == NULL)
        file->stream = fopen(file->path, "rbe");
    return (file->stream && fseek(file->stream, 0, SEEK_SET) == 0) || fail_to(file, "read");
}

bool backup_file_open(struct backup_file *file)
{
    if (file->is_stream ? !open_stream(file, "rb", "read") : !open_at_start(file))
        return false;
    uint8_t heading[MAGIC_SIZE + sizeof(uint32_t)];
    if (!start_digest(file) || !read_bytes(file, heading, sizeof heading))
        return false;
    if (memcmp(heading, MAGIC, MAGIC_SIZE) != 0)
        return fail(file, "is no backup, or is damaged; give a file that qctl backup wrote");
    return load_u32(heading + MAGIC_SIZE) == FILE_VERSION ||
           fail(file, "is damaged or of a newer format; use another copy, or a newer qctl");
}

static void read_trailer(struct backup_file *file)
{
    uint8_t count[sizeof file->messages], sum[SHA256_DIGEST_LENGTH], stored[sizeof sum];
    if (!read_bytes(file, count, sizeof count) ||
        !hashed(file, EVP_DigestFinal_ex(file->digest, sum, NULL)) ||
        !read_unhashed(file, stored, sizeof stored))
        return;
    if (memcmp(sum, stored, sizeof sum) != 0 || fgetc(file->stream) != EOF)
        fail_damaged(file);
    file->messages = load_u64(count);
}

bool backup_file_read(struct backup_file *file, struct slice *chunk)
{
    uint8_t bytes[sizeof(uint32_t)];
    if (!read_bytes(file, bytes, sizeof bytes))
        return false;
    size_t size = load_u32(bytes);
    if (size == 0) {
        read_trailer(file);
        return false;
    }
    if (size > LIMIT_FRAME)
        return fail_damaged(file);
    file->chunk.recoverable = true;
    if (!buffer_reserve(&file->chunk, size))
        return fail(file, "cannot be read for want of memory");
    *chunk = (struct slice){file->chunk.data, size};
    return read_bytes(file, file->chunk.data, size);
}

void backup_file_close(struct backup_file *file)
{
    /* What a failed backup has buffered must not wait for a reader that has stalled. */
    if (file->stream && file->is_stream)
        __fpurge(file->stream);
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    free(file->temporary);
    free(file->target);
    EVP_MD_CTX_free(file->digest);
    buffer_release(&file->chunk);
}
