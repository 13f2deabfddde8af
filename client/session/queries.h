/* Calls that have no number and may be repeated: questions to the cluster, and waits for what the
 * client does by itself. */
#ifndef CLIENT_SESSION_QUERIES_H
#define CLIENT_SESSION_QUERIES_H

#include "client/result.h"
#include "wire/base/list.h"

struct queries {
    struct list all;
    size_t count;
    uint64_t last_id;
    unsigned unanswered; /* On this connection, those given up on included. */
};

enum query_kind {
    QUERY_VERB,
    QUERY_POLL,     /* The leader has searched the queue, and a listener has had what it found. */
    QUERY_LOGIN,    /* The connection is accepted. */
    QUERY_STARTED,  /* The consumer is open. */
    QUERY_CLOSED,   /* The consumer is gone, and then as QUERY_ANSWERED. */
    QUERY_ANSWERED, /* The requests before it are answered. */
    QUERY_NOTHING,  /* The next turn. */
};

/* `consumer` is an id or 0, and `call` is NULL but for QUERY_VERB. Sets qc_last on failure. */
qc_status queries_add(qc_client *client, enum query_kind kind, uint64_t consumer,
                      const struct call *call, qc_done *done, void *context);
/* Drops the query with this context, without completing it. Not from a callback. */
void queries_withdraw(struct queries *queries, const void *context);

/* Writes those that follow only requests before this serial. Returns the serial that the next one
 * has to follow, or UINT64_MAX. */
uint64_t queries_write(qc_client *client, struct buffer *out, uint64_t serial);
enum decoded queries_result(qc_client *client, struct slice payload);
/* The connection is gone: they are to be asked again. */
void queries_rewind(struct queries *queries);

/* Completes those whose wait is over or whose time is up. */
void queries_check(qc_client *client, uint64_t now_ms);
uint64_t queries_due(const struct queries *queries);
/* Completes them all with this, or with NULL as timed out. */
void queries_fail(qc_client *client, const qc_result *result);

#endif
