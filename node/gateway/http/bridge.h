/* Under TLS the node's own streams accept, and libmicrohttpd is given the plain bytes through a
 * socket pair. So HTTP has the same certificates, reload and checks as every other port. */
#ifndef NODE_GATEWAY_HTTP_BRIDGE_H
#define NODE_GATEWAY_HTTP_BRIDGE_H

#include "raft/io.h"
#include "wire/base/list.h"

/* Takes over `caller`. Returns the descriptor to serve, or -1. A caller that does not take what it
 * is sent within `timeout_ms` is dropped. */
int bridge_open(struct io *io, struct list *bridges, struct io_stream *caller, uint64_t timeout_ms);
/* The source of the caller whose bridge has this descriptor. */
struct io_source bridges_source(struct list *bridges, int descriptor);
/* Whether bytes still wait to go to a caller. */
bool bridges_are_sending(struct list *bridges);
void bridges_close(struct list *bridges);

#endif
