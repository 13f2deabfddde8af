/* A subscription reads from one source for each queue or topic that its destination names, or that
 * its wildcards match. A browser has the same sources, without consumers. */
#ifndef NODE_GATEWAY_STOMP_SUBSCRIPTION_H
#define NODE_GATEWAY_STOMP_SUBSCRIPTION_H

#include "node/gateway/stomp/connection.h"
#include "wire/base/alloc.h"

enum stomp_ack_mode { ACK_AUTO, ACK_CUMULATIVE, ACK_INDIVIDUAL };

struct stomp_source {
    struct list link;
    struct stomp_subscription *subscription;
    struct gateway_consumer *consumer; /* NULL in a browser. */
    struct gateway_destination destination;
    bool is_matched; /* A wildcard has found it. */
};

struct stomp_subscription {
    const char *id;
    struct list link;
    struct stomp_connection *connection;
    struct list sources;
    struct gateway_consume settings; /* For each source. It owns the selector. */
    char queue[LIMIT_NAME + 1];      /* The durable queue that collects from its topic, or empty. */
    enum stomp_ack_mode mode;
    bool has_id; /* A client of 1.0 may give none; `id` is then the destination. */
    bool has_wildcard;
    /* The source of its first message, which alone can be charged for a clean close. */
    struct stomp_source *first_source;
    /* With cumulative acks over several sources: the tags of its unsettled messages, as written. */
    struct buffer written_tags;

    uint64_t browser; /* Its number among the connection's browsers, or 0. */
    bool is_paused;   /* The browser waits for the client to read. */
    char *cursor;     /* In the browser's first source. */

    size_t destination_count;
    struct gateway_destination destinations[]; /* The text of `id` follows them. */
};

static inline struct stomp_subscription *stomp_subscription_at(struct list *link)
{
    return CONTAINER_OF(link, struct stomp_subscription, link);
}

static inline struct stomp_source *stomp_source_at(struct list *link)
{
    return CONTAINER_OF(link, struct stomp_source, link);
}

/* ---- sources.c ---- */

/* Submits the operations of a SUBSCRIBE. */
void stomp_sources_open(struct stomp_subscription *subscription,
                        const struct stomp_command *command);
/* Leaves cancelling its consumer to the caller. */
void stomp_source_free(struct stomp_source *source);

/* ---- browser.c ---- */

/* What a browser's messages have as their `ack`. */
#define STOMP_BROWSED "browsed"

/* Asks for the next page, or ends the browse. */
void stomp_browse(struct stomp_subscription *browser);

#endif
