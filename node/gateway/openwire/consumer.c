/* Opening and closing consumers, their prefetch windows and their pulls. */
#include "node/gateway/openwire/consumer.h"

#include "wire/base/text.h"
#include "wire/name.h"

#include <stdlib.h>

enum { SOURCES_MAX = 16384 }; /* Of all of a connection's consumers, and also of those. */

struct openwire_source {
    struct list link;
    struct openwire_consumer *consumer;
    struct gateway_consumer *core;
    struct gateway_destination destination;
    bool is_matched; /* A wildcard has found it. */
};

struct openwire_consumer_link {
    struct btree_key key;
    struct openwire_consumer *consumer;
};

static const struct btree_shape consumer_shape = {
    .item_size = sizeof(struct openwire_consumer_link), .wide = true};

static struct openwire_source *source_at(struct list *link)
{
    return CONTAINER_OF(link, struct openwire_source, link);
}

struct openwire_consumer *openwire_find_consumer(const struct openwire_connection *connection,
                                                 struct btree_key key)
{
    const struct openwire_consumer_link *link = btree_find(&connection->consumers, key);
    return link ? link->consumer : NULL;
}

struct openwire_consumer *openwire_consumer_of(const struct openwire_connection *connection,
                                               const struct openwire_token *token)
{
    struct openwire_consumer *consumer = openwire_find_consumer(connection, token->key);
    return consumer && consumer->serial == token->serial ? consumer : NULL;
}

/* ---- The prefetch window, and pulls ---- */

static uint64_t wanted_credit(const struct openwire_consumer *consumer)
{
    uint64_t waiting = consumer->in_window - lesser(consumer->acked_in_doubt, consumer->in_window);
    return greater(consumer->prefetch - lesser(waiting, consumer->prefetch), consumer->pull != 0);
}

/* Credit goes through the log, so it is given in quarters of the window. The client reports what it
 * has consumed by two thirds at the latest, so this never leaves it waiting. */
void openwire_refill(struct openwire_consumer *consumer)
{
    uint64_t wanted = wanted_credit(consumer), least = greater(consumer->prefetch / 4, 1);
    if (consumer->is_browser)
        openwire_browse(consumer);
    LIST_EACH(link, &consumer->sources)
    {
        uint64_t credit = gateway_credit(source_at(link)->core);
        if (wanted >= credit + least)
            gateway_add_credit(source_at(link)->core, wanted - credit);
    }
}

static uint64_t prefetch_of(int32_t asked)
{
    return asked > 0 ? lesser((uint64_t)asked, LIMIT_PREFETCH) : 0;
}

/* After a failover, consumers come back without a prefetch until the client is ready. */
bool openwire_control_consumer(struct openwire_command *command)
{
    const struct openwire_consumer_control *control = &command->is->consumer_control;
    struct openwire_consumer *consumer =
        openwire_find_consumer(command->connection, openwire_key(&control->consumer));
    if (consumer) {
        consumer->prefetch = prefetch_of(control->prefetch);
        openwire_refill(consumer);
    }
    return openwire_finish(command);
}

static void drained(struct openwire_connection *connection, const struct openwire_token *token,
                    const struct gateway_result *result)
{
    (void)result;
    struct openwire_consumer *consumer = openwire_find_consumer(connection, token->key);
    if (!consumer)
        return;
    bool is_coming = false;
    LIST_EACH(link, &consumer->sources)
    {
        is_coming |= gateway_credit(source_at(link)->core) > 0;
    }
    if (consumer->pull == token->serial && !is_coming) {
        consumer->pull = 0;
        openwire_dispatch_nothing(consumer);
    }
    /* The drain may have taken the credit of a later pull. */
    openwire_refill(consumer);
}

static void end_pull(struct openwire_consumer *consumer)
{
    list_remove(&consumer->pulling_link);
    LIST_EACH(link, &consumer->sources)
    {
        gateway_drain(source_at(link)->core, openwire_step_token());
    }
    struct openwire_token token = {drained, .key = consumer->key, .serial = consumer->pull};
    gateway_sync(consumer->connection->session, OPENWIRE_TOKEN(&token));
}

void openwire_end_due_pulls(void *self)
{
    struct openwire_connection *connection = self;
    LIST_EACH(link, &connection->pulling_consumers)
    {
        struct openwire_consumer *consumer =
            CONTAINER_OF(link, struct openwire_consumer, pulling_link);
        if (consumer->pull_end_ms <= gateway_now_ms(connection->gateway))
            end_pull(consumer);
        else
            gateway_set_alarm(connection->gateway, consumer->pull_end_ms);
    }
}

/* A client pulls only when it has used up what it was sent. */
bool openwire_pull(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    const struct openwire_message_pull *pull = &command->is->message_pull;
    struct openwire_consumer *consumer =
        openwire_find_consumer(connection, openwire_key(&pull->consumer));
    if (!consumer)
        return openwire_finish(command);
    if (consumer->is_browser) {
        for (struct openwire_dispatch *each; (each = openwire_next_dispatch(consumer, 0));)
            openwire_drop_dispatch(consumer, each);
    } else {
        consumer->pull = ++connection->last_serial;
        list_remove(&consumer->pulling_link);
    }
    openwire_refill(consumer);
    if (consumer->pull && pull->timeout_ms != 0) {
        consumer->pull_end_ms = gateway_now_ms(connection->gateway) +
                                (pull->timeout_ms > 0 ? (uint64_t)pull->timeout_ms : 0);
        list_append(&connection->pulling_consumers, &consumer->pulling_link);
        gateway_set_alarm(connection->gateway, consumer->pull_end_ms);
    }
    return openwire_finish(command);
}

void openwire_write_delivery(void *self, void *owner, const struct gateway_delivery *delivery,
                             const qc_message *message)
{
    (void)self;
    struct openwire_source *source = owner;
    source->consumer->pull = 0;
    list_remove(&source->consumer->pulling_link);
    openwire_dispatch_message(source->consumer, &source->destination,
                              gateway_delivery_name(delivery).tag, message);
}

/* ---- Closing ---- */

static void source_free(struct openwire_source *source)
{
    source->consumer->connection->source_count--;
    list_remove(&source->link);
    free(source);
}

static void consumer_free(struct openwire_consumer *consumer)
{
    LIST_EACH(link, &consumer->sources)
    {
        source_free(source_at(link));
    }
    btree_take(&consumer->connection->consumers, consumer->key, NULL);
    list_remove(&consumer->watching_link);
    list_remove(&consumer->pulling_link);
    list_remove(&consumer->durable_link);
    btree_clear(&consumer->dispatches);
    buffer_release(&consumer->destinations);
    free(consumer->selector);
    free(consumer->cursor);
    free(consumer);
}

void openwire_free_consumers(struct openwire_connection *connection)
{
    for (const struct openwire_consumer_link *link; (link = btree_first(&connection->consumers));)
        consumer_free(link->consumer);
    btree_clear(&connection->consumers);
}

void openwire_remove_consumers(struct openwire_connection *connection, struct btree_key first,
                               struct btree_key last, int64_t last_seen)
{
    const struct openwire_consumer_link *found;
    while ((found = btree_seek(&connection->consumers, first)) &&
           openwire_key_is_within(found->key, last)) {
        struct openwire_consumer *consumer = found->consumer;
        openwire_return_seen(consumer, last_seen);
        LIST_EACH(link, &consumer->sources)
        {
            gateway_cancel(source_at(link)->core, OPENWIRE_NO_TOKEN);
        }
        consumer_free(consumer);
    }
}

void openwire_end_consumer(struct openwire_consumer *consumer, const struct gateway_result *result)
{
    struct openwire_connection *connection = consumer->connection;
    if (consumer->has_ended || connection->is_silenced)
        return;
    consumer->has_ended = true;
    struct problem problem;
    problem_set(&problem, "a consumer has ended: %s", result->text);
    openwire_throw(connection, NULL, openwire_exception_for(result), problem.text);
    openwire_put_frame(&connection->out, &(struct openwire_consumer_control){
                                             .head.type = OPENWIRE_CONSUMER_CONTROL,
                                             .consumer = openwire_id_of(
                                                 connection, OPENWIRE_CONSUMER_ID, consumer->key),
                                             .closes = true,
                                         });
}

void openwire_consumer_ended(void *self, void *owner, const struct gateway_result *result)
{
    struct openwire_connection *connection = self;
    struct openwire_source *source = owner;
    bool was_deleted = source->is_matched && result->refusal == QC_REFUSAL_NOT_FOUND;
    if (!was_deleted && gateway_is_open(connection->gateway))
        openwire_end_consumer(source->consumer, result);
}

static bool has_subscriber(const struct openwire_connection *connection, const char *queue)
{
    LIST_EACH(link, &connection->durable_subscribers)
    {
        if (strcmp(CONTAINER_OF(link, struct openwire_consumer, durable_link)->durable_queue,
                   queue) == 0)
            return true;
    }
    return false;
}

/* False with a problem, also if a consumer has the subscription now. */
static bool name_idle_subscription(struct openwire_command *command, struct slice subscription,
                                   char queue[LIMIT_NAME + 1])
{
    char *name = openwire_copy_string(subscription);
    struct problem *problem = &command->problem;
    bool good = name ? gateway_durable_queue(command->connection->client_id, name, queue, problem)
                     : problem_set(problem, "the durable subscription's name is not text");
    if (good && has_subscriber(command->connection, queue))
        good = problem_set(problem,
                           "the durable subscription '%.64s' is in use: close its subscriber first",
                           name);
    free(name);
    return good;
}

bool openwire_unsubscribe(struct openwire_command *command)
{
    char queue[LIMIT_NAME + 1];
    if (!name_idle_subscription(command, command->is->remove_subscription_info.subscription, queue))
        return false;
    gateway_delete_queue(command->connection->session, OPENWIRE_TOKEN(&command->token), queue);
    return true;
}

/* ---- Sources, and wildcards over queues ---- */

/* A consumer's topics share one source, so that a message that several match comes once. */
static struct openwire_source *find_source(struct openwire_consumer *consumer, bool is_topic,
                                           struct slice name)
{
    LIST_EACH(link, &consumer->sources)
    {
        struct openwire_source *source = source_at(link);
        if (source->destination.is_topic == is_topic &&
            (is_topic || slice_is(name, source->destination.name)))
            return source;
    }
    return NULL;
}

static void add_source(struct openwire_consumer *consumer,
                       const struct gateway_destination *destination, bool is_matched,
                       struct slice token)
{
    struct openwire_connection *connection = consumer->connection;
    if (find_source(consumer, destination->is_topic, slice_of(destination->name)))
        return;
    if (connection->source_count == SOURCES_MAX) {
        struct problem problem;
        problem_set(&problem, "this connection consumes from %d queues and topics: open another",
                    SOURCES_MAX);
        gateway_refuse(connection->session, token, QC_REFUSAL_LIMIT, problem.text);
        return;
    }
    struct openwire_source *source = must_alloc(sizeof *source);
    *source = (struct openwire_source){
        .consumer = consumer, .destination = *destination, .is_matched = is_matched};
    list_init(&source->link);
    list_append(&consumer->sources, &source->link);
    connection->source_count++;
    bool is_durable = consumer->durable_queue[0] != '\0';
    struct gateway_destination from = *destination;
    bool is_virtual = openwire_virtual_pattern(destination, &from);
    source->core = gateway_consume(
        connection->session, token,
        &(struct gateway_consume){
            .source = from,
            .composite = (void *)consumer->destinations.data,
            .composite_count = is_virtual ? 0 : consumer->destinations.size / sizeof from,
            .queue = is_durable   ? consumer->durable_queue
                     : is_virtual ? destination->name
                                  : NULL,
            .shares_queue = is_virtual,
            .starts_afresh = is_durable,
            .no_local = consumer->no_local,
            .exclusive = consumer->exclusive,
            .retries_itself = true,
            .selector = consumer->selector,
            .prefetch = LIMIT_PREFETCH,
            .credit = wanted_credit(consumer),
            .owner = source,
        });
}

static void add_if_matched(struct openwire_consumer *consumer, struct slice queue, bool temporary,
                           struct slice token)
{
    if (!gateway_wildcard_matches((void *)consumer->destinations.data,
                                  consumer->destinations.size / sizeof(struct gateway_destination),
                                  queue, temporary))
        return;
    struct gateway_destination matched = {0};
    memcpy(matched.name, queue.data, queue.size);
    add_source(consumer, &matched, true, token);
}

static void add_existing(void *context, struct slice queue, bool temporary, bool exists)
{
    (void)exists;
    add_if_matched(context, queue, temporary, openwire_step_token());
}

static void matched_later(struct openwire_connection *connection,
                          const struct openwire_token *token, const struct gateway_result *result)
{
    struct openwire_consumer *consumer = openwire_consumer_of(connection, token);
    if (consumer && result->status != QC_OK && result->refusal != QC_REFUSAL_NOT_FOUND)
        openwire_answer(connection, token, result);
}

void openwire_follow_wildcards(struct openwire_connection *connection, struct slice queue,
                               bool temporary, bool exists)
{
    LIST_EACH(link, &connection->watching_consumers)
    {
        struct openwire_consumer *consumer =
            CONTAINER_OF(link, struct openwire_consumer, watching_link);
        struct openwire_token token = {matched_later, .key = consumer->key,
                                       .serial = consumer->serial};
        struct openwire_source *source = exists ? NULL : find_source(consumer, false, queue);
        if (exists) {
            add_if_matched(consumer, queue, temporary, OPENWIRE_TOKEN(&token));
        } else if (source && source->is_matched) {
            gateway_cancel(source->core, OPENWIRE_NO_TOKEN);
            source_free(source);
        }
    }
}

/* ---- Opening ---- */

void openwire_consumer_started(struct openwire_connection *connection,
                               const struct openwire_token *token,
                               const struct gateway_result *result)
{
    struct openwire_consumer *consumer = openwire_consumer_of(connection, token);
    if (consumer && consumer->selector && result->refusal == QC_REFUSAL_INVALID)
        openwire_throw(connection, &token->command, "javax.jms.InvalidSelectorException",
                       result->text);
    else
        openwire_answer(connection, token, result);
    if (!consumer || result->status == QC_OK)
        return;
    /* A client ignores the answers to what it replays, and replays consumers without a prefetch. */
    if (connection->reconnects && consumer->prefetch == 0)
        openwire_end_consumer(consumer, result);
    openwire_remove_consumers(connection, token->key, token->key, 0);
}

static void start_sources(struct openwire_consumer *consumer, const struct openwire_token *token)
{
    struct openwire_connection *connection = consumer->connection;
    const struct gateway_destination *destination = (void *)consumer->destinations.data;
    for (size_t i = 0; i < consumer->destinations.size / sizeof *destination; i++)
        if (!gateway_is_queue_pattern(&destination[i]))
            add_source(consumer, &destination[i], false, openwire_step_token());
    if (consumer->has_wildcard) {
        list_append(&connection->watching_consumers, &consumer->watching_link);
        gateway_watch_queues(connection->gateway);
        gateway_list_queues(connection->gateway, (struct slice){0}, add_existing, consumer);
    }
    gateway_sync(connection->session, OPENWIRE_TOKEN(token));
}

static bool read_settings(struct openwire_command *command, struct openwire_consumer *consumer)
{
    const struct openwire_consumer_info *info = &command->is->consumer_info;
    struct problem *problem = &command->problem;
    if (!openwire_destination_split(&info->destination, &consumer->destinations, problem)) {
        command->refusal = QC_REFUSAL_NOT_FOUND;
        return false;
    }
    const struct gateway_destination *destination = (void *)consumer->destinations.data;
    size_t count = consumer->destinations.size / sizeof *destination;
    for (size_t i = 0; i < count; i++) {
        struct slice name = slice_of(destination[i].name);
        if (destination[i].is_topic && text_take_prefix(&name, "ActiveMQ.Advisory."))
            return problem_set(problem,
                               "RaftQ does not support advisory topics such as '%.100s': watch the "
                               "metrics, or consume from the dead-letter queues",
                               destination[i].name);
        if (!destination[i].is_topic && info->no_local)
            return problem_set(problem, "RaftQ does not support noLocal on a queue: use a selector "
                                        "on a property that names the sender");
        consumer->has_topic |= destination[i].is_topic;
        consumer->has_wildcard |= gateway_is_queue_pattern(&destination[i]);
    }
    if (info->selector.size > 0 && !(consumer->selector = openwire_copy_string(info->selector)))
        return problem_set(problem, "the selector is not text");
    if (info->retroactive && consumer->has_topic)
        return problem_set(problem, "RaftQ does not support retroactive consumers: use a durable "
                                    "subscription or a virtual topic");
    if (info->priority != 0)
        return problem_set(problem, "RaftQ does not support consumer.priority: leave it out, or "
                                    "use consumer.exclusive");
    if (info->browser && consumer->has_topic)
        return problem_set(problem, "a topic cannot be browsed");
    if (!info->subscription.data || !consumer->has_topic)
        return true;
    if (count > 1)
        return problem_set(problem,
                           "RaftQ does not support a durable subscription to a composite "
                           "destination: use a wildcard, or a subscription for each topic");
    if (!name_idle_subscription(command, info->subscription, consumer->durable_queue))
        return false;
    list_append(&command->connection->durable_subscribers, &consumer->durable_link);
    return true;
}

bool openwire_add_consumer(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    const struct openwire_consumer_info *info = &command->is->consumer_info;
    struct btree_key key = openwire_key(&info->consumer);
    if (openwire_watches_temporaries(info))
        return openwire_add_advisory_consumer(command);
    /* After a failover a client both replays and repeats a ConsumerInfo that was unanswered. */
    if (openwire_find_consumer(connection, key))
        return openwire_finish(command);
    if (connection->consumers.count == SOURCES_MAX) {
        command->refusal = QC_REFUSAL_LIMIT;
        return problem_set(&command->problem, "this connection has %d consumers: open another",
                           SOURCES_MAX);
    }
    struct openwire_consumer *consumer = must_alloc(sizeof *consumer);
    *consumer = (struct openwire_consumer){
        .connection = connection,
        .key = key,
        .serial = ++connection->last_serial,
        .exclusive = info->exclusive,
        .no_local = info->no_local,
        .prefetch = prefetch_of(info->prefetch),
        .is_browser = info->browser,
    };
    list_init(&consumer->sources);
    list_init(&consumer->watching_link);
    list_init(&consumer->pulling_link);
    list_init(&consumer->durable_link);
    struct openwire_consumer_link *link = btree_put(&connection->consumers, &consumer_shape, key);
    link->consumer = consumer;
    if (!read_settings(command, consumer)) {
        consumer_free(consumer);
        return false;
    }
    struct openwire_token token = {openwire_consumer_started, .command = info->head, .key = key,
                                   .serial = consumer->serial};
    if (consumer->is_browser)
        openwire_start_browser(consumer, &info->head);
    else
        start_sources(consumer, &token);
    return true;
}
