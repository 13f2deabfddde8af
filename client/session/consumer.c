/* A consumer's life: its settings, its opening on each session, and its end. */
#include "client/session/consumer.h"

#include "wire/base/alloc.h"
#include "wire/name.h"

#include <stdlib.h>

enum { DEFAULT_PREFETCH = 100 };

static qc_consumer **all_consumers(const qc_client *client)
{
    return (qc_consumer **)(void *)client->consumers.data;
}

static size_t consumer_count(const qc_client *client)
{
    return client->consumers.size / sizeof(qc_consumer *);
}

/* The position of the first consumer with this id or a higher one. */
static size_t position_of(const qc_client *client, uint64_t id)
{
    size_t low = 0;
    for (size_t high = consumer_count(client); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (all_consumers(client)[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

qc_consumer *consumer_find(const qc_client *client, uint64_t id)
{
    size_t at = position_of(client, id);
    bool found = at < consumer_count(client) && all_consumers(client)[at]->id == id;
    return found ? all_consumers(client)[at] : NULL;
}

qc_consumer *qc_consumer_new(qc_client *client, const char *queue, qc_mode mode)
{
    if (client == NULL)
        return NULL;
    qc_consumer *consumer = calloc(1, sizeof *consumer);
    char *name = consumer ? strdup(queue ? queue : "") : NULL;
    if (name == NULL || !buffer_reserve(&client->consumers, sizeof(qc_consumer *))) {
        free(name);
        free(consumer);
        client_lack_memory(client);
        return NULL;
    }
    consumer->client = client;
    consumer->id = ++client->last_consumer_id;
    consumer->mode = mode;
    consumer->queue = name;
    consumer->prefetch = DEFAULT_PREFETCH;
    list_init(&consumer->asking_link);
    list_init(&consumer->listening_link);
    list_init(&consumer->unsettled_link);
    put_raw(&client->consumers, &consumer, sizeof(qc_consumer *));
    return consumer;
}

/* A consumer that went on without a setting would take the wrong messages, so it cannot start. */
static qc_status fail_setting(qc_consumer *consumer, qc_status status)
{
    if (consumer->end.status == QC_OK)
        consumer->end = consumer->client->last.failure;
    return status;
}

static qc_status check_settable(qc_consumer *consumer)
{
    if (consumer == NULL)
        return QC_NO_MEMORY;
    if (consumer->phase == CONSUMER_NEW)
        return QC_OK;
    return client_fail(consumer->client, QC_INVALID,
                       "the consumer has started; change its settings before that");
}

static void set_flag(qc_consumer *consumer, enum consume_flags flag, bool value)
{
    consumer->flags = (uint8_t)(value ? consumer->flags | flag : consumer->flags & ~flag);
}

qc_status qc_consumer_set_selector(qc_consumer *consumer, const char *selector, bool text_numbers)
{
    qc_status status = check_settable(consumer);
    if (status != QC_OK)
        return status;
    if (slice_of(selector).size > LIMIT_SELECTOR) {
        struct problem problem;
        problem_set(&problem, "the selector is too long; the limit is %d bytes", LIMIT_SELECTOR);
        return fail_setting(consumer,
                            client_refuse(consumer->client, QC_REFUSAL_INVALID, &problem));
    }
    free(consumer->selector);
    consumer->selector = strdup(selector ? selector : "");
    set_flag(consumer, CONSUME_TEXT_NUMBERS, text_numbers);
    return consumer->selector ? QC_OK
                              : fail_setting(consumer, client_lack_memory(consumer->client));
}

qc_status qc_consumer_set_prefetch(qc_consumer *consumer, uint32_t prefetch)
{
    qc_status status = check_settable(consumer);
    if (status != QC_OK)
        return status;
    if (prefetch == 0 || prefetch > LIMIT_PREFETCH)
        return fail_setting(consumer,
                            client_fail(consumer->client, QC_INVALID,
                                        "the prefetch must be from 1 to %d", LIMIT_PREFETCH));
    consumer->prefetch = prefetch;
    return QC_OK;
}

qc_status qc_consumer_set_limit(qc_consumer *consumer, uint64_t limit)
{
    qc_status status = check_settable(consumer);
    if (status == QC_OK) {
        consumer->limit = limit;
        set_flag(consumer, CONSUME_LIMITED, true);
    }
    return status;
}

static qc_status set_option(qc_consumer *consumer, enum consume_flags flag, bool value)
{
    qc_status status = check_settable(consumer);
    if (status == QC_OK)
        set_flag(consumer, flag, value);
    return status;
}

qc_status qc_consumer_set_once(qc_consumer *consumer, bool once)
{
    return set_option(consumer, CONSUME_ONCE, once);
}

qc_status qc_consumer_set_proxy(qc_consumer *consumer, bool proxy)
{
    return set_option(consumer, CONSUME_PROXY, proxy);
}

qc_status qc_consumer_set_keep_leases(qc_consumer *consumer, bool keep)
{
    return set_option(consumer, CONSUME_KEEP_LEASES, keep);
}

qc_status qc_consumer_set_exclusive(qc_consumer *consumer, bool exclusive)
{
    return set_option(consumer, CONSUME_EXCLUSIVE, exclusive);
}

qc_status consumer_set_whole_groups(qc_consumer *consumer, bool whole)
{
    return set_option(consumer, CONSUME_WHOLE_GROUPS, whole);
}

void consumer_set_seen(qc_consumer *consumer, uint64_t tag)
{
    consumer->seen_tag = tag;
}

static bool is_started(const qc_consumer *consumer)
{
    return consumer->phase != CONSUMER_NEW && consumer->phase != CONSUMER_OVER;
}

static void ask_soon(qc_consumer *consumer)
{
    list_append(&consumer->client->asking, &consumer->asking_link);
    client_request_turn(consumer->client);
}

static void reopen(qc_consumer *consumer)
{
    consumer_drop_buffered(consumer);
    if (consumer->on_notice)
        consumer->on_notice(consumer->context, (struct reader){0});
    consumer->phase = CONSUMER_UNOPENED;
    consumer->seen_tag = consumer->credit_to_return = 0;
    consumer->needs_credit = consumer->withdraws_credit = false;
    consumer->poll_epoch++;
    ask_soon(consumer);
}

qc_status consumer_start(qc_consumer *consumer)
{
    if (consumer == NULL)
        return QC_NO_MEMORY;
    qc_client *client = consumer->client;
    qc_status status = client_check(client);
    if (status != QC_OK || is_started(consumer))
        return status;
    if (consumer->end.status != QC_OK)
        return client_report(client, &consumer->end);
    struct problem problem;
    if (!name_check(slice_of(consumer->queue), "queue name", &problem))
        return client_refuse(client, QC_REFUSAL_INVALID, &problem);
    if ((unsigned)consumer->mode > QC_TRANSACTED)
        return client_fail(client, QC_INVALID, "there is no such mode; use a value of qc_mode");
    status = client_check_session(client);
    if (status != QC_OK)
        return status;
    client->started_consumers++;
    reopen(consumer);
    /* The consumer is opened now, so that its request keeps its place among the calls. */
    consumers_ask(client);
    return QC_OK;
}

qc_status qc_consumer_start_async(qc_consumer *consumer, qc_done *done, void *context)
{
    qc_status status = client_admit(consumer ? consumer->client : NULL, done);
    if (status == QC_OK)
        status = consumer_start(consumer);
    if (consumer == NULL || status != QC_OK)
        return status;
    return queries_add(consumer->client, QUERY_STARTED, consumer->id, NULL, done, context);
}

void consumer_end(qc_consumer *consumer, const struct failure *failure)
{
    qc_client *client = consumer->client;
    if (!is_started(consumer))
        return;
    consumer_drop_buffered(consumer);
    consumer->phase = CONSUMER_OVER;
    consumer->end = *failure;
    client->started_consumers--;
    list_remove(&consumer->asking_link);
    if (consumer->listener && client->lifetime == CLIENT_OPEN)
        list_append(&client->listening, &consumer->listening_link);
}

static void take_opening(void *context, const qc_result *result)
{
    qc_consumer *consumer = context;
    consumer->awaits_answer = false;
    if (consumer->phase != CONSUMER_OPENING)
        return;
    if (result->failure.status == QC_OK) {
        consumer->phase = CONSUMER_OPEN;
        consumer->was_open = true;
    } else if (result->failure.status == QC_REFUSED) {
        consumer_end(consumer, &result->failure);
    } else {
        reopen(consumer);
    }
}

static bool ask_to_open(qc_consumer *consumer)
{
    struct outbox *outbox = &consumer->client->outbox;
    size_t start = outbox_begin(outbox);
    consume_put(&outbox->records, &(struct consume){
                                      .consumer = consumer->id,
                                      .flags = consumer->flags,
                                      .prefetch = consumer->prefetch,
                                      .credit = consumer->limit,
                                      .queue = slice_of(consumer->queue),
                                      .selector = slice_of(consumer->selector),
                                  });
    struct order order = {FRAME_CONSUME, take_opening, consumer, .no_deadline = true};
    if (!outbox_end(consumer->client, start, &order))
        return false;
    consumer->phase = CONSUMER_OPENING;
    consumer->awaits_answer = true;
    return true;
}

/* Queues a CREDIT or CANCEL. Its answer is ignored, since it is refused only when the consumer is
 * gone anyway. */
static bool tell(qc_consumer *consumer, enum frame_type type, uint64_t value)
{
    struct outbox *outbox = &consumer->client->outbox;
    size_t start = outbox_begin(outbox);
    put_varint(&outbox->records, consumer->id);
    put_varint(&outbox->records, value);
    return outbox_end(consumer->client, start,
                      &(struct order){type, client_ignore, .no_deadline = true});
}

static bool ask(qc_consumer *consumer)
{
    if (consumer->phase == CONSUMER_UNOPENED)
        return ask_to_open(consumer);
    if (consumer->withdraws_credit && !tell(consumer, FRAME_CREDIT, CREDIT_WITHDRAWN))
        return false;
    bool has_more = !consumer->withdraws_credit || consumer->credit_to_return > 0;
    consumer->withdraws_credit = false;
    if (has_more && !tell(consumer, FRAME_CREDIT, consumer->credit_to_return))
        return false;
    consumer->needs_credit = false;
    consumer->credit_to_return = 0;
    consumer->credit_serial = consumer->client->outbox.last_serial;
    return true;
}

/* A consumer whose request finds no memory stays in the list for a later turn. */
void consumers_ask(qc_client *client)
{
    LIST_EACH(link, &client->asking)
    {
        if (ask(CONTAINER_OF(link, qc_consumer, asking_link)))
            list_remove(link);
    }
}

void consumer_wake(qc_consumer *consumer)
{
    if (consumer->needs_credit && is_started(consumer))
        ask_soon(consumer);
}

void consumer_add_credit(qc_consumer *consumer, uint64_t credit)
{
    consumer->limit += credit;
    if (credit == 0 || !consumer_is_known(consumer))
        return;
    consumer->credit_to_return += credit;
    consumer->needs_credit = true;
    ask_soon(consumer);
}

void consumer_withdraw_credit(qc_consumer *consumer)
{
    consumer->limit = consumer->credit_to_return = 0;
    if (!consumer_is_known(consumer))
        return;
    consumer->needs_credit = consumer->withdraws_credit = true;
    ask_soon(consumer);
}

void qc_consumer_wake(qc_consumer *consumer)
{
    if (consumer != NULL)
        consumer_wake(consumer);
}

static bool cancel(qc_consumer *consumer)
{
    qc_client *client = consumer->client;
    bool is_known = consumer_is_known(consumer);
    if (consumer->awaits_answer && outbox_withdraw(&client->outbox, take_opening, consumer))
        is_known = false;
    consumer->awaits_answer = false;
    bool told = client->lifetime == CLIENT_CLOSED || consumer_ack_unsettled(consumer);
    if (is_known && !client->closing.as_lost)
        told = tell(consumer, FRAME_CANCEL, consumer->seen_tag) && told;
    struct failure closed;
    failure_set(&closed, QC_NOT_DONE, "the consumer was closed first");
    consumer_end(consumer, &closed);
    list_remove(&consumer->listening_link);
    list_remove(&consumer->unsettled_link);
    client_request_turn(client);
    return told;
}

bool consumer_close(qc_consumer *consumer)
{
    qc_client *client = consumer->client;
    bool told = cancel(consumer);
    size_t at = position_of(client, consumer->id);
    client->consumers.size -= sizeof(qc_consumer *);
    memmove(all_consumers(client) + at, all_consumers(client) + at + 1,
            (consumer_count(client) - at) * sizeof(qc_consumer *));
    free(consumer->queue);
    free(consumer->selector);
    free(consumer);
    return told;
}

qc_status qc_consumer_close_async(qc_consumer *consumer, qc_done *done, void *context)
{
    if (consumer == NULL)
        return QC_NO_MEMORY;
    qc_client *client = consumer->client;
    uint64_t serial = client->outbox.last_serial;
    consumer->close_later = consumer->in_listener || consumer->is_awaited;
    uint64_t put_off = consumer->close_later ? consumer->id : 0;
    if (!put_off && !consumer_close(consumer))
        return client_lack_memory(client);
    qc_status status = client_check(client);
    if (status != QC_OK || done == NULL)
        return status;
    bool has_told = put_off || serial != client->outbox.last_serial;
    return queries_add(client, has_told ? QUERY_CLOSED : QUERY_NOTHING, put_off, NULL, done,
                       context);
}

void consumers_restart(qc_client *client)
{
    for (size_t i = 0; i < consumer_count(client); i++)
        if (all_consumers(client)[i]->phase == CONSUMER_OPEN)
            reopen(all_consumers(client)[i]);
}

void consumers_end(qc_client *client, const struct failure *failure)
{
    for (size_t i = 0; i < consumer_count(client); i++)
        consumer_end(all_consumers(client)[i], failure);
}

/* The consumers stay allocated, since the application may still hold them. */
void consumers_cancel(qc_client *client)
{
    for (size_t i = 0; i < consumer_count(client); i++)
        if (!cancel(all_consumers(client)[i]))
            client_note_lack_of_memory(client);
}

void consumers_free(qc_client *client)
{
    while (consumer_count(client) > 0)
        consumer_close(all_consumers(client)[consumer_count(client) - 1]);
    buffer_release(&client->consumers);
}
