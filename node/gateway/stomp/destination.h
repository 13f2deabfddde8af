/* ActiveMQ's destinations, and the queues and topics that stand for them. */
#ifndef NODE_GATEWAY_STOMP_DESTINATION_H
#define NODE_GATEWAY_STOMP_DESTINATION_H

#include "node/gateway/stomp/frame.h"
#include "wire/limits.h"

enum destination_scope {
    DESTINATION_LASTING,
    DESTINATION_OWN,    /* Temporary, of this connection. */
    DESTINATION_REMOTE, /* Temporary, of another. */
};

struct destination {
    bool is_topic;
    enum destination_scope scope;
    char name[LIMIT_NAME + 1];
};

enum { DESTINATION_REPLY_TO_SIZE = LIMIT_NAME + 32 };

/* `session` tells this connection's temporary names from all others. */
bool destination_parse(const char *text, const char *session, struct destination *destination,
                       struct problem *problem);
/* The queue that feeds a connection's plain subscription to a topic. */
void destination_of_topic_feed(const char *session, uint64_t number, struct destination *queue);
bool destination_of_durable(const char *client_id, const char *name, struct destination *queue,
                            struct problem *problem);
/* As stored in a message: a queue by its bare name, which is what other clients expect. */
void destination_as_reply_to(const struct destination *destination,
                             char text[DESTINATION_REPLY_TO_SIZE]);

/* Writes a header that names a queue or topic as this connection must spell it. */
void destination_put(struct stomp_writer *out, const char *header, const char *session,
                     bool is_topic, const char *name);
void destination_put_reply_to(struct stomp_writer *out, const char *session, const char *stored);

#endif
