/* A sorted array of pointers, for things that are looked up by name and listed in order. */
#ifndef FSM_UTIL_SORTED_ARRAY_H
#define FSM_UTIL_SORTED_ARRAY_H

#include "wire/base/bytes.h"

/* Zero is an empty array. */
struct sorted_array {
    void **items;
    size_t count, capacity;
};

/* The position of the first item whose name is not below `name`. Items start with a struct slice,
 * which is their name. */
size_t sorted_array_seek(const struct sorted_array *array, struct slice name);
/* The first item of that name, or NULL. */
void *sorted_array_find(const struct sorted_array *array, struct slice name);
void sorted_array_insert(struct sorted_array *array, size_t position, void *item);
void sorted_array_remove(struct sorted_array *array, size_t position);

/* Copies a name to the heap, and frees that copy. */
struct slice name_copy(struct slice name);
void name_free(struct slice name);

#endif
