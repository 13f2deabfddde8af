#include "fsm/util/sorted_array.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

static struct slice name_at(const struct roll *roll, size_t position)
{
    return *(const struct slice *)roll->items[position];
}

size_t roll_seek(const struct roll *roll, struct slice name)
{
    size_t low = 0;
    size_t high = roll->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (slice_compare(name_at(roll, middle), name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *roll_find(const struct roll *roll, struct slice name)
{
    size_t position = roll_seek(roll, name);
    bool found = position < roll->count && slice_equal(name_at(roll, position), name);
    return found ? roll->items[position] : NULL;
}

void roll_insert(struct roll *roll, size_t position, void *item)
{
    if (roll->count == roll->capacity) {
        roll->capacity = 2 * roll->capacity + 8;
        roll->items = must_realloc(roll->items, roll->capacity * sizeof(void *));
    }
    memmove(roll->items + position + 1, roll->items + position,
            (roll->count++ - position) * sizeof(void *));
    roll->items[position] = item;
}

void roll_remove(struct roll *roll, size_t position)
{
    memmove(roll->items + position, roll->items + position + 1,
            (--roll->count - position) * sizeof(void *));
}

struct slice name_copy(struct slice name)
{
    return (struct slice){(const uint8_t *)must_copy(name.data, name.size), name.size};
}

void name_free(struct slice name)
{
    free((void *)name.data);
}
