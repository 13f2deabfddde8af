/* SUBSCRIBE and UNSUBSCRIBE. A topic is read through a queue that is subscribed to it: a temporary
 * one, or a lasting one for a durable subscription. */
#include "node/gateway/stomp/subscription.h"

#include "wire/base/alloc.h"
#include "wire/base/units.h"

#include <stdlib.h>

enum { DEFAULT_PREFETCH = 1000 };
enum { DESCRIBE, CREATE_QUEUE, JOIN_TOPIC, LEAVE_OLD_TOPICS, START, LISTEN };

static struct subscription *subscription_at(struct list *link)
{
    return CONTAINER_OF(link, struct subscription, link);
}

static struct subscription *find(struct connection *connection, const char *id)
{
    LIST_EACH(link, &connection->subscriptions)
    {
        if (strcmp(subscription_at(link)->id, id) == 0)
            return subscription_at(link);
    }
    return NULL;
}

static void subscription_free(struct subscription *subscription)
{
    deliveries_forget(subscription);
    subscription->connection->subscription_count--;
    list_remove(&subscription->link);
    free(subscription);
}

void subscriptions_free(struct connection *connection)
{
    LIST_EACH(link, &connection->subscriptions)
    {
        subscription_free(subscription_at(link));
    }
}

void subscriptions_wake(struct connection *connection)
{
    LIST_EACH(link, &connection->subscriptions)
    {
        qc_consumer_wake(subscription_at(link)->consumer);
    }
}

static const char *durable_name(const struct stomp_frame *frame)
{
    const char *name = stomp_header(frame, "activemq.subscriptionName");
    return name ? name : stomp_header(frame, "durable-subscription-name");
}

/* NULL if the frame was refused. */
static const char *id_of(struct connection *connection, const struct stomp_frame *frame)
{
    bool by_destination = !stomp_header(frame, "id") && connection->out.version == STOMP_1_0;
    return required_header(connection, frame, by_destination ? "destination" : "id");
}

static bool read_mode(const char *text, enum ack_mode *mode, struct problem *problem)
{
    static const char *const names[] = {"auto", "client", "client-individual"};
    for (*mode = ACK_AUTO; *mode <= ACK_INDIVIDUAL; ++*mode)
        if (!text || strcmp(text, names[*mode]) == 0)
            return true;
    return problem_set(problem, "ack is '%.64s': give auto, client or client-individual", text);
}

static bool read_prefetch(const struct stomp_frame *frame, uint32_t *prefetch,
                          struct problem *problem)
{
    const char *text = stomp_header(frame, "activemq.prefetchSize");
    uint64_t count = DEFAULT_PREFETCH;
    if (text && (!units_parse_count(slice_of(text), &count) || count > LIMIT_PREFETCH))
        return problem_set(problem, "activemq.prefetchSize is '%.64s': give 1 to %d", text,
                           LIMIT_PREFETCH);
    *prefetch = count > 0 ? (uint32_t)count : 1;
    return true;
}

/* Ignoring these would consume messages that the client meant to leave, or share them. */
static bool check_options(const struct stomp_frame *frame, struct problem *problem)
{
    static const char *const refused[][2] = {
        {"browser", "look at a queue with qctl peek"},
        {"activemq.exclusive", "give the messages one JMSXGroupID"},
        {"activemq.noLocal", "use a selector on a header that names the sender"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        const char *value = stomp_header(frame, refused[i][0]);
        if (value && strcmp(value, "false") != 0)
            return problem_set(problem, "RaftQ has no '%s' subscriptions: %s", refused[i][0],
                               refused[i][1]);
    }
    return true;
}

static bool choose_queue(struct subscription *subscription, const struct stomp_frame *frame,
                         struct problem *problem)
{
    struct connection *connection = subscription->connection;
    if (!subscription->source.is_topic)
        subscription->queue = subscription->source;
    else if (durable_name(frame))
        return destination_of_durable(connection->client_id, durable_name(frame),
                                      &subscription->queue, problem);
    else
        destination_of_topic_feed(connection->session, ++connection->topic_feeds,
                                  &subscription->queue);
    return true;
}

static bool describe(struct connection *connection, const struct stomp_frame *frame, const char *id,
                     const char *destination, struct problem *problem)
{
    if (find(connection, id))
        return problem_set(problem, "the subscription '%.64s' exists already: choose another id",
                           id);
    if (connection->subscription_count == STOMP_LIMIT_SUBSCRIPTIONS)
        return problem_set(problem, "this connection has %d subscriptions already: open another",
                           STOMP_LIMIT_SUBSCRIPTIONS);
    struct subscription *subscription = must_alloc(sizeof *subscription + strlen(id) + 1);
    memcpy(subscription->id, id, strlen(id) + 1);
    subscription->connection = connection;
    subscription->has_id = stomp_header(frame, "id") != NULL;
    list_init(&subscription->link);
    list_init(&subscription->unwritten);
    list_init(&subscription->unsettled);
    list_append(&connection->subscriptions, &subscription->link);
    connection->subscription_count++;
    return check_options(frame, problem) &&
           read_mode(stomp_header(frame, "ack"), &subscription->mode, problem) &&
           read_prefetch(frame, &subscription->prefetch, problem) &&
           destination_parse(destination, connection->session, &subscription->source, problem) &&
           choose_queue(subscription, frame, problem);
}

static struct subscription *newest(struct connection *connection)
{
    return subscription_at(connection->subscriptions.previous);
}

/* A durable subscription that comes back with another topic stops collecting from the old one. */
static void leave_old_topics(void *context, const qc_result *result)
{
    struct reply *reply = context;
    struct connection *connection = reply->connection;
    const struct subscription *subscription = newest(connection);
    const qc_row *row;
    for (size_t i = 0; connection->phase == PHASE_OPEN && (row = qc_result_row(result, i)); i++) {
        const char *topic = qc_row_string(row, "topic"), *queue = qc_row_string(row, "queue");
        if (slice_is(slice_of(queue), subscription->queue.name) &&
            !slice_is(slice_of(topic), subscription->source.name))
            reply_await(connection, qc_admin_step_async(connection->client, "unsubscribe",
                                                        QC_ARGS("topic", topic, "queue", queue),
                                                        NULL, reply_done_or_missing, reply));
    }
    if (connection->phase == PHASE_OPEN && qc_result_cursor(result))
        reply_await(connection,
                    qc_admin_step_async(connection->client, "subscriptions", NULL,
                                        qc_result_cursor(result), leave_old_topics, reply));
    reply_done(reply, result);
}

static void consumer_ended(void *context, const qc_result *result)
{
    struct subscription *subscription = context;
    struct connection *connection = subscription->connection;
    /* The frame that is waiting has no part in this. */
    if (connection->phase == PHASE_OPEN && connection->current) {
        connection->current->receipt.size = 0;
        connection->current = NULL;
    }
    refuse(connection, "the subscription '%.64s' has ended: %s", subscription->id,
           qc_result_text(result));
}

static enum outcome start(struct subscription *subscription, const char *selector)
{
    struct connection *connection = subscription->connection;
    qc_status status = QC_OK;
    if (!subscription->consumer) {
        subscription->consumer =
            qc_consumer_new(connection->client, subscription->queue.name, QC_MANUAL);
        qc_consumer_set_proxy(subscription->consumer, true);
        status = qc_consumer_set_prefetch(subscription->consumer, subscription->prefetch);
        if (status == QC_OK && selector)
            status = qc_consumer_set_selector(subscription->consumer, selector, true);
    }
    if (status == QC_OK)
        status = qc_consumer_start_async(subscription->consumer, reply_done, connection->current);
    return reply_step(connection, status);
}

static enum outcome set_up(struct subscription *subscription, const char *selector)
{
    struct connection *connection = subscription->connection;
    const char *queue = subscription->queue.name;
    bool from_topic = subscription->source.is_topic;
    bool temporary = subscription->queue.scope == DESTINATION_OWN;
    unsigned *stage = &connection->current->stage;
    for (;; ++*stage) {
        if (*stage == CREATE_QUEUE && (temporary || from_topic))
            return reply_step_verb(connection, "queue.create",
                                   QC_ARGS("queue", queue, "temporary", temporary ? "true" : NULL),
                                   reply_done);
        if (*stage == JOIN_TOPIC && from_topic)
            return reply_step_verb(connection, "subscribe",
                                   QC_ARGS("topic", subscription->source.name, "queue", queue,
                                           "selector", selector, "text_numbers", "true"),
                                   reply_done);
        if (*stage == LEAVE_OLD_TOPICS && from_topic && !temporary)
            return reply_step_verb(connection, "subscriptions", NULL, leave_old_topics);
        if (*stage == START)
            return start(subscription, from_topic ? NULL : selector);
        if (*stage == LISTEN)
            break;
    }
    if (qc_listen(subscription->consumer, delivery_arrived, consumer_ended, subscription) != QC_OK)
        return refuse(connection, "%s", qc_error(connection->client));
    return SERVED;
}

enum outcome serve_subscribe(struct connection *connection, const struct stomp_frame *frame)
{
    if (connection->current->stage == DESCRIBE) {
        const char *destination = required_header(connection, frame, "destination");
        const char *id = destination ? id_of(connection, frame) : NULL;
        struct problem problem;
        if (!id)
            return SERVED;
        if (!describe(connection, frame, id, destination, &problem))
            return refuse(connection, "%s", problem.text);
        connection->current->stage++;
    }
    const char *selector = stomp_header(frame, "selector");
    return set_up(newest(connection), selector && *selector ? selector : NULL);
}

/* Clients of 1.0 may name a destination even if they gave its subscription an id. */
static struct subscription *find_by_destination(struct connection *connection, const char *text)
{
    struct destination source;
    if (!destination_parse(text, connection->session, &source, NULL))
        return NULL;
    LIST_EACH(link, &connection->subscriptions)
    {
        const struct destination *other = &subscription_at(link)->source;
        if (other->is_topic == source.is_topic && strcmp(other->name, source.name) == 0)
            return subscription_at(link);
    }
    return NULL;
}

static enum outcome close_consumer(struct subscription *subscription)
{
    struct connection *connection = subscription->connection;
    if (!deliveries_release(subscription))
        return WAITING;
    qc_status status =
        qc_consumer_close_async(subscription->consumer, reply_done, connection->current);
    subscription->consumer = NULL;
    deliveries_forget(subscription);
    return reply_step(connection, status);
}

enum outcome serve_unsubscribe(struct connection *connection, const struct stomp_frame *frame)
{
    const char *durable = durable_name(frame), *id = id_of(connection, frame);
    if (!id)
        return SERVED;
    struct subscription *subscription =
        stomp_header(frame, "id") ? find(connection, id) : find_by_destination(connection, id);
    if (!subscription && !durable)
        return refuse(connection, "there is no subscription '%.64s' on this connection", id);
    struct destination doomed = {0};
    struct problem problem;
    if (durable && !destination_of_durable(connection->client_id, durable, &doomed, &problem))
        return refuse(connection, "%s", problem.text);
    if (subscription && subscription->consumer)
        return close_consumer(subscription);

    if (subscription && subscription->source.is_topic &&
        subscription->queue.scope == DESTINATION_OWN)
        doomed = subscription->queue;
    enum outcome outcome = SERVED;
    if (doomed.name[0])
        outcome = reply_await(connection, qc_admin_step_async(connection->client, "queue.delete",
                                                              QC_ARGS("queue", doomed.name), NULL,
                                                              reply_done, connection->current));
    if (subscription && outcome == SERVED)
        subscription_free(subscription);
    return outcome;
}
