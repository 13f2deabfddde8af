/* Items that have selectors, indexed by their keys (fsm/selector/keys.h). A look-up costs what can
 * match the message, plus the items whose selectors have no key. */
#ifndef FSM_SELECTOR_INDEX_H
#define FSM_SELECTOR_INDEX_H

#include "fsm/selector/selector.h"
#include "fsm/util/btree.h"
#include "fsm/util/sorted_array.h"

/* Zero is an empty index, and an index that has become empty holds no memory. */
struct selector_index {
    size_t count; /* Of items. */
    struct btree entries;
    struct sorted_array shapes;
};

/* `id` is unique in the index. An item is removed with the selector that it was added with. */
void selector_index_add(struct selector_index *index, uint64_t id, const struct selector *selector,
                        void *item);
void selector_index_remove(struct selector_index *index, uint64_t id,
                           const struct selector *selector);

typedef void selector_visitor(void *context, void *item);

/* Visits the items that have this key; with 0, those that have none. */
void selector_index_visit_key(const struct selector_index *index, uint64_t key,
                              selector_visitor *visit, void *context);
/* Visits each item whose selector can match, some perhaps twice; with a NULL message, all items.
 * Returns the work of the look-up, as selector_work counts it. */
size_t selector_index_visit(const struct selector_index *index, const struct message *message,
                            const struct envelope *envelope, enum cluster_version version,
                            selector_visitor *visit, void *context);

#endif
