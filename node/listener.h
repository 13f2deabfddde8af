/* Where connections to the node's port come in. When descriptors run short, it lets only peers
 * through, and tells clients why. */
#ifndef NODE_LISTENER_H
#define NODE_LISTENER_H

#include "node/server/server.h"
#include "wire/base/list.h"

struct door {
    struct io *io;
    struct server *server; /* Set before the loop runs. */
    struct list visitors;
};

/* Whatever it returns, door_close follows once the io has stopped. */
bool door_open(struct door *door, struct io *io, const char *address, struct problem *problem);
void door_close(struct door *door);

#endif
