/* Without arguments, runs every target on its seeds, on changed copies of them, and on the inputs
 * in tests/fuzz/corpus/ that are written by hand or once found a fault. With a folder, writes the
 * seeds there instead. */
#include "tests/fuzz/target.h"
#include "tests/unit/support/random.h"

#include <glob.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include <cmocka.h>

enum { CHANGED_COPIES = 12 };

/* In memory of its exact size, so that a sanitizer sees any read beyond it. */
static bool run(const struct fuzz_target *target, struct slice input, struct prng *changes)
{
    size_t size =
        changes && prng_one_in(changes, 4) ? prng_below(changes, input.size + 1) : input.size;
    uint8_t *copy = must_alloc(size);
    if (size > 0)
        memcpy(copy, input.data, size);
    if (changes != NULL && size > 0)
        copy[prng_below(changes, size)] ^= (uint8_t)(1 + prng_below(changes, 255));
    bool good = target->run((struct slice){copy, size});
    free(copy);
    return good;
}

static void run_file(const struct fuzz_target *target, const char *path)
{
    FILE *file = fopen(path, "rb");
    REQUIRE(file != NULL);
    struct buffer input = {0};
    for (int byte; (byte = getc(file)) != EOF;)
        put_u8(&input, (uint8_t)byte);
    fclose(file);
    run(target, buffer_slice(&input), NULL);
    buffer_release(&input);
}

static void replay(void **state)
{
    const struct fuzz_target *target = *state;
    struct buffer seeds = {0};
    struct prng prng = {.seed = 1};
    target->seed(&seeds);
    for (struct reader in = reader_of(buffer_slice(&seeds)); in.left > 0;) {
        struct slice seed = get_bytes(&in);
        assert_true(run(target, seed, NULL));
        for (size_t i = 0; i < CHANGED_COPIES; i++)
            run(target, seed, &prng);
    }
    buffer_release(&seeds);

    char pattern[PATH_MAX];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "tests/fuzz/corpus/%s/*", target->name);
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        run_file(target, found.gl_pathv[i]);
    globfree(&found);
}

static void write_seeds(const struct fuzz_target *target, const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, target->name);
    mkdir(path, 0777);
    struct buffer seeds = {0};
    target->seed(&seeds);
    struct reader in = reader_of(buffer_slice(&seeds));
    for (unsigned number = 1; in.left > 0; number++) {
        struct slice seed = get_bytes(&in);
        snprintf(path, sizeof path, "%s/%s/seed-%u", folder, target->name, number);
        FILE *file = fopen(path, "wb");
        REQUIRE(file != NULL && fwrite(seed.data, 1, seed.size, file) == seed.size);
        REQUIRE(fclose(file) == 0);
    }
    buffer_release(&seeds);
}

int main(int count, char **arguments)
{
    int failures = 0;
    for (const struct fuzz_target *const *target = fuzz_targets; *target != NULL; target++) {
        const struct CMUnitTest tests[] = {{(*target)->name, replay, NULL, NULL, (void *)*target}};
        if (count > 1)
            write_seeds(*target, arguments[1]);
        else
            failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures != 0;
}
