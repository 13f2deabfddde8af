#include "client/secret.h"

#include "wire/base/text.h"

#include <errno.h>
#include <stdio.h>

#define ADVICE "make one with: openssl rand -hex 32 >FILE"

static void trim(struct secret *secret)
{
    struct slice kept = text_trim(text_without_bom((struct slice){secret->bytes, secret->size}));
    secret->size = kept.size;
    if (kept.size > 0)
        memmove(secret->bytes, kept.data, kept.size);
}

static int read_file(const char *path, struct secret *secret)
{
    secret->size = 0;
    FILE *file = fopen(path, "rbe");
    if (file == NULL)
        return errno;
    secret->size = fread(secret->bytes, 1, sizeof secret->bytes, file);
    int error = ferror(file) ? errno : 0;
    fclose(file);
    return error;
}

bool secret_read(const char *path, struct secret *secret, struct problem *problem)
{
    int error = read_file(path, secret);
    if (error != 0)
        return problem_set(problem, "cannot read the secret file %s: %s", path, strerror(error));
    if (secret->size > SECRET_MAX)
        return problem_set(problem, "the secret file %s is over %d bytes; " ADVICE, path,
                           SECRET_MAX);
    trim(secret);
    if (secret->size < SECRET_MIN)
        return problem_set(problem, "the secret in %s is under %d bytes; " ADVICE, path,
                           SECRET_MIN);
    return true;
}
