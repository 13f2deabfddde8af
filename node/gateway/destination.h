/* The queues and topics that stand for the destinations of JMS, in any protocol. */
#ifndef NODE_GATEWAY_DESTINATION_H
#define NODE_GATEWAY_DESTINATION_H

#include "wire/base/bytes.h"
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

bool gateway_same_destination(const struct gateway_destination *one,
                              const struct gateway_destination *other);
bool gateway_is_queue_pattern(const struct gateway_destination *destination);
/* Whether any of these destinations is a pattern that takes in the queue. */
bool gateway_wildcard_matches(const struct gateway_destination *destinations, size_t count,
                              struct slice queue, bool temporary);

/* The queue of a durable subscription. Different names never share one. */
bool gateway_durable_queue(const char *client_id, const char *name, char queue[LIMIT_NAME + 1],
                           struct problem *problem);

#endif
