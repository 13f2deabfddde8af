/* Finds the known word that is nearest to a mistyped one. */
#ifndef WIRE_BASE_SUGGEST_H
#define WIRE_BASE_SUGGEST_H

#include "wire/base/bytes.h"

/* Start with only `typed` set. */
struct suggestion {
    struct slice typed;
    const char *best;
    size_t distance;
};

/* Returns the distance to `word`, which is 0 if they differ only in letter case or `_` for `-`. */
size_t suggestion_consider(struct suggestion *suggestion, const char *word);
/* Whether `best` is near enough to offer, where the typed word may be no slip at all. */
bool suggestion_is_close(const struct suggestion *suggestion);

#endif
