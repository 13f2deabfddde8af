/* Finds what a mistyped word was meant to be. */
#ifndef CLI_CORE_SUGGEST_H
#define CLI_CORE_SUGGEST_H

#include <stddef.h>

struct suggestion {
    const char *typed;
    const char *best; /* NULL while nothing offered is near enough. */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);

#endif
