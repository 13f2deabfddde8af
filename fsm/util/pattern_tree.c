#include "fsm/util/pattern_tree.h"

#include "wire/base/alloc.h"
#include "wire/name.h"

#include <stdlib.h>

void **pattern_tree_put(struct pattern_tree *tree, struct slice pattern)
{
    while (pattern.size > 0) {
        struct slice segment = name_take_segment(&pattern);
        struct pattern_tree *child = sorted_array_find(&tree->children, segment);
        if (child == NULL) {
            child = must_alloc(sizeof *child);
            child->segment = name_copy(segment);
            sorted_array_insert(&tree->children, sorted_array_seek(&tree->children, segment),
                                child);
        }
        tree = child;
    }
    return &tree->value;
}

/* This and the next recurse once for each segment, of which a name has 128 at most. */
void pattern_tree_remove(struct pattern_tree *tree, struct slice pattern)
{
    if (pattern.size == 0) {
        tree->value = NULL;
        return;
    }
    size_t position = sorted_array_seek(&tree->children, name_take_segment(&pattern));
    struct pattern_tree *child = tree->children.items[position];
    pattern_tree_remove(child, pattern);
    if (child->value != NULL || child->children.count > 0)
        return;
    sorted_array_remove(&tree->children, position);
    name_free(child->segment);
    free(child);
    if (tree->children.count == 0) {
        free((void *)tree->children.items);
        tree->children = (struct sorted_array){0};
    }
}

size_t pattern_tree_match(const struct pattern_tree *tree, struct slice name,
                          void (*visit)(void *context, const void *value), void *context)
{
    if (tree == NULL)
        return 0;
    const struct pattern_tree *rest = sorted_array_find(&tree->children, slice_of(">"));
    if (rest != NULL)
        visit(context, rest->value);
    if (name.size == 0) {
        if (tree->value != NULL)
            visit(context, tree->value);
        return 1;
    }
    struct slice segment = name_take_segment(&name);
    return 1 +
           pattern_tree_match(sorted_array_find(&tree->children, segment), name, visit, context) +
           pattern_tree_match(sorted_array_find(&tree->children, slice_of("*")), name, visit,
                              context);
}
