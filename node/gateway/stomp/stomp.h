/* The STOMP gateway. Each connection is served by an ordinary client of the cluster, so it has that
 * user's rights and rides out a failover. */
#ifndef NODE_GATEWAY_STOMP_STOMP_H
#define NODE_GATEWAY_STOMP_STOMP_H

#include "node/server/embedded_client.h"

struct stomp;

/* The addresses must outlast the gateway. */
struct stomp *stomp_open(struct io *io, struct embedded_servers servers);
/* Takes over a new connection. */
void stomp_accept(struct stomp *gateway, struct io_stream *stream);
/* Tells a new connection that the node has no descriptors left, and closes it. */
void stomp_turn_away(struct io_stream *stream);
/* Drops all connections. Accepts NULL. */
void stomp_free(struct stomp *gateway);

#endif
