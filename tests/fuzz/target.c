#include "tests/fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>

const struct fuzz_target *const fuzz_targets[] = {
    &fuzz_requests,  &fuzz_stomp,        &fuzz_replies, &fuzz_peers,        &fuzz_segments,
    &fuzz_transfers, &fuzz_snapshots,    &fuzz_backups, &fuzz_backup_files, &fuzz_selectors,
    &fuzz_openwire,  &fuzz_jms_messages, NULL,
};

void fuzz_seed(struct buffer *seeds, struct buffer *input)
{
    put_bytes(seeds, buffer_slice(input));
    buffer_release(input);
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

uint64_t __wrap_XXH3_64bits_withSeed(const void *bytes, size_t size, uint64_t seed)
{
    /* The ends are read, so that a sanitizer still sees a range that is wrong. */
    const volatile uint8_t *range = bytes;
    if (size > 0) {
        (void)range[0];
        (void)range[size - 1];
    }
    return ~seed;
}
