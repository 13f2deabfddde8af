/* SUBSCRIBE and UNSUBSCRIBE, and the MESSAGE, ACK and NACK frames of a subscription. */
#include "node/gateway/stomp/subscription.h"

#include "node/gateway/stomp/headers.h"
#include "node/gateway/stomp/refused_headers.h"
#include "wire/base/alloc.h"
#include "wire/base/units.h"
#include "wire/envelope.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { SUBSCRIPTIONS_MAX = 1024, DEFAULT_PREFETCH = 1000 };

/* ---- The headers of SUBSCRIBE ---- */

static bool header_is(const struct stomp_frame *frame, const char *name, const char *value)
{
    const char *found = stomp_header(frame, name);
    return found && strcasecmp(found, value) == 0;
}

/* Leaves `value` true if it is. */
static bool read_switch(const struct stomp_frame *frame, const char *name, bool *value,
                        struct problem *problem)
{
    *value |= header_is(frame, name, "true");
    return !stomp_header(frame, name) || header_is(frame, name, "true") ||
           header_is(frame, name, "false") ||
           problem_set(problem, "%s is '%.64s': give true or false", name,
                       stomp_header(frame, name));
}

/* A value that is neither true nor false would silently make the subscription a temporary one. */
static bool check_durability(const struct stomp_frame *frame, struct problem *problem)
{
    bool any = false;
    return read_switch(frame, "durable", &any, problem) &&
           read_switch(frame, "persistent", &any, problem) &&
           read_switch(frame, "auto-delete", &any, problem) &&
           read_switch(frame, "exclusive", &any, problem);
}

static bool read_mode(const char *text, enum stomp_ack_mode *mode, struct problem *problem)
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
    /* Artemis's window counts bytes. Its users give 0 or 1 for one message at a time. */
    const char *window = stomp_header(frame, "consumer-window-size");
    if (window) {
        *prefetch = strcmp(window, "-1") == 0 ? LIMIT_PREFETCH : 1;
        return *prefetch > 1 || strcmp(window, "0") == 0 || strcmp(window, "1") == 0 ||
               problem_set(problem,
                           "consumer-window-size is '%.64s', and RaftQ counts messages, not bytes: "
                           "give 0, -1 or the header activemq.prefetchSize",
                           window);
    }
    bool is_rabbit = !stomp_header(frame, "activemq.prefetchSize");
    const char *name = is_rabbit ? "prefetch-count" : "activemq.prefetchSize";
    const char *text = stomp_header(frame, name);
    uint64_t count = DEFAULT_PREFETCH;
    if (text && (!units_parse_count(slice_of(text), &count) || count > LIMIT_PREFETCH))
        return problem_set(problem, "%s is '%.64s': give 1 to %d", name, text, LIMIT_PREFETCH);
    *prefetch = count > 0 ? (uint32_t)count : is_rabbit ? LIMIT_PREFETCH : 1;
    return true;
}

static const char *selector_of(const struct stomp_frame *frame)
{
    const char *selector = stomp_header(frame, "activemq.selector");
    selector = selector ? selector : stomp_header(frame, "selector");
    return selector && *selector ? selector : NULL;
}

/* The header that names a durable subscription, in any of ActiveMQ's and Artemis's spellings. */
static const char *durable_header(const struct stomp_frame *frame)
{
    static const char *const names[] = {"activemq.subscriptionName", "durable-subscription-name",
                                        "durable-subscriber-name", "activemq.subcriptionName"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (stomp_header(frame, names[i]))
            return names[i];
    return NULL;
}

static bool name_durable_queue(struct stomp_command *command, char queue[LIMIT_NAME + 1])
{
    const char *header = durable_header(command->frame);
    if (!command->connection->client_id)
        return problem_set(&command->problem,
                           "a durable subscription needs a client-id header in CONNECT");
    return gateway_durable_queue(command->connection->client_id,
                                 stomp_header(command->frame, header), queue, &command->problem);
}

/* RabbitMQ's way to ask for a durable subscription, which it knows by its topic and its id. */
static bool outlasts_subscriber(const struct stomp_frame *frame)
{
    return !header_is(frame, "auto-delete", "true") &&
           (header_is(frame, "durable", "true") || header_is(frame, "persistent", "true") ||
            header_is(frame, "auto-delete", "false"));
}

static bool name_rabbit_queue(struct stomp_command *command, const char *topic, const char *id,
                              char queue[LIMIT_NAME + 1])
{
    const char *name = stomp_header(command->frame, "x-queue-name");
    if (name)
        return (*name && snprintf(queue, LIMIT_NAME + 1, "%s", name) <= LIMIT_NAME) ||
               problem_set(&command->problem, "x-queue-name must have 1 to %d bytes", LIMIT_NAME);
    char owner[STOMP_REPLY_TO_SIZE];
    snprintf(owner, sizeof owner, "/topic/%s", topic);
    return gateway_durable_queue(owner, id, queue, &command->problem);
}

/* `queue` comes as the destination gave it, and stays empty unless the subscription is durable. */
static bool choose_queue(struct stomp_command *command, const struct gateway_destination *source,
                         const char *id, char queue[LIMIT_NAME + 1])
{
    const struct stomp_frame *frame = command->frame;
    struct problem *problem = &command->problem;
    const char *named = durable_header(frame);
    if (named && (!source->is_topic || queue[0]))
        return problem_set(problem,
                           "%s is for a topic, and this destination names a queue: subscribe to "
                           "/topic/NAME, or leave the header out",
                           named);
    if (named && !name_durable_queue(command, queue))
        return false;
    if (source->is_topic && !queue[0] && outlasts_subscriber(frame) &&
        !name_rabbit_queue(command, source->name, id, queue))
        return false;
    if (source->is_topic && !queue[0] && stomp_header(frame, "x-queue-name"))
        return problem_set(problem,
                           "the queue of x-queue-name would outlast this subscription: add "
                           "durable:true and auto-delete:false, or leave it out");
    bool is_private = source->is_topic ? !queue[0] : source->scope == SCOPE_OWN_TEMPORARY;
    if (!is_private && header_is(frame, "auto-delete", "true"))
        return problem_set(problem, "RaftQ does not support the header 'auto-delete:true' on a "
                                    "durable queue: use a /temp-queue/");
    if (!is_private && header_is(frame, "exclusive", "true"))
        return problem_set(problem, "RaftQ does not support the header 'exclusive:true' on a "
                                    "durable queue: use a /temp-queue/");
    return true;
}

/* NULL with a problem. */
static const char *id_of(struct stomp_command *command)
{
    bool by_destination =
        !stomp_header(command->frame, "id") && command->connection->out.version == STOMP_1_0;
    return stomp_required_header(command, by_destination ? "destination" : "id");
}

/* ---- SUBSCRIBE and UNSUBSCRIBE ---- */

static bool read_settings(struct stomp_command *command, struct stomp_subscription *subscription)
{
    const struct stomp_frame *frame = command->frame;
    struct problem *problem = &command->problem;
    struct gateway_consume *settings = &subscription->settings;
    bool browses = false, has_topic = false, is_durable = subscription->queue[0];
    if (!stomp_check_headers(frame, STOMP_ON_SUBSCRIBE, problem) ||
        !check_durability(frame, problem) ||
        !read_mode(stomp_header(frame, "ack"), &subscription->mode, problem) ||
        !read_prefetch(frame, &settings->prefetch, problem) ||
        !read_switch(frame, "activemq.exclusive", &settings->exclusive, problem) ||
        !read_switch(frame, "activemq.noLocal", &settings->no_local, problem) ||
        !read_switch(frame, "no-local", &settings->no_local, problem) ||
        !read_switch(frame, "browser", &browses, problem))
        return false;
    for (size_t i = 0; i < subscription->destination_count; i++) {
        const struct gateway_destination *source = &subscription->destinations[i];
        if (!choose_queue(command, source, subscription->id, subscription->queue))
            return false;
        has_topic |= source->is_topic;
        subscription->has_wildcard |= gateway_is_queue_pattern(source);
        is_durable |= subscription->queue[0] != '\0';
        if (is_durable && subscription->destination_count > 1)
            return problem_set(problem,
                               "a durable subscription cannot be to a composite destination: use a "
                               "wildcard, or a subscription for each topic");
    }
    if (browses && has_topic)
        return problem_set(problem,
                           "browser is for queues, and a topic keeps no messages: leave it out");
    if (settings->no_local && !has_topic)
        return problem_set(problem, "no-local and activemq.noLocal are for topics: on a queue, use "
                                    "a selector on a header that names the sender");
    subscription->browser = browses ? ++command->connection->browser_count : 0;
    settings->queue = is_durable ? subscription->queue : NULL;
    settings->only_this_topic = durable_header(frame) != NULL;
    settings->selector =
        selector_of(frame) ? must_copy(selector_of(frame), strlen(selector_of(frame))) : NULL;
    settings->text_numbers = true;
    settings->credit = GATEWAY_UNLIMITED_CREDIT;
    settings->auto_ack = subscription->mode == ACK_AUTO;
    return true;
}

static void subscription_free(struct stomp_subscription *subscription)
{
    LIST_EACH(link, &subscription->sources)
    {
        stomp_source_free(stomp_source_at(link));
    }
    free((char *)subscription->settings.selector);
    free(subscription->cursor);
    buffer_release(&subscription->written_tags);
    list_remove(&subscription->link);
    stomp_names_remove(&subscription->connection->subscriptions, subscription);
}

void stomp_free_subscriptions(struct stomp_connection *connection)
{
    LIST_EACH(link, &connection->subscription_list)
    {
        subscription_free(stomp_subscription_at(link));
    }
}

bool stomp_subscribe(struct stomp_command *command)
{
    struct stomp_connection *connection = command->connection;
    struct problem *problem = &command->problem;
    const char *id = id_of(command);
    if (!id)
        return false;
    if (stomp_names_find(&connection->subscriptions, id))
        return problem_set(problem, "the subscription '%.64s' exists already: choose another id",
                           id);
    if (connection->subscriptions.count == SUBSCRIPTIONS_MAX)
        return problem_set(problem, "this connection has %d subscriptions already: open another",
                           SUBSCRIPTIONS_MAX);
    struct stomp_subscription asked = {.connection = connection,
                                       .has_id = stomp_header(command->frame, "id") != NULL};
    struct stomp_destinations destinations;
    if (!stomp_destinations_read(command->frame, gateway_temporary_prefix(connection->gateway),
                                 &destinations, asked.queue, problem))
        return false;

    size_t size = destinations.count * sizeof *destinations.items;
    struct stomp_subscription *subscription = must_alloc(sizeof asked + size + strlen(id) + 1);
    *subscription = asked;
    subscription->destination_count = destinations.count;
    memcpy(subscription->destinations, destinations.items, size);
    subscription->id = memcpy(subscription->destinations + destinations.count, id, strlen(id) + 1);
    list_init(&subscription->sources);
    list_init(&subscription->link);
    list_append(&connection->subscription_list, &subscription->link);
    stomp_names_add(&connection->subscriptions, subscription);
    if (!read_settings(command, subscription)) {
        subscription_free(subscription);
        return false;
    }
    stomp_sources_open(subscription, command);
    return true;
}

/* Clients of 1.0 may name a destination even if they gave its subscription an id. */
static struct stomp_subscription *find_by_source(struct stomp_connection *connection,
                                                 const struct gateway_destination *source)
{
    LIST_EACH(link, &connection->subscription_list)
    {
        if (gateway_same_destination(stomp_subscription_at(link)->destinations, source))
            return stomp_subscription_at(link);
    }
    return NULL;
}

bool stomp_unsubscribe(struct stomp_command *command)
{
    struct stomp_connection *connection = command->connection;
    const struct stomp_frame *frame = command->frame;
    const char *id = id_of(command);
    if (!id)
        return false;
    struct stomp_subscription *subscription = stomp_names_find(&connection->subscriptions, id);
    struct stomp_destinations destinations;
    const struct gateway_destination *source = destinations.items;
    char queue[LIMIT_NAME + 1];
    bool has_source = stomp_destinations_read(frame, gateway_temporary_prefix(connection->gateway),
                                              &destinations, queue, NULL);
    if (!subscription && has_source && !stomp_header(frame, "id"))
        subscription = find_by_source(connection, source);

    /* The headers that make a subscription durable delete its queue here. */
    char doomed[LIMIT_NAME + 1] = "";
    if (durable_header(frame)) {
        if (!name_durable_queue(command, doomed))
            return false;
    } else if (outlasts_subscriber(frame) && subscription) {
        memcpy(doomed, subscription->queue, sizeof doomed);
    } else if (outlasts_subscriber(frame) && has_source && source->is_topic) {
        if (!name_rabbit_queue(command, source->name, id, doomed))
            return false;
    } else if (!subscription) {
        return problem_set(&command->problem, "there is no subscription '%.64s' on this connection",
                           id);
    }
    if (subscription) {
        LIST_EACH(link, &subscription->sources)
        {
            if (!subscription->browser)
                gateway_cancel(stomp_source_at(link)->consumer, command->step_token);
        }
        subscription_free(subscription);
    }
    if (doomed[0])
        gateway_delete_queue(connection->session, command->token, doomed);
    else
        gateway_sync(connection->session, command->token);
    return true;
}

void stomp_consumer_ended(void *self, void *owner, const struct gateway_result *result)
{
    struct stomp_connection *connection = self;
    const struct stomp_source *source = owner;
    if (source->is_matched && result->refusal == QC_REFUSAL_NOT_FOUND)
        return;
    struct problem problem;
    problem_set(&problem, "the subscription '%.64s' has ended: %s", source->subscription->id,
                result->text);
    gateway_refuse(connection->session, (struct slice){0}, result->refusal, problem.text);
    gateway_close(connection->gateway, GATEWAY_SERVER_CLOSED);
}

/* ---- MESSAGE, ACK and NACK ---- */

static struct stomp_subscription *subscription_of(const struct gateway_delivery *delivery)
{
    return ((struct stomp_source *)gateway_delivery_owner(delivery))->subscription;
}

/* Tags rise only within a source, so over several the order of writing says what an ack covers. */
static bool notes_order(const struct stomp_subscription *subscription)
{
    return subscription->mode == ACK_CUMULATIVE &&
           (subscription->destination_count > 1 || subscription->has_wildcard);
}

/* The next unsettled copy of a message after `previous`, in this subscription or, for NULL, any. */
static struct gateway_delivery *next_copy(const struct stomp_connection *connection, uint64_t id,
                                          const struct stomp_subscription *subscription,
                                          const struct gateway_delivery *previous)
{
    struct gateway_delivery *copy = gateway_next_copy(
        connection->gateway, id, previous ? gateway_delivery_name(previous).tag : 0);
    while (copy && subscription && subscription_of(copy) != subscription)
        copy = gateway_next_copy(connection->gateway, id, gateway_delivery_name(copy).tag);
    return copy;
}

/* Before 1.2, ACK names a delivery by its message-id, and in 1.1 by its subscription too. Where
 * that would name another copy of the same publication, the receipt takes the place of the id. */
static bool id_is_taken(const struct stomp_connection *connection,
                        const struct stomp_subscription *subscription,
                        const struct gateway_delivery *delivery)
{
    enum stomp_version version = connection->out.version;
    return version != STOMP_1_2 && next_copy(connection, gateway_delivery_name(delivery).message_id,
                                             version == STOMP_1_1 ? subscription : NULL, NULL);
}

/* Of several sources, only that of the first message can have made the client leave. */
static void excuse_unless_first(struct stomp_source *source)
{
    struct stomp_subscription *subscription = source->subscription;
    if (!subscription->first_source)
        subscription->first_source = source;
    else if (subscription->first_source != source)
        gateway_excuse(source->consumer);
}

void stomp_write_delivery(void *self, void *owner, const struct gateway_delivery *delivery,
                          const qc_message *message)
{
    struct stomp_connection *connection = self;
    const struct gateway_destination *source = &((struct stomp_source *)owner)->destination;
    struct stomp_subscription *subscription = ((struct stomp_source *)owner)->subscription;
    if (delivery)
        excuse_unless_first(owner);
    if (notes_order(subscription))
        put_u64(&subscription->written_tags, gateway_delivery_name(delivery).tag);
    struct stomp_writer *out = &connection->out;
    const char *own = gateway_temporary_prefix(connection->gateway);
    const char *topic = source->is_topic ? qc_message_topic(message) : NULL;
    stomp_put_command(out, "MESSAGE");
    stomp_put_destination(out, "destination", own, source->is_topic, topic ? topic : source->name);
    stomp_put_header(out, "subscription", subscription->has_id ? subscription->id : NULL);
    stomp_put_header(out, "ack", delivery ? qc_message_receipt(message) : NULL);
    stomp_put_header(out, "message-id",
                     delivery && id_is_taken(connection, subscription, delivery)
                         ? qc_message_receipt(message)
                         : qc_message_id(message));
    stomp_put_message(out, own, message);
}

static struct gateway_delivery *find_by_receipt(const struct stomp_connection *connection,
                                                const char *receipt, const char *dash)
{
    uint64_t tag, id;
    if (!id_parse((struct slice){(const uint8_t *)receipt, (size_t)(dash - receipt)}, &tag) ||
        !id_parse(slice_of(dash + 1), &id))
        return NULL;
    struct gateway_delivery *delivery = gateway_find_delivery(connection->gateway, tag);
    return delivery && gateway_delivery_name(delivery).message_id == id ? delivery : NULL;
}

/* Either name of a delivery is accepted in every version, since clients mix them up. */
static struct gateway_delivery *find_named(struct stomp_command *command, const char *name)
{
    struct stomp_connection *connection = command->connection;
    const char *subscription_id = stomp_header(command->frame, "subscription");
    const struct stomp_subscription *subscription =
        subscription_id ? stomp_names_find(&connection->subscriptions, subscription_id) : NULL;
    const char *dash = strchr(name, '-');
    struct gateway_delivery *delivery = dash ? find_by_receipt(connection, name, dash) : NULL;
    uint64_t id;
    if (!dash && id_parse(slice_of(name), &id) && (subscription || !subscription_id)) {
        delivery = next_copy(connection, id, subscription, NULL);
        bool may_be_shared = connection->out.version == STOMP_1_2 ||
                             (connection->out.version == STOMP_1_1 && !subscription);
        const struct gateway_delivery *other =
            delivery && may_be_shared ? next_copy(connection, id, subscription, delivery) : NULL;
        if (other) {
            problem_set(&command->problem,
                        "the message-id '%.64s' names two copies of a publication: give the value "
                        "of the MESSAGE's ack header",
                        name);
            return NULL;
        }
    }
    if (delivery)
        return delivery;
    command->refusal = QC_REFUSAL_NOT_HELD;
    problem_set(
        &command->problem,
        "no message '%.64s' awaits %s here: it is settled, the cluster has taken it back, or "
        "its subscription has ack:auto",
        name, command->frame->command);
    return NULL;
}

/* Settles what was written before `settle.last`, in whichever source. */
static void settle_earlier(struct stomp_command *command, struct buffer *written_tags,
                           struct gateway_settle settle)
{
    uint64_t last_tag = gateway_delivery_name(settle.last).tag;
    struct reader in = reader_of(buffer_slice(written_tags));
    while (in.left > 0 && (settle.first_tag = get_u64(&in)) != last_tag)
        if ((settle.last = gateway_find_delivery(command->connection->gateway, settle.first_tag)))
            gateway_settle(command->step_token, &settle);
    buffer_consume(written_tags, written_tags->size - in.left);
}

/* Clients ack what they browse, as ActiveMQ expects. Those of 1.0 name no subscription. */
static bool names_browsed(const struct stomp_command *command, const char *name)
{
    const struct stomp_connection *connection = command->connection;
    const char *id = stomp_header(command->frame, "subscription");
    const struct stomp_subscription *subscription =
        id ? stomp_names_find(&connection->subscriptions, id) : NULL;
    uint64_t message_id;
    if (subscription || connection->browser_count == 0)
        return subscription && subscription->browser;
    return strcmp(name, STOMP_BROWSED) == 0 || (id_parse(slice_of(name), &message_id) &&
                                                !next_copy(connection, message_id, NULL, NULL));
}

static bool settle(struct stomp_command *command, qc_settlement how, const char *reason)
{
    const struct stomp_frame *frame = command->frame;
    bool by_id = stomp_header(frame, "id") || (command->connection->out.version == STOMP_1_2 &&
                                               !stomp_header(frame, "message-id"));
    const char *name = stomp_required_header(command, by_id ? "id" : "message-id");
    struct gateway_settle settle = {.how = how, .reason = reason};
    if (!name || !stomp_transaction_of(command, &settle.transaction))
        return false;
    if (names_browsed(command, name)) {
        gateway_sync(command->connection->session, command->token);
        return true;
    }
    if (!(settle.last = find_named(command, name)))
        return false;
    struct stomp_subscription *subscription = subscription_of(settle.last);
    struct stomp_source *first = subscription->first_source;
    if (first && first != gateway_delivery_owner(settle.last))
        gateway_excuse(first->consumer);
    if (notes_order(subscription))
        settle_earlier(command, &subscription->written_tags, settle);
    if (subscription->mode == ACK_INDIVIDUAL)
        settle.first_tag = gateway_delivery_name(settle.last).tag;
    gateway_settle(command->token, &settle);
    return true;
}

bool stomp_ack(struct stomp_command *command)
{
    return settle(command, QC_ACK, NULL);
}

bool stomp_nack(struct stomp_command *command)
{
    const char *reason = stomp_header(command->frame, "reason");
    return settle(command, header_is(command->frame, "requeue", "false") ? QC_REJECT : QC_ROLLBACK,
                  reason ? reason : "NACK");
}
