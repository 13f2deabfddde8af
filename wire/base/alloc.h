/* Allocation for the node, which stops rather than go on with less than the other replicas have.
 * The client library never calls these. */
#ifndef WIRE_BASE_ALLOC_H
#define WIRE_BASE_ALLOC_H

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer) - (offsetof(type, member))))

/* Zeroed memory, released with free(). */
__attribute__((returns_nonnull, malloc)) void *must_alloc(size_t size);
__attribute__((returns_nonnull)) void *must_realloc(void *memory, size_t size);
/* A NUL-terminated copy of `size` bytes. */
__attribute__((returns_nonnull, malloc)) char *must_copy(const void *bytes, size_t size);

#endif
