#include "wire/base/bytes.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

bool buffer_reserve(struct buffer *buffer, size_t more)
{
    if (more <= buffer->capacity - buffer->size)
        return true;
    size_t capacity = buffer->capacity ? 2 * buffer->capacity : FIRST_CAPACITY;
    size_t needed = more > SIZE_MAX - buffer->size ? SIZE_MAX : buffer->size + more;
    if (capacity < needed)
        capacity = needed;
    uint8_t *data = buffer->recoverable ? realloc(buffer->data, capacity)
                                        : must_realloc(buffer->data, capacity);
    if (data == NULL) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_release(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){.recoverable = buffer->recoverable};
}

void buffer_consume(struct buffer *buffer, size_t count)
{
    buffer->size -= count;
    if (count > 0 && buffer->size > 0)
        memmove(buffer->data, buffer->data + count, buffer->size);
}

struct varint load_varint(struct slice bytes)
{
    uint64_t value = 0;
#pragma GCC unroll 10
    for (size_t i = 0; i < VARINT_MAX; i++) {
        if (i == bytes.size)
            break;
        value |= (uint64_t)(bytes.data[i] & 0x7f) << 7 * i;
        if (bytes.data[i] < (i < VARINT_MAX - 1 ? 0x80 : 2))
            return (struct varint){value, i + 1};
    }
    return (struct varint){0};
}
