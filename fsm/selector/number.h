/* Numbers in selectors and in text that is compared with them. */
#ifndef FSM_SELECTOR_NUMBER_H
#define FSM_SELECTOR_NUMBER_H

#include "fsm/selector/program.h"

/* An optional sign, digits, fraction and exponent: an integer if it has neither of the last two and
 * fits. Unknown for anything else. */
struct value number_of_text(struct slice text);
/* A literal in Java's syntax, with hexadecimal, octal and suffixes. Unknown if it is malformed or
 * out of range, which depends on its sign. */
struct value number_of_literal(struct slice text, bool negative);

#endif
