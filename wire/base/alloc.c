#include "wire/base/alloc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *present(void *memory, size_t size)
{
    if (memory == NULL) {
        fprintf(stderr, "out of memory (%zu bytes wanted): give this node more and restart it\n",
                size);
        abort();
    }
    return memory;
}

void *must_alloc(size_t size)
{
    return present(calloc(1, size ? size : 1), size);
}

void *must_realloc(void *memory, size_t size)
{
    return present(realloc(memory, size ? size : 1), size);
}

char *must_copy(const void *bytes, size_t size)
{
    char *copy = must_alloc(size + 1);
    if (size > 0)
        memcpy(copy, bytes, size);
    return copy;
}
