/* Where a client has come into the cluster. The node that has its socket says so, never the client.
 */
#ifndef WIRE_CLIENT_ORIGIN_H
#define WIRE_CLIENT_ORIGIN_H

#include "wire/base/bytes.h"

enum { ORIGIN_PROTOCOL_SIZE = 12, ORIGIN_ADDRESS_SIZE = 56 };

struct client_origin {
    uint32_t node; /* 0 if the origin is unknown. */
    char protocol[ORIGIN_PROTOCOL_SIZE];
    char address[ORIGIN_ADDRESS_SIZE]; /* HOST:PORT, or empty. */
};

struct client_origin client_origin_of(uint32_t node, const char *protocol, const char *address);
void client_origin_put(struct buffer *out, const struct client_origin *origin);
/* Fails the reader if a text is too long or not printable. */
struct client_origin client_origin_get(struct reader *in);

#endif
