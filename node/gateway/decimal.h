/* Numbers as text, by hand, because printf would be most of the cost of a message. */
#ifndef NODE_GATEWAY_DECIMAL_H
#define NODE_GATEWAY_DECIMAL_H

#include "wire/base/bytes.h"

enum { DECIMAL_TEXT_SIZE = sizeof "-9223372036854775808" };

/* The result ends with a NUL at the end of `room`. */
static inline struct slice decimal_format(int64_t value, char room[DECIMAL_TEXT_SIZE])
{
    char *end = room + DECIMAL_TEXT_SIZE - 1, *at = end;
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    *at = '\0';
    do
        *--at = (char)('0' + rest % 10);
    while ((rest /= 10) > 0);
    if (value < 0)
        *--at = '-';
    return (struct slice){(const uint8_t *)at, (size_t)(end - at)};
}

static inline void put_decimal(struct buffer *out, int64_t value)
{
    char room[DECIMAL_TEXT_SIZE];
    struct slice text = decimal_format(value, room);
    put_raw(out, text.data, text.size);
}

#endif
