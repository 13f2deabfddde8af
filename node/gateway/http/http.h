/* The HTTP gateway: JSON routes, health, metrics and the console. Its requests go to the cluster
 * through ordinary clients, with the caller's credentials. */
#ifndef NODE_GATEWAY_HTTP_HTTP_H
#define NODE_GATEWAY_HTTP_HTTP_H

#include "node/server/embedded_client.h"
#include "node/server/memory_budget.h"
#include "raft/replica.h"

struct http;

/* The strings must outlast the gateway. */
struct http_config {
    const char *address;
    struct embedded_servers servers;
    const char *own_address; /* Where its clients find this node alone. */
    const char *hosts;       /* Further names that requests may give as Host, or NULL. */
    struct memory_budget *memory;
};

/* `replica` is only asked whether this node is ready and has caught up. */
struct http *http_open(struct io *io, const struct http_config *config,
                       const struct replica *replica, struct problem *problem);
/* Refuses new requests, ends long polls, and calls `stopped` once the other requests have their
 * responses or have taken too long. Accepts NULL. */
void http_stop(struct http *http, void (*stopped)(void *context), void *context);
/* Only after the io has stopped. Accepts NULL. */
void http_free(struct http *http);

#endif
