/* The queues and topics that stand for the destinations of JMS, in any protocol. */
#ifndef NODE_GATEWAY_DESTINATION_H
#define NODE_GATEWAY_DESTINATION_H

#include "wire/base/problem.h"
#include "wire/limits.h"

enum gateway_scope {
    SCOPE_DURABLE,
    SCOPE_OWN_TEMPORARY,
    SCOPE_REMOTE_TEMPORARY, /* Of another connection. */
};

struct gateway_destination {
    bool is_topic;
    enum gateway_scope scope;
    char name[LIMIT_NAME + 1];
};

/* The queue of a durable subscription. Different names never share one. */
bool gateway_durable_queue(const char *client_id, const char *name, char queue[LIMIT_NAME + 1],
                           struct problem *problem);

#endif
