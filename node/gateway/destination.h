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
/* ActiveMQ reads a.>.> as a.> */
struct slice gateway_collapse_wildcards(struct slice name);
/* Whether any of these destinations is a pattern that takes in the queue. */
bool gateway_wildcard_matches(const struct gateway_destination *destinations, size_t count,
                              struct slice queue, bool temporary);

/* What the destination of a connection's last send stood for, since the next mostly has the same.
 * Zero is empty. */
struct gateway_last_destination {
    uint8_t kind; /* Whatever else the protocol reads a destination from. */
    size_t size;
    uint8_t text[LIMIT_NAME];
    struct gateway_destination destination;
};

/* NULL unless this is what was remembered last. */
const struct gateway_destination *
gateway_recall_destination(const struct gateway_last_destination *last, uint8_t kind,
                           struct slice text);
/* Does nothing for a very long text. */
void gateway_remember_destination(struct gateway_last_destination *last, uint8_t kind,
                                  struct slice text, const struct gateway_destination *destination);

/* The queue of a durable subscription. Different names never share one. */
bool gateway_durable_queue(const char *client_id, const char *name, char queue[LIMIT_NAME + 1],
                           struct problem *problem);

#endif
