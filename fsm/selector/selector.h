/* JMS message selectors: the SQL-92 subset, with three-valued logic. */
#ifndef FSM_SELECTOR_SELECTOR_H
#define FSM_SELECTOR_SELECTOR_H

#include "wire/envelope.h"
#include "wire/message.h"

enum { SELECTOR_NESTING_MAX = 64 };

struct selector;

/* NULL for text that does not parse; the problem gives the position. Blank text selects all. With
 * `text_numbers`, text that meets a number or a boolean is read as one. */
struct selector *selector_parse(struct slice text, bool text_numbers, struct problem *problem);
/* Accepts NULL. */
void selector_free(struct selector *selector);

/* What it was parsed from; empty and false for NULL. */
struct slice selector_text(const struct selector *selector);
bool selector_text_numbers(const struct selector *selector);

/* True only if the condition is true, not unknown; and always for a NULL selector. Of the envelope
 * it reads the id, timestamp, cause and origin. It allocates nothing. */
bool selector_matches(const struct selector *selector, const struct message *message,
                      const struct envelope *envelope);

#endif
