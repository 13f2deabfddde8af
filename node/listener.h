/* Where connections to the node's port come in. When descriptors run short, it lets only peers
 * through, and tells clients why. */
#ifndef NODE_LISTENER_H
#define NODE_LISTENER_H

#include "node/server/server.h"
#include "wire/base/list.h"

struct node_listener {
    struct io *io;
    struct server *server; /* Set before the loop runs. */
    struct list callers;
};

/* Whatever it returns, listener_close follows once the io has stopped. */
bool listener_open(struct node_listener *listener, struct io *io, const char *address,
                   struct problem *problem);
void listener_close(struct node_listener *listener);

#endif
