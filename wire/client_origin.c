#include "wire/client_origin.h"

#include "wire/base/text.h"

#include <stdio.h>

struct client_origin client_origin_of(uint32_t node, const char *protocol, const char *address)
{
    struct client_origin origin = {.node = node};
    snprintf(origin.protocol, sizeof origin.protocol, "%s", protocol);
    snprintf(origin.address, sizeof origin.address, "%s", address);
    return origin;
}

void client_origin_put(struct buffer *out, const struct client_origin *origin)
{
    put_varint(out, origin->node);
    put_bytes(out, slice_of(origin->protocol));
    put_bytes(out, slice_of(origin->address));
}

static void get_text(struct reader *in, char *text, size_t size)
{
    struct slice bytes = get_bytes(in);
    if (bytes.size >= size || !text_is_printable(bytes))
        reader_fail(in);
    else if (bytes.size > 0)
        memcpy(text, bytes.data, bytes.size);
}

struct client_origin client_origin_get(struct reader *in)
{
    struct client_origin origin = {.node = (uint32_t)get_varint(in)};
    get_text(in, origin.protocol, sizeof origin.protocol);
    get_text(in, origin.address, sizeof origin.address);
    return origin;
}
