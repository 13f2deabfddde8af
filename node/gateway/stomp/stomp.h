/* STOMP 1.0 to 1.2, as a codec and a mapping on the gateway core. */
#ifndef NODE_GATEWAY_STOMP_STOMP_H
#define NODE_GATEWAY_STOMP_STOMP_H

#include "node/gateway/gateway.h"

/* Takes over a new connection. */
void stomp_accept(struct gateway_core *core, struct io_stream *stream);
/* Tells a new connection that the node has no descriptors left, and closes it. */
void stomp_turn_away(struct io_stream *stream);

#endif
