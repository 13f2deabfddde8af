#include "client/session/blocking.h"

#include "client/session/consumer.h"

enum {
    /* The longest that receiving from the buffer holds back acks, and news of lost deliveries. */
    BUFFERED_MS = 2,
    /* A stop that comes just before a wait, or from another thread, interrupts nothing. */
    STOP_CHECK_MS = 200,
};

static qc_status check_can_block(qc_client *client)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    if (client->wait == NULL || client->in_callback)
        return client_fail(client, QC_INVALID, "this call cannot block here; use its _async twin");
    return QC_OK;
}

/* Takes the first turn of a blocking call, and returns the time. */
static uint64_t catch_up(qc_client *client, uint64_t stale_ms, bool with_listeners)
{
    if (client_now(client) >= client->worked_ms + stale_ms)
        client->wait(client->context, 0);
    client_work(client, with_listeners);
    return client->worked_ms;
}

/* Takes each later turn: waits for I/O, then does the work that it has made possible. */
static uint64_t wait_and_work(qc_client *client, uint64_t until_ms, bool with_listeners)
{
    until_ms = lesser(until_ms, client_due(client, with_listeners));
    uint64_t now_ms = client_now(client);
    client->wait(client->context, until_ms > now_ms ? until_ms - now_ms : 0);
    client_work(client, with_listeners);
    return client->worked_ms;
}

qc_status blocked_begin(struct blocked *call, qc_client *client, size_t sends)
{
    qc_status status = check_can_block(client);
    if (status != QC_OK)
        return status;
    call->client = client;
    call->done = false;
    result_init(&call->result);
    client->last.sent_count = client->last_sent.size = 0;
    return buffer_reserve(&client->last_sent, sends * SENT_SIZE_MAX) ? QC_OK
                                                                     : client_lack_memory(client);
}

/* Nothing is allocated here: an outcome, once known, must not be lost for want of memory. */
void blocked_done(void *context, const qc_result *result)
{
    struct blocked *call = context;
    struct buffer *kept = &call->client->last_sent;
    qc_result *taken = (qc_result *)result;
    call->done = true;
    if (result->failure.status != QC_OK)
        call->result.failure = result->failure;
    if (result->sent.size <= kept->capacity) {
        put_raw(kept, result->sent.data, result->sent.size);
        call->result.sent = buffer_slice(kept);
        call->result.sent_count = result->sent_count;
    }
    call->result.rows = taken->rows;
    call->result.cursor = taken->cursor;
    taken->rows = NULL;
    taken->cursor = NULL;
}

qc_status blocked_wait(struct blocked *call, qc_status started)
{
    if (started != QC_OK)
        call->result.failure = call->client->last.failure;
    /* The turn is taken after a failure too, since that may have left a rollback to write. */
    catch_up(call->client, STALE_MS, false);
    while (started == QC_OK && !call->done)
        wait_and_work(call->client, NEVER_MS, false);
    return call->result.failure.status;
}

qc_status blocked_end(struct blocked *call, qc_status started)
{
    qc_status status = blocked_wait(call, started);
    result_clear(&call->client->last);
    call->client->last = call->result;
    return status;
}

void blocking_pause(qc_client *client, uint64_t duration_ms)
{
    uint64_t until_ms = client_now(client) + duration_ms;
    while (wait_and_work(client, until_ms, false) < until_ms)
        continue;
}

qc_status qc_connect(qc_client *client)
{
    struct blocked call;
    return BLOCK(&call, client, 0, qc_connect_async(client, blocked_done, &call));
}

qc_status qc_consumer_start(qc_consumer *consumer)
{
    struct blocked call;
    qc_client *client = consumer ? consumer->client : NULL;
    return BLOCK(&call, client, 0, qc_consumer_start_async(consumer, blocked_done, &call));
}

qc_status qc_consumer_close(qc_consumer *consumer)
{
    if (consumer == NULL)
        return QC_OK;
    struct blocked call;
    qc_client *client = consumer->client;
    qc_status status = blocked_begin(&call, client, 0);
    if (status == QC_OK && !consumer->in_listener)
        return blocked_end(&call, qc_consumer_close_async(consumer, blocked_done, &call));
    qc_consumer_close_async(consumer, NULL, NULL);
    return status != QC_OK ? status : client_succeed(client);
}

qc_status qc_flush(qc_client *client)
{
    qc_status status = check_can_block(client);
    if (status != QC_OK)
        return status;
    uint64_t now_ms = catch_up(client, STALE_MS, false);
    uint64_t deadline_ms = time_after(now_ms, client->timeout_ms);
    while (qc_in_flight(client) > 0 && now_ms < deadline_ms)
        now_ms = wait_and_work(client, deadline_ms, false);
    if (client->unreported_failure.status == QC_OK && qc_in_flight(client) > 0)
        client_explain_timeout(client, true, &client->unreported_failure);
    status = client_report(client, &client->unreported_failure);
    client->unreported_failure = (struct failure){0};
    return status;
}

static qc_status check_outermost(qc_client *client)
{
    if (client && client->in_listener)
        return client_fail(client, QC_INVALID, "a listener cannot make this call; use qc_stop");
    return check_can_block(client);
}

qc_status qc_close(qc_client *client)
{
    if (client == NULL)
        return QC_OK;
    qc_status status = check_outermost(client);
    if (status != QC_OK)
        return status;
    if (client->lifetime == CLIENT_OPEN)
        qc_close_async(client, NULL, NULL);
    catch_up(client, STALE_MS, false);
    while (client->lifetime != CLIENT_CLOSED)
        wait_and_work(client, NEVER_MS, false);
    status = client->unreported_failure.status;
    qc_free(client);
    return status;
}

static uint64_t end_of_wait(uint64_t now_ms, int64_t wait_ms)
{
    return time_after(now_ms, wait_ms > 0 ? (uint64_t)wait_ms : 0);
}

qc_status qc_run(qc_client *client, int64_t duration_ms)
{
    qc_status status = check_outermost(client);
    if (status == QC_OK)
        status = client_check(client);
    if (status != QC_OK)
        return status;
    struct failure ended = {0};
    client->run_ended = &ended;
    uint64_t until_ms = end_of_wait(client_now(client), duration_ms);
    uint64_t now_ms = catch_up(client, 0, true);
    while (now_ms < until_ms && !atomic_load(&client->stop) && ended.status == QC_OK &&
           client->lifetime != CLIENT_CLOSED)
        now_ms = wait_and_work(client, lesser(until_ms, now_ms + STOP_CHECK_MS), true);
    client->run_ended = NULL;
    atomic_store(&client->stop, false);
    return client_report(client, &ended);
}

static bool has_news(qc_consumer *consumer)
{
    return consumer->first || consumer->phase == CONSUMER_OVER || consumer->close_later ||
           atomic_load(&consumer->client->stop);
}

static void await_news(qc_consumer *consumer, const struct blocked *call, uint64_t until_ms)
{
    qc_client *client = consumer->client;
    uint64_t now_ms = catch_up(client, STALE_MS, false);
    while (!has_news(consumer) && !(call && call->done) && now_ms < until_ms)
        now_ms = wait_and_work(client, lesser(until_ms, now_ms + STOP_CHECK_MS), false);
}

/* Waits for a query about the consumer, unless other news comes first. */
static qc_status await_query(qc_consumer *consumer, enum query_kind kind)
{
    qc_client *client = consumer->client;
    struct blocked call;
    qc_status status = blocked_begin(&call, client, 0);
    if (status == QC_OK)
        status = queries_add(client, kind, consumer->id, NULL, blocked_done, &call);
    if (status != QC_OK)
        return status;
    await_news(consumer, &call, NEVER_MS);
    queries_withdraw(&client->queries, &call);
    status = client_report(client, &call.result.failure);
    result_clear(&call.result);
    return status;
}

/* A consumer that cannot even open fails within the timeout, however long the wait. */
static qc_status await_message(qc_consumer *consumer, uint64_t now_ms, int64_t wait_ms)
{
    qc_status status = consumer->was_open ? QC_OK : await_query(consumer, QUERY_STARTED);
    if (status == QC_OK && wait_ms > 0 && !has_news(consumer))
        await_news(consumer, NULL, end_of_wait(now_ms, wait_ms));
    if (status == QC_OK && !has_news(consumer))
        status = await_query(consumer, QUERY_POLL);
    return status;
}

static qc_status hand_over(qc_consumer *consumer, qc_status status, qc_message **message)
{
    qc_client *client = consumer->client;
    if (consumer->close_later)
        return client_fail(client, QC_INVALID, "a callback closed the consumer");
    if (atomic_load(&client->stop)) {
        /* Inside a listener the stop is also meant for qc_run. */
        atomic_store(&client->stop, client->run_ended != NULL);
        return client_fail(client, QC_EMPTY, "the wait for a message was stopped");
    }
    if (consumer->first) {
        *message = consumer_take(consumer);
        return client_succeed(client);
    }
    if (consumer->phase == CONSUMER_OVER)
        return client_report(client, &consumer->end);
    if (status != QC_OK)
        return status;
    return client_fail(client, QC_EMPTY, "no message came from '%s' in time", consumer->queue);
}

qc_status blocking_receive(qc_consumer *consumer, int64_t wait_ms, qc_message **message)
{
    qc_client *client = consumer ? consumer->client : NULL;
    qc_status status = check_can_block(client);
    if (status != QC_OK)
        return status;
    if (message == NULL || consumer->listener)
        return client_fail(client, QC_INVALID,
                           "a receive needs a place for the message, and no listener");
    status = consumer_start(consumer);
    if (status != QC_OK)
        return status;
    if (!consumer_ack_unsettled(consumer))
        return client_lack_memory(client);
    consumer_wake(consumer);
    consumer->is_awaited = true;
    uint64_t now_ms = client_now(client);
    if (consumer->first && now_ms >= client->worked_ms + BUFFERED_MS)
        catch_up(client, 0, false);
    if (!has_news(consumer))
        status = await_message(consumer, now_ms, wait_ms);
    consumer->is_awaited = false;
    status = hand_over(consumer, status, message);
    if (consumer->close_later && !consumer_close(consumer))
        client_note_lack_of_memory(client);
    return status;
}

qc_status qc_receive(qc_consumer *consumer, int64_t wait_ms, qc_message **message)
{
    if (message)
        *message = NULL;
    if (consumer && consumer->mode == QC_TRANSACTED)
        return client_fail(consumer->client, QC_INVALID,
                           "the consumer is transacted; use qc_tx_receive");
    return blocking_receive(consumer, wait_ms, message);
}
