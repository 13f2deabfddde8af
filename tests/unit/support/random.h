/* Seeded choices for property tests. */
#ifndef TESTS_UNIT_SUPPORT_RANDOM_H
#define TESTS_UNIT_SUPPORT_RANDOM_H

#include "wire/base/alloc.h"

#include <stdbool.h>
#include <stdint.h>
#include <xxhash.h>

struct prng {
    uint64_t seed, draws;
};

/* From 0 to `sides` - 1. */
static inline unsigned prng_below(struct prng *prng, size_t sides)
{
    prng->draws++;
    return (unsigned)(XXH3_64bits_withSeed(&prng->draws, sizeof prng->draws, prng->seed) % sides);
}

static inline bool prng_one_in(struct prng *prng, size_t sides)
{
    return prng_below(prng, sides) == 0;
}

#define PRNG_PICK(prng, array) (array)[prng_below(prng, COUNT_OF(array))]

#endif
