/* The patterns of LIKE, where `_` is one character and `%` any number of them. */
#ifndef FSM_SELECTOR_LIKE_H
#define FSM_SELECTOR_LIKE_H

#include "wire/base/bytes.h"

/* Rewrites a pattern of well-formed UTF-8 in place, and may shorten it. `escape` is one character
 * or empty. False if the pattern ends in a lone escape. */
bool like_compile(uint8_t *pattern, size_t *size, struct slice escape);
/* Takes time in proportion to pattern times text at most. */
bool like_matches(struct slice pattern, struct slice text);

#endif
