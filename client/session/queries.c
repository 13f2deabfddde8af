#include "client/session/consumer.h"
#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum query_phase { QUERY_UNSENT, QUERY_SENT, QUERY_SEARCHED };

struct client_query {
    struct list link;
    enum query_kind kind;
    enum query_phase phase;
    uint64_t id, consumer, deadline_ms;
    uint64_t after;      /* The serial of the last request before it. */
    uint64_t poll_epoch; /* The consumer's, when a poll was sent. */
    uint64_t last_tag;   /* The last delivery before a poll's answer. */
    bool ever_sent;
    qc_done *done;
    void *context;
    struct call call;
    uint8_t bytes[];
};

static struct client_query *query_of(struct list *link)
{
    return CONTAINER_OF(link, struct client_query, link);
}

qc_status queries_add(qc_client *client, enum query_kind kind, uint64_t consumer,
                      const struct call *call, qc_done *done, void *context)
{
    size_t size = call ? call->verb.size + call->arguments.size + 2 : 0;
    struct client_query *query = malloc(sizeof *query + size);
    if (query == NULL)
        return client_lack_memory(client);
    *query = (struct client_query){
        .kind = kind,
        .id = ++client->queries.last_id,
        .consumer = consumer,
        .deadline_ms = time_after(client_now(client), client->timeout_ms),
        .after = client->outbox.last_serial,
        .done = done,
        .context = context,
    };
    if (call) {
        uint8_t *room = query->bytes;
        query->call.verb = place_text(&room, call->verb);
        query->call.arguments = place_text(&room, call->arguments);
    }
    list_init(&query->link);
    list_append(&client->queries.all, &query->link);
    client->queries.count++;
    client_request_turn(client);
    return QC_OK;
}

static void drop(struct queries *queries, struct client_query *query)
{
    list_remove(&query->link);
    queries->count--;
    free(query);
}

static void complete(qc_client *client, struct client_query *query, const qc_result *result)
{
    qc_done *done = query->done;
    void *context = query->context;
    drop(&client->queries, query);
    if (client->lifetime != CLIENT_OPEN)
        client_request_turn(client);
    client_complete(client, done, context, result);
}

void queries_withdraw(struct queries *queries, const void *context)
{
    LIST_EACH(link, &queries->all)
    {
        if (query_of(link)->context == context)
            drop(queries, query_of(link));
    }
}

/* A poll proves nothing until the consumer is open and has its credit. */
static bool is_ready(const qc_client *client, struct client_query *query)
{
    if (query->phase != QUERY_UNSENT || query->kind != QUERY_POLL)
        return query->phase == QUERY_UNSENT && query->kind == QUERY_VERB;
    const qc_consumer *consumer = consumer_find(client, query->consumer);
    if (consumer == NULL || consumer->phase != CONSUMER_OPEN || consumer->needs_credit)
        return false;
    query->poll_epoch = consumer->poll_epoch;
    if (query->after < consumer->credit_serial)
        query->after = consumer->credit_serial;
    return true;
}

static void put_query(struct buffer *out, const struct client_query *query)
{
    size_t start = frame_begin(out, FRAME_QUERY);
    put_varint(out, query->id);
    if (query->kind == QUERY_POLL) {
        char number[24];
        snprintf(number, sizeof number, "%" PRIu64, query->consumer);
        put_bytes(out, slice_of("consumer.poll"));
        field_put_string(out, "consumer", slice_of(number));
    } else {
        call_put(out, &query->call);
    }
    frame_end(out, start);
}

uint64_t queries_write(qc_client *client, struct buffer *out, uint64_t serial)
{
    uint64_t next = UINT64_MAX;
    LIST_EACH(link, &client->queries.all)
    {
        struct client_query *query = query_of(link);
        if (client->queries.unanswered >= LIMIT_QUERIES)
            break;
        if (!is_ready(client, query))
            continue;
        if (query->after >= serial) {
            next = lesser(next, query->after);
            continue;
        }
        put_query(out, query);
        query->phase = QUERY_SENT;
        query->ever_sent = true;
        client->queries.unanswered++;
    }
    return next;
}

static void take_result(qc_client *client, struct client_query *query, const qc_result *result)
{
    const qc_consumer *consumer = consumer_find(client, query->consumer);
    if (consumer && consumer->poll_epoch != query->poll_epoch) {
        query->phase = QUERY_UNSENT;
    } else if (consumer && consumer->listener && result->failure.status == QC_OK) {
        query->phase = QUERY_SEARCHED;
        query->last_tag = client->session.last_tag;
        query->deadline_ms = NEVER_MS;
    } else {
        complete(client, query, result);
    }
}

enum decoded queries_result(qc_client *client, struct slice payload)
{
    struct reader in = reader_of(payload);
    uint64_t id = get_varint(&in);
    if (client->queries.unanswered == 0)
        return DECODED_MALFORMED;
    qc_result result;
    enum decoded outcome = result_decode(&result, FRAME_QUERY, &in);
    if (outcome != DECODED)
        return outcome;
    client->queries.unanswered--;
    LIST_EACH(link, &client->queries.all)
    {
        if (query_of(link)->id == id && query_of(link)->phase == QUERY_SENT) {
            take_result(client, query_of(link), &result);
            break;
        }
    }
    result_clear(&result);
    return DECODED;
}

void queries_rewind(struct queries *queries)
{
    queries->unanswered = 0;
    LIST_EACH(link, &queries->all)
    {
        if (query_of(link)->phase == QUERY_SENT)
            query_of(link)->phase = QUERY_UNSENT;
    }
}

static bool consumer_wait_is_over(const qc_consumer *consumer, const struct client_query *query,
                                  struct failure *failure)
{
    if (consumer == NULL) {
        failure_set(failure, QC_NOT_DONE, "the consumer was closed first");
        return true;
    }
    if (consumer->phase == CONSUMER_OVER) {
        *failure = consumer->end;
        return true;
    }
    if (query->kind == QUERY_STARTED)
        return consumer->phase == CONSUMER_OPEN;
    return query->phase == QUERY_SEARCHED &&
           (consumer->first == NULL || consumer->first->tag > query->last_tag);
}

static bool wait_is_over(const qc_client *client, struct client_query *query,
                         struct failure *failure)
{
    const qc_consumer *consumer = consumer_find(client, query->consumer);
    if (query->kind == QUERY_CLOSED && consumer == NULL) {
        query->kind = QUERY_ANSWERED;
        /* A close from within a listener or receive was put off, and its requests came later. */
        if (query->consumer)
            query->after = client->outbox.last_serial;
    }
    switch (query->kind) {
    case QUERY_POLL:
    case QUERY_STARTED:
        return consumer_wait_is_over(consumer, query, failure);
    case QUERY_LOGIN:
        return client->connection.accepted;
    case QUERY_ANSWERED:
        return outbox_head_serial(&client->outbox) > query->after;
    default:
        return query->kind == QUERY_NOTHING;
    }
}

static bool may_take_effect(const struct client_query *query)
{
    if (query->kind == QUERY_VERB)
        return query->ever_sent && verb_kind_of(query->call.verb) == VERB_IS_GOAL;
    return query->kind == QUERY_CLOSED || query->kind == QUERY_ANSWERED;
}

void queries_check(qc_client *client, uint64_t now_ms)
{
    uint64_t last_id = client->queries.last_id;
    LIST_EACH(link, &client->queries.all)
    {
        struct client_query *query = query_of(link);
        if (query->id > last_id)
            break;
        qc_result result;
        result_init(&result);
        if (!wait_is_over(client, query, &result.failure)) {
            if (now_ms < query->deadline_ms)
                continue;
            client_explain_timeout(client, may_take_effect(query), &result.failure);
        }
        complete(client, query, &result);
    }
}

uint64_t queries_due(const struct queries *queries)
{
    uint64_t due_ms = NEVER_MS;
    LIST_EACH(link, &queries->all)
    {
        due_ms = lesser(due_ms, query_of(link)->deadline_ms);
    }
    return due_ms;
}

void queries_fail(qc_client *client, const qc_result *result)
{
    for (size_t left = client->queries.count; left > 0; left--) {
        struct client_query *query = query_of(client->queries.all.next);
        qc_result late;
        result_init(&late);
        client_explain_timeout(client, may_take_effect(query), &late.failure);
        complete(client, query, result ? result : &late);
    }
}
