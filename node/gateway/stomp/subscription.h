/* A connection's subscriptions, and the messages on their way through them. */
#ifndef NODE_GATEWAY_STOMP_SUBSCRIPTION_H
#define NODE_GATEWAY_STOMP_SUBSCRIPTION_H

#include "node/gateway/stomp/connection.h"

enum ack_mode { ACK_AUTO, ACK_CUMULATIVE, ACK_INDIVIDUAL };

struct subscription {
    struct list link;
    struct connection *connection;
    qc_consumer *consumer; /* NULL before it is made and after it is closed. */
    enum ack_mode mode;
    uint32_t prefetch;
    bool has_id;               /* A client of 1.0 may give none; `id` is then the destination. */
    struct destination source; /* As the client named it. */
    struct destination queue;  /* What is consumed: the source, or the queue that it feeds. */
    struct list unwritten, unsettled;
    size_t delivery_count;
    char id[];
};

/* ---- subscription.c ---- */

/* The client has shown life, so those whose leases lapsed may be fed again. */
void subscriptions_wake(struct connection *connection);
void subscriptions_free(struct connection *connection);

/* ---- delivery.c ---- */

qc_listener delivery_arrived;
/* Writes MESSAGE frames while the client keeps up. */
void deliveries_write(struct connection *connection);
/* Whether the client has been written a message that it has not settled. */
bool deliveries_unsettled(const struct connection *connection);
/* Gives back, uncounted, what was never written. False if that has to be tried again. */
bool deliveries_release(struct subscription *subscription);
void deliveries_forget(struct subscription *subscription);
void deliveries_free_spares(struct connection *connection);

#endif
