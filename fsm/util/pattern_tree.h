/* Values under the patterns of wire/name.h, in a trie of segments. Finding the patterns that match
 * a name takes time for those that match, and not for all. */
#ifndef FSM_UTIL_PATTERN_TREE_H
#define FSM_UTIL_PATTERN_TREE_H

#include "fsm/util/sorted_array.h"

/* Zero is an empty tree. */
struct pattern_tree {
    struct slice segment;
    struct sorted_array children;
    void *value; /* Of the pattern that ends here, or NULL. */
};

/* Where the value of a pattern is kept, which is NULL for a new one. */
void **pattern_tree_put(struct pattern_tree *tree, struct slice pattern);
/* Removes a pattern that is in the tree. Its value is the caller's to free. */
void pattern_tree_remove(struct pattern_tree *tree, struct slice pattern);
/* Calls `visit` with the value of each pattern that matches, and returns how many nodes it saw. */
size_t pattern_tree_match(const struct pattern_tree *tree, struct slice name,
                          void (*visit)(void *context, const void *value), void *context);

#endif
