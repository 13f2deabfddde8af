/* Starting and ending consumers. A topic is read through a queue that is subscribed to it: a
 * temporary queue, or a durable one for a durable subscription. */
#include "node/gateway/internal.h"

#include "client/net/transport.h"
#include "client/session/consumer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void consumer_stop(struct gateway_consumer *consumer)
{
    if (consumer->is_stopped)
        return;
    consumer->is_stopped = true;
    consumer->seen_offset = gateway_acknowledged(consumer->connection);
    deliveries_free(&consumer->unwritten);
    deliveries_hide(consumer);
    deliveries_schedule(consumer);
}

void consumers_stop(struct gateway_connection *connection)
{
    LIST_EACH(link, &connection->consumers)
    {
        consumer_stop(CONTAINER_OF(link, struct gateway_consumer, link));
    }
}

static void consumer_free(struct gateway_consumer *consumer)
{
    INVARIANT(consumer->settling == 0);
    deliveries_free(&consumer->unwritten);
    deliveries_free(&consumer->written);
    list_remove(&consumer->link);
    list_remove(&consumer->writable_link);
    list_remove(&consumer->stalled_link);
    list_remove(&consumer->closing_link);
    free(consumer->temporary_queue);
    free(consumer);
}

void consumers_forget(struct gateway_connection *connection)
{
    LIST_EACH(link, &connection->consumers)
    {
        consumer_free(CONTAINER_OF(link, struct gateway_consumer, link));
    }
    btree_clear(&connection->deliveries_by_tag);
    btree_clear(&connection->deliveries_by_message);
}

/* ---- News from the cluster ---- */

static uint64_t count_unwritten(const struct gateway_consumer *consumer)
{
    uint64_t count = 0;
    LIST_EACH(link, &consumer->unwritten)
    {
        count++;
    }
    return count;
}

static void on_notice(void *context, struct reader held_tags)
{
    struct gateway_consumer *consumer = context;
    uint64_t unwritten = count_unwritten(consumer);
    deliveries_keep_only(consumer, held_tags);
    if (consumer->credit != GATEWAY_UNLIMITED_CREDIT && !consumer->is_withdrawing)
        consumer_add_credit(consumer->consumer, unwritten - count_unwritten(consumer));
    list_append(&consumer->connection->stalled_consumers, &consumer->stalled_link);
    gateway_wake(consumer->connection);
}

void consumers_revive(struct gateway_connection *connection)
{
    LIST_EACH(link, &connection->stalled_consumers)
    {
        struct gateway_consumer *consumer =
            CONTAINER_OF(link, struct gateway_consumer, stalled_link);
        if (!consumer->is_stopped)
            qc_consumer_wake(consumer->consumer);
        list_remove(link);
    }
}

static void on_ended(void *context, const qc_result *result)
{
    struct gateway_consumer *consumer = context;
    struct gateway_connection *connection = consumer->connection;
    bool was_stopped = consumer->is_stopped;
    consumer_stop(consumer);
    deliveries_free(&consumer->written);
    gateway_wake(connection);
    if (!was_stopped)
        connection->protocol->consumer_ended(connection->self, consumer->owner,
                                             &(struct gateway_result){
                                                 .status = qc_result_status(result),
                                                 .refusal = qc_result_refusal(result),
                                                 .text = qc_result_text(result),
                                             });
}

void gateway_add_credit(struct gateway_consumer *consumer, uint64_t credit)
{
    consumer->credit += credit;
    if (consumer->consumer && !consumer->is_stopped && !consumer->is_withdrawing)
        consumer_add_credit(consumer->consumer, credit);
    deliveries_schedule(consumer);
    gateway_wake(consumer->connection);
}

uint64_t gateway_credit(const struct gateway_consumer *consumer)
{
    return consumer->is_stopped ? 0 : consumer->credit;
}

struct gateway_draining {
    struct gateway_operation operation;
    struct gateway_consumer *consumer;
};

/* Credit that was added during the withdrawal ends here too, so the cluster must never get it. */
static void end_drain(struct gateway_consumer *consumer)
{
    consumer->is_withdrawing = false;
    consumer->credit = count_unwritten(consumer);
    deliveries_schedule(consumer);
}

/* The second poll waits for the deliveries that the cluster made before the withdrawal. */
static enum gateway_step run_drain(struct gateway_operation *operation)
{
    struct gateway_consumer *consumer =
        CONTAINER_OF(operation, struct gateway_draining, operation)->consumer;
    if (consumer->is_starting)
        return STEP_RETRY;
    if (consumer->is_stopped)
        return STEP_STARTED;
    bool withdraws = operation->stage == 1 && consumer->credit > count_unwritten(consumer);
    consumer->is_withdrawing |= withdraws;
    if (withdraws)
        consumer_withdraw_credit(consumer->consumer);
    if (withdraws || operation->stage == 0)
        return operation_await(
            operation, qc_consumer_poll_async(consumer->consumer, operation_done, operation));
    end_drain(consumer);
    return STEP_STARTED;
}

/* A drain that the cluster has not answered ends all the same, or its client would wait for ever.
 * The consumer still exists, since a failure holds up the later operations of its session. */
static void finish_drain(struct gateway_operation *operation)
{
    struct gateway_consumer *consumer =
        CONTAINER_OF(operation, struct gateway_draining, operation)->consumer;
    if (operation->result.status == QC_OK || consumer->is_starting || consumer->is_stopped)
        return;
    consumer_withdraw_credit(consumer->consumer);
    end_drain(consumer);
}

void gateway_drain(struct gateway_consumer *consumer, struct slice token)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_draining), run_drain,
                                                       .finish = finish_drain};
    struct gateway_draining *draining = operation_new(consumer->session, &kind, token, 0);
    draining->consumer = consumer;
    operation_submit(&draining->operation);
}

/* ---- Starting ---- */

enum { FIND_CHANGE, DELETE_CHANGED, CREATE_QUEUE, JOIN_TOPIC, LEAVE_OTHER_TOPICS, START, LISTEN };

struct gateway_consumer_start {
    struct gateway_operation operation;
    struct gateway_consumer *consumer;
    struct gateway_destination source;
    struct buffer other_topics; /* struct gateway_destination: those that are yet to be joined. */
    char queue[LIMIT_NAME + 2]; /* A name that is too long stays too long. */
    char *selector;
    uint32_t prefetch;
    bool is_temporary, only_this_topic, starts_afresh, no_local, exclusive, text_numbers;
    bool selects_in_topic;
    bool has_changed; /* Its durable queue has collected from another topic, or by other rules. */
};

static struct gateway_consumer_start *start_of(struct gateway_operation *operation)
{
    return CONTAINER_OF(operation, struct gateway_consumer_start, operation);
}

/* A callback cannot try again, so a client that is too busy for the request fails the operation. */
static void request_from_callback(struct gateway_operation *operation, qc_status status)
{
    if (operation_request(operation, status) == STEP_RETRY)
        operation_fail_last(operation);
}

static void review_subscriptions(void *context, const qc_result *result)
{
    struct gateway_operation *operation = context;
    struct gateway_consumer_start *start = start_of(operation);
    const qc_row *row;
    for (size_t i = 0; (row = qc_result_row(result, i)); i++) {
        const char *topic = qc_row_string(row, "topic"), *queue = qc_row_string(row, "queue");
        if (!slice_is(slice_of(queue), start->queue))
            continue;
        bool is_other = !slice_is(slice_of(topic), start->source.name);
        start->has_changed |=
            is_other || !slice_is(slice_of(qc_row_string(row, "selector")), start->selector) ||
            qc_row_boolean(row, "no_local") != start->no_local;
        if (is_other && start->only_this_topic)
            request_from_callback(operation, operation_verb(operation, "unsubscribe",
                                                            QC_ARGS("topic", topic, "queue", queue),
                                                            operation_done_or_missing));
    }
    if (qc_result_cursor(result))
        request_from_callback(operation,
                              qc_admin_step_async(operation->session->connection->client,
                                                  "subscriptions", NULL, qc_result_cursor(result),
                                                  review_subscriptions, operation));
    operation_done(operation, result);
}

static qc_status subscribe(struct gateway_consumer_start *start, const char *topic)
{
    return operation_verb(&start->operation, "subscribe",
                          QC_ARGS("topic", topic, "queue", start->queue, "selector",
                                  start->selects_in_topic ? start->selector : NULL, "text_numbers",
                                  start->text_numbers ? "true" : NULL, "no_local",
                                  start->no_local ? "true" : NULL),
                          operation_done);
}

static enum gateway_step join_topics(struct gateway_consumer_start *start)
{
    struct buffer *others = &start->other_topics;
    for (const struct gateway_destination *other; others->size > 0; others->size -= sizeof *other) {
        other = (void *)(others->data + others->size - sizeof *other);
        qc_status status = subscribe(start, other->name);
        enum gateway_step step = operation_request(&start->operation, status);
        if (status != QC_OK)
            return step;
    }
    return operation_await(&start->operation, subscribe(start, start->source.name));
}

static qc_status start_in_cluster(struct gateway_consumer_start *start)
{
    struct gateway_consumer *consumer = start->consumer;
    if (!consumer->consumer) {
        consumer->consumer = qc_consumer_new(consumer->connection->client, start->queue, QC_MANUAL);
        /* A setter that fails makes the start fail, with its reason. */
        qc_consumer_set_proxy(consumer->consumer, true);
        qc_consumer_set_prefetch(consumer->consumer, start->prefetch);
        qc_consumer_set_exclusive(consumer->consumer, start->exclusive);
        qc_consumer_set_keep_leases(consumer->consumer, consumer->retries_itself);
        consumer_set_whole_groups(consumer->consumer, consumer->retries_itself);
        if (consumer->credit != GATEWAY_UNLIMITED_CREDIT)
            qc_consumer_set_limit(consumer->consumer, consumer->credit);
        if (start->selector && !start->selects_in_topic)
            qc_consumer_set_selector(consumer->consumer, start->selector, start->text_numbers);
    }
    return qc_consumer_start_async(consumer->consumer, operation_done, &start->operation);
}

static enum gateway_step run_start(struct gateway_operation *operation)
{
    struct gateway_consumer_start *start = start_of(operation);
    struct gateway_consumer *consumer = start->consumer;
    bool from_topic = start->source.is_topic;
    for (;; operation->stage++) {
        if (operation->stage == FIND_CHANGE && start->starts_afresh)
            return operation_await(
                operation, operation_verb(operation, "subscriptions", NULL, review_subscriptions));
        if (operation->stage == DELETE_CHANGED && start->has_changed)
            return operation_await(operation, operation_verb(operation, "queue.delete",
                                                             QC_ARGS("queue", start->queue),
                                                             operation_done_or_missing));
        if (operation->stage == CREATE_QUEUE && (start->is_temporary || from_topic))
            return operation_await(operation,
                                   operation_verb(operation, "queue.create",
                                                  QC_ARGS("queue", start->queue, "temporary",
                                                          start->is_temporary ? "true" : NULL),
                                                  operation_done));
        if (operation->stage == JOIN_TOPIC && from_topic)
            return join_topics(start);
        if (operation->stage == LEAVE_OTHER_TOPICS && start->only_this_topic)
            return operation_await(
                operation, operation_verb(operation, "subscriptions", NULL, review_subscriptions));
        if (operation->stage == START)
            return operation_await(operation, start_in_cluster(start));
        if (operation->stage == LISTEN)
            break;
    }
    if (qc_listen(consumer->consumer, delivery_arrived, on_ended, consumer) != QC_OK)
        return operation_fail_last(operation);
    consumer->consumer->on_notice = on_notice;
    return STEP_STARTED;
}

static void finish_start(struct gateway_operation *operation)
{
    struct gateway_consumer *consumer = start_of(operation)->consumer;
    consumer->is_starting = false;
    if (operation->result.status != QC_OK)
        consumer_stop(consumer);
    deliveries_schedule(consumer);
}

static void release_start(struct gateway_operation *operation)
{
    free(start_of(operation)->selector);
    buffer_release(&start_of(operation)->other_topics);
}

static struct buffer other_topics(const struct gateway_consume *consume)
{
    struct buffer topics = {0};
    for (size_t i = 0; consume->source.is_topic && i < consume->composite_count; i++)
        if (consume->composite[i].is_topic &&
            !gateway_same_destination(&consume->composite[i], &consume->source))
            put_raw(&topics, &consume->composite[i], sizeof consume->composite[i]);
    return topics;
}

struct gateway_consumer *gateway_consume(struct gateway_session *session, struct slice token,
                                         const struct gateway_consume *consume)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_consumer_start),
                                                       run_start, finish_start, release_start};
    struct gateway_connection *connection = session->connection;
    INVARIANT(connection->phase == GATEWAY_OPEN);
    struct gateway_consumer *consumer = must_alloc(sizeof *consumer);
    *consumer = (struct gateway_consumer){
        .connection = connection,
        .session = session,
        .owner = consume->owner,
        .is_starting = true,
        .auto_ack = consume->auto_ack,
        .retries_itself = consume->retries_itself,
        .credit = consume->credit,
    };
    struct list *lists[] = {&consumer->link,         &consumer->writable_link,
                            &consumer->stalled_link, &consumer->closing_link,
                            &consumer->unwritten,    &consumer->written};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    list_append(&connection->consumers, &consumer->link);

    struct buffer topics = other_topics(consume);
    struct gateway_consumer_start *start =
        operation_new(session, &kind, token, slice_of(consume->selector).size + topics.size);
    start->other_topics = topics;
    start->consumer = consumer;
    start->source = consume->source;
    start->selector = gateway_copy_text(consume->selector);
    start->prefetch = consume->prefetch;
    start->only_this_topic = consume->only_this_topic;
    start->starts_afresh = consume->starts_afresh;
    start->selects_in_topic = consume->source.is_topic && !consume->shares_queue;
    start->no_local = consume->no_local;
    start->exclusive = consume->exclusive;
    start->text_numbers = consume->text_numbers;
    if (consume->source.is_topic && !consume->queue) {
        snprintf(start->queue, sizeof start->queue, "%s-%" PRIu64, connection->temporary_prefix,
                 ++connection->topic_queues);
        consumer->temporary_queue = gateway_copy_text(start->queue);
        start->is_temporary = true;
    } else if (consume->source.is_topic) {
        snprintf(start->queue, sizeof start->queue, "%s", consume->queue);
    } else {
        snprintf(start->queue, sizeof start->queue, "%s", consume->source.name);
        start->is_temporary = consume->source.scope == SCOPE_OWN_TEMPORARY;
    }
    operation_submit(&start->operation);
    return consumer;
}

/* ---- Ending ---- */

/* The delivery that the consumer's end counts against, or 0. A message that the client's host had
 * not received when the client left cannot have been its reason for leaving. */
static uint64_t charged_tag(const struct gateway_consumer *consumer, enum gateway_ending ending)
{
    if (ending != GATEWAY_CLIENT_CLOSED || consumer->auto_ack || consumer->is_excused ||
        consumer->retries_itself || list_empty(&consumer->written))
        return 0;
    const struct gateway_delivery *oldest = gateway_delivery_at(consumer->written.next);
    return oldest->end_offset <= consumer->seen_offset ? oldest->name.tag : 0;
}

void gateway_excuse(struct gateway_consumer *consumer)
{
    consumer->is_excused = true;
}

static void ignore(void *context, const qc_result *result)
{
    (void)context;
    (void)result;
}

/* Written deliveries are released one by one, which marks them as redelivered; the cancel returns
 * the others. `operation`, which may be NULL, awaits the result. False if it must be called again.
 */
static bool cancel_in_cluster(struct gateway_consumer *consumer, enum gateway_ending ending,
                              struct gateway_operation *operation)
{
    uint64_t tag = charged_tag(consumer, ending);
    if (!deliveries_release(consumer, tag))
        return false;
    if (consumer->consumer) {
        consumer_set_seen(consumer->consumer, tag);
        qc_status status = qc_consumer_close_async(consumer->consumer,
                                                   operation ? operation_done : NULL, operation);
        if (operation)
            operation_request(operation, status);
        consumer->consumer = NULL;
        deliveries_free(&consumer->written);
    }
    if (consumer->temporary_queue) {
        qc_status status =
            qc_admin_step_async(consumer->connection->client, "queue.delete",
                                QC_ARGS("queue", consumer->temporary_queue), NULL,
                                operation ? operation_done_or_missing : ignore, operation);
        if (status == QC_BUSY)
            return false;
        if (operation)
            operation_request(operation, status);
    }
    consumer_free(consumer);
    return true;
}

void consumers_close_deferred(struct gateway_connection *connection)
{
    if (connection->phase != GATEWAY_OPEN)
        return;
    LIST_EACH(link, &connection->closing_consumers)
    {
        struct gateway_consumer *consumer =
            CONTAINER_OF(link, struct gateway_consumer, closing_link);
        if (consumer->settling == 0 && !cancel_in_cluster(consumer, GATEWAY_CLIENT_CLOSED, NULL))
            connection->must_poll = true;
    }
}

bool consumers_return(struct gateway_connection *connection)
{
    LIST_EACH(link, &connection->consumers)
    {
        struct gateway_consumer *consumer = CONTAINER_OF(link, struct gateway_consumer, link);
        /* The end of the session fails what a lost consumer holds. */
        bool is_lost = connection->ending == GATEWAY_CLIENT_LOST && !consumer->auto_ack &&
                       !list_empty(&consumer->written);
        if (!is_lost && !cancel_in_cluster(consumer, connection->ending, NULL))
            return false;
    }
    return true;
}

struct gateway_cancellation {
    struct gateway_operation operation;
    struct gateway_consumer *consumer;
    uint64_t since_ms;
};

static enum gateway_step run_cancel(struct gateway_operation *operation)
{
    struct gateway_cancellation *cancellation =
        CONTAINER_OF(operation, struct gateway_cancellation, operation);
    struct gateway_consumer *consumer = cancellation->consumer;
    struct gateway_connection *connection = consumer->connection;
    /* The client will still read what has been written, so returning it would double it. */
    bool awaits_host = consumer->auto_ack && !list_empty(&consumer->written) &&
                       closing_may_wait(connection, cancellation->since_ms);
    if (consumer->is_starting || awaits_host)
        return STEP_RETRY;
    if (consumer->settling > 0) {
        list_append(&connection->closing_consumers, &consumer->closing_link);
        return STEP_STARTED;
    }
    return cancel_in_cluster(consumer, GATEWAY_CLIENT_CLOSED, operation) ? STEP_STARTED
                                                                         : STEP_RETRY;
}

void gateway_cancel(struct gateway_consumer *consumer, struct slice token)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_cancellation),
                                                       .run = run_cancel};
    struct gateway_cancellation *cancellation = operation_new(consumer->session, &kind, token, 0);
    cancellation->consumer = consumer;
    cancellation->since_ms = gateway_now_ms(consumer->connection);
    consumer->is_cancelled = true;
    consumer_stop(consumer);
    operation_submit(&cancellation->operation);
}
