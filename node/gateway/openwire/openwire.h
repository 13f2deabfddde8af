/* OpenWire, the protocol of ActiveMQ's JMS client, as a codec and a mapping on the gateway core. */
#ifndef NODE_GATEWAY_OPENWIRE_OPENWIRE_H
#define NODE_GATEWAY_OPENWIRE_OPENWIRE_H

#include "node/gateway/gateway.h"

/* Takes over a new connection. */
void openwire_accept(struct gateway_core *core, struct io_stream *stream);
/* Tells a new connection that the node has no descriptors left, and closes it. */
void openwire_turn_away(struct io_stream *stream);

#endif
