/* A sorted array of pointers, for things that are looked up by name and listed in order. */
#ifndef FSM_UTIL_SORTED_ARRAY_H
#define FSM_UTIL_SORTED_ARRAY_H

#include "wire/base/bytes.h"

/* Zero is an empty roll. */
struct roll {
    void **items;
    size_t count, capacity;
};

/* The position of the first item whose name is not below `name`. Items start with a struct slice,
 * which is their name. */
size_t roll_seek(const struct roll *roll, struct slice name);
/* The first of that name, or NULL. */
void *roll_find(const struct roll *roll, struct slice name);
void roll_insert(struct roll *roll, size_t position, void *item);
void roll_remove(struct roll *roll, size_t position);

/* A copy on the heap, and its end. */
struct slice name_copy(struct slice name);
void name_free(struct slice name);

#endif
