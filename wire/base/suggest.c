#include "wire/base/suggest.h"

enum { COMPARED_MAX = 64 };

/* Leaving out is the cheapest slip, so that a short form finds its long one. */
enum { COST_OMITTED = 1, COST_EXTRA = 3, COST_WRONG = 3 };

static int fold(int letter)
{
    return letter == '_' ? '-' : letter >= 'A' && letter <= 'Z' ? letter | 0x20 : letter;
}

static size_t edit_distance(struct slice typed, const char *word)
{
    size_t size = lesser(typed.size, COMPARED_MAX);
    size_t row[COMPARED_MAX + 1];
    for (size_t at = 0; at <= size; at++)
        row[at] = at * COST_EXTRA;
    for (; *word; word++) {
        size_t diagonal = row[0];
        row[0] += COST_OMITTED;
        for (size_t at = 1; at <= size; at++) {
            size_t swap = diagonal + (fold(typed.data[at - 1]) == fold(*word) ? 0 : COST_WRONG);
            diagonal = row[at];
            row[at] = lesser(swap, lesser(row[at] + COST_OMITTED, row[at - 1] + COST_EXTRA));
        }
    }
    return row[size];
}

size_t suggestion_consider(struct suggestion *suggestion, const char *word)
{
    size_t distance = edit_distance(suggestion->typed, word);
    if (suggestion->best == NULL || distance < suggestion->distance) {
        suggestion->best = word;
        suggestion->distance = distance;
    }
    return distance;
}

bool suggestion_is_close(const struct suggestion *suggestion)
{
    struct slice typed = suggestion->typed, best = slice_of(suggestion->best);
    bool abbreviates =
        typed.size >= 3 && typed.size < best.size && memcmp(typed.data, best.data, typed.size) == 0;
    return best.size > 0 && (abbreviates || suggestion->distance <= typed.size);
}
