/* JMS message selectors: the SQL-92 subset, with three-valued logic.
 *
 * Subscriptions run in apply, so parsing and matching take the cluster's version, and do for
 * VERSION_1_0 exactly what 1.0.0 does. A later version reads all that an earlier one reads, and
 * reads it alike, so a snapshot needs to hold only a selector's text. */
#ifndef FSM_SELECTOR_SELECTOR_H
#define FSM_SELECTOR_SELECTOR_H

#include "wire/envelope.h"
#include "wire/message.h"
#include "wire/version.h"

enum { SELECTOR_NESTING_MAX = 64 };

struct selector;

/* For the leader, before it logs or runs a new selector. Beyond selector_parse it refuses what
 * would not mean here what its author meant, such as another broker's name for something that we
 * lack. Apply never sees these refusals, so they are free to change. With VERSION_1_0 it
 * refuses only the syntax that needs a newer cluster. */
bool selector_check(struct slice text, enum cluster_version version, struct problem *problem);

/* NULL for text that does not parse; the problem gives the position. Blank text selects all. With
 * `text_numbers`, all text that meets a number or a boolean is read as one, as untyped text is. */
struct selector *selector_parse(struct slice text, bool text_numbers, enum cluster_version version,
                                struct problem *problem);
/* Accepts NULL. */
void selector_free(struct selector *selector);

/* The arguments with which the selector parses again; empty and false for NULL. */
struct slice selector_text(const struct selector *selector);
bool selector_text_numbers(const struct selector *selector);

/* About what it takes, with its keys in an index. Accepts NULL. */
size_t selector_memory(const struct selector *selector);

/* True only if the condition is true, not unknown; and always for a NULL selector. Of the envelope
 * it reads the id, timestamp, expiry, cause, origin and history. Allocates nothing. */
bool selector_matches(const struct selector *selector, const struct message *message,
                      const struct envelope *envelope, enum cluster_version version);

/* Whether the envelope must have all of its history, as for dead_reason. Accepts NULL. */
bool selector_reads_attempts(const struct selector *selector);

/* About how long selector_matches takes, in units of some 50 nanoseconds. */
size_t selector_work(const struct selector *selector, const struct message *message);

#endif
