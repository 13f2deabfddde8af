#include "fsm/util/sorted_array.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

static struct slice name_at(const struct sorted_array *array, size_t position)
{
    return *(const struct slice *)array->items[position];
}

size_t sorted_array_seek(const struct sorted_array *array, struct slice name)
{
    size_t low = 0;
    size_t high = array->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (slice_compare(name_at(array, middle), name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *sorted_array_find(const struct sorted_array *array, struct slice name)
{
    size_t position = sorted_array_seek(array, name);
    bool found = position < array->count && slice_equal(name_at(array, position), name);
    return found ? array->items[position] : NULL;
}

void sorted_array_insert(struct sorted_array *array, size_t position, void *item)
{
    if (array->count == array->capacity) {
        array->capacity = 2 * array->capacity + 8;
        array->items = must_realloc(array->items, array->capacity * sizeof(void *));
    }
    memmove(array->items + position + 1, array->items + position,
            (array->count++ - position) * sizeof(void *));
    array->items[position] = item;
}

void sorted_array_remove(struct sorted_array *array, size_t position)
{
    memmove(array->items + position, array->items + position + 1,
            (--array->count - position) * sizeof(void *));
}

struct slice name_copy(struct slice name)
{
    return (struct slice){(const uint8_t *)must_copy(name.data, name.size), name.size};
}

void name_free(struct slice name)
{
    free((void *)name.data);
}
