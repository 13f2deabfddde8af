/* Keys by which selectors can be looked up. A key stands for a conjunction of equalities, such as
 * `type = 'order' AND customer = 17`, and its shape is the names in that. A message has at most one
 * key of each shape, and can match a selector only if it has one of that selector's keys. Keys are
 * hashes, so a selector that is found by one must still be evaluated. */
#ifndef FSM_SELECTOR_KEYS_H
#define FSM_SELECTOR_KEYS_H

#include "fsm/selector/selector.h"

struct selector_key {
    struct slice shape;
    uint64_t hash; /* Never 0. */
};

struct selector_keys {
    struct selector_key *items;
    size_t count; /* 0 if the selector has no `=` or IN that every match must satisfy. */
    struct buffer shapes;
};

/* Accepts a NULL selector. */
void selector_keys_find(struct selector_keys *keys, const struct selector *selector);
void selector_keys_release(struct selector_keys *keys);
/* The hash of a message's key of that shape; 0 if it lacks one of the names. */
uint64_t selector_key_of_message(struct slice shape, const struct message *message,
                                 const struct envelope *envelope, enum cluster_version version);

#endif
