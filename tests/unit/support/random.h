/* Seeded choices for property tests. */
#ifndef TESTS_UNIT_SUPPORT_RANDOM_H
#define TESTS_UNIT_SUPPORT_RANDOM_H

#include "wire/base/alloc.h"

#include <stdbool.h>
#include <stdint.h>
#include <xxhash.h>

struct dice {
    uint64_t seed, throws;
};

/* From 0 to `sides` - 1. */
static inline unsigned dice_below(struct dice *dice, size_t sides)
{
    dice->throws++;
    return (unsigned)(XXH3_64bits_withSeed(&dice->throws, sizeof dice->throws, dice->seed) % sides);
}

static inline bool dice_one_in(struct dice *dice, size_t sides)
{
    return dice_below(dice, sides) == 0;
}

#define DICE_PICK(dice, array) (array)[dice_below(dice, COUNT_OF(array))]

#endif
