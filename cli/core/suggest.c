#include "cli/core/suggest.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { LONGEST_WORD = 32 };

static size_t lesser(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Insertions, deletions, changes and swaps of neighbours, whatever the letter case. */
static size_t edits_between(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t edits[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }
            size_t change = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            edits[i][j] =
                lesser(edits[i - 1][j - 1] + change, lesser(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                edits[i][j] = lesser(edits[i][j], edits[i - 2][j - 2] + 1);
        }
    }
    return edits[a_size][b_size];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
    size_t typed_size = strlen(suggestion->typed), size = strlen(candidate);
    if (typed_size > LONGEST_WORD || size > LONGEST_WORD)
        return;
    size_t distance = edits_between(suggestion->typed, typed_size, candidate, size);
    if (typed_size >= 3 && strncasecmp(suggestion->typed, candidate, typed_size) == 0)
        distance = lesser(distance, 1);
    if (distance > lesser((typed_size + 1) / 3 + (typed_size > 6), 3))
        return;
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
