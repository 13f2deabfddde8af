#include "client/secret.h"

#include "wire/base/text.h"
#include "wire/base/text_reader.h"

#define ADVICE "make one with: openssl rand -hex 32 >FILE"

bool secret_read(const char *path, struct secret *secret, struct problem *problem)
{
    /* A secret may be random bytes, and every version must make the same secret of a file. So it is
     * never converted, even if it starts like UTF-16. */
    struct text_reader file = {.name = path, .limit = SECRET_MAX, .binary = true};
    bool whole = text_reader_open(&file) && text_reader_all(&file);
    struct slice kept = text_trim(text_without_bom(buffer_slice(&file.text)));
    secret->size = whole && kept.size >= SECRET_MIN ? kept.size : 0;
    if (secret->size > 0)
        memcpy(secret->bytes, kept.data, kept.size);
    else if (file.text.size > SECRET_MAX)
        problem_set(problem, "the secret file %s is over %d bytes; " ADVICE, path, SECRET_MAX);
    else if (whole)
        problem_set(problem, "the secret in %s is under %d bytes; " ADVICE, path, SECRET_MIN);
    else
        problem_set(problem, "no secret: %s", file.problem.text);
    text_reader_release(&file);
    return secret->size > 0;
}
