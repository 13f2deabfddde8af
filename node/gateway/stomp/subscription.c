/* SUBSCRIBE and UNSUBSCRIBE, and the MESSAGE, ACK and NACK frames of a subscription. */
#include "node/gateway/stomp/connection.h"

#include "node/gateway/stomp/headers.h"
#include "node/gateway/stomp/refused_headers.h"
#include "wire/base/alloc.h"
#include "wire/base/units.h"
#include "wire/envelope.h"

#include <stdio.h>
#include <strings.h>

enum { SUBSCRIPTIONS_MAX = 1024, DEFAULT_PREFETCH = 1000 };

enum stomp_ack_mode { ACK_AUTO, ACK_CUMULATIVE, ACK_INDIVIDUAL };

struct stomp_subscription {
    const char *id;
    struct list link;
    struct gateway_consumer *consumer;
    struct gateway_destination source;
    char queue[LIMIT_NAME + 1]; /* The durable queue that collects from its topic, or empty. */
    enum stomp_ack_mode mode;
    bool has_id; /* A client of 1.0 may give none; `id` is then the destination. */
    char text[];
};

/* ---- The headers of SUBSCRIBE ---- */

static bool header_is(const struct stomp_frame *frame, const char *name, const char *value)
{
    const char *found = stomp_header(frame, name);
    return found && strcasecmp(found, value) == 0;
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

bool stomp_subscribe(struct stomp_command *command)
{
    struct stomp_connection *connection = command->connection;
    const struct stomp_frame *frame = command->frame;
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
    struct stomp_subscription asked = {.has_id = stomp_header(frame, "id") != NULL};
    uint32_t prefetch = 0;
    if (!stomp_destination_read(frame, gateway_temporary_prefix(connection->gateway), &asked.source,
                                asked.queue, problem) ||
        !stomp_check_headers(frame, STOMP_ON_SUBSCRIBE, problem) ||
        !read_mode(stomp_header(frame, "ack"), &asked.mode, problem) ||
        !read_prefetch(frame, &prefetch, problem) ||
        !choose_queue(command, &asked.source, id, asked.queue))
        return false;

    struct stomp_subscription *subscription = must_alloc(sizeof *subscription + strlen(id) + 1);
    *subscription = asked;
    subscription->id = memcpy(subscription->text, id, strlen(id) + 1);
    list_init(&subscription->link);
    list_append(&connection->subscription_list, &subscription->link);
    stomp_names_add(&connection->subscriptions, subscription);
    subscription->consumer = gateway_consume(connection->session, command->token,
                                             &(struct gateway_consume){
                                                 .source = asked.source,
                                                 .queue = asked.queue[0] ? asked.queue : NULL,
                                                 .only_this_topic = durable_header(frame) != NULL,
                                                 .selector = selector_of(frame),
                                                 .text_numbers = true,
                                                 .prefetch = prefetch,
                                                 .credit = GATEWAY_UNLIMITED_CREDIT,
                                                 .auto_ack = asked.mode == ACK_AUTO,
                                                 .owner = subscription,
                                             });
    return true;
}

/* Clients of 1.0 may name a destination even if they gave its subscription an id. */
static struct stomp_subscription *find_by_source(struct stomp_connection *connection,
                                                 const struct gateway_destination *source)
{
    LIST_EACH(link, &connection->subscription_list)
    {
        struct stomp_subscription *other = CONTAINER_OF(link, struct stomp_subscription, link);
        if (other->source.is_topic == source->is_topic &&
            strcmp(other->source.name, source->name) == 0)
            return other;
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
    struct gateway_destination source;
    char queue[LIMIT_NAME + 1];
    bool has_source = stomp_destination_read(frame, gateway_temporary_prefix(connection->gateway),
                                             &source, queue, NULL);
    if (!subscription && has_source && !stomp_header(frame, "id"))
        subscription = find_by_source(connection, &source);

    /* The headers that make a subscription durable delete its queue here. */
    char doomed[LIMIT_NAME + 1] = "";
    if (durable_header(frame)) {
        if (!name_durable_queue(command, doomed))
            return false;
    } else if (outlasts_subscriber(frame) && subscription) {
        memcpy(doomed, subscription->queue, sizeof doomed);
    } else if (outlasts_subscriber(frame) && has_source && source.is_topic) {
        if (!name_rabbit_queue(command, source.name, id, doomed))
            return false;
    } else if (!subscription) {
        return problem_set(&command->problem, "there is no subscription '%.64s' on this connection",
                           id);
    }
    if (subscription) {
        gateway_cancel(subscription->consumer, doomed[0] ? command->step_token : command->token);
        list_remove(&subscription->link);
        stomp_names_remove(&connection->subscriptions, subscription);
    }
    if (doomed[0])
        gateway_delete_queue(connection->session, command->token, doomed);
    return true;
}

void stomp_consumer_ended(void *self, void *owner, const struct gateway_result *result)
{
    struct stomp_connection *connection = self;
    struct problem problem;
    problem_set(&problem, "the subscription '%.64s' has ended: %s",
                ((struct stomp_subscription *)owner)->id, result->text);
    gateway_refuse(connection->session, (struct slice){0}, result->refusal, problem.text);
    gateway_close(connection->gateway, GATEWAY_SERVER_CLOSED);
}

/* ---- MESSAGE, ACK and NACK ---- */

/* The next unsettled copy of a message after `previous`, in this subscription or, for NULL, any. */
static struct gateway_delivery *next_copy(const struct stomp_connection *connection, uint64_t id,
                                          const struct stomp_subscription *subscription,
                                          const struct gateway_delivery *previous)
{
    struct gateway_delivery *copy = gateway_next_copy(
        connection->gateway, id, previous ? gateway_delivery_name(previous).tag : 0);
    while (copy && subscription && gateway_delivery_owner(copy) != subscription)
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

void stomp_write_delivery(void *self, void *owner, const struct gateway_delivery *delivery,
                          const qc_message *message)
{
    struct stomp_connection *connection = self;
    const struct stomp_subscription *subscription = owner;
    struct stomp_writer *out = &connection->out;
    const char *own = gateway_temporary_prefix(connection->gateway);
    const char *topic = subscription->source.is_topic ? qc_message_topic(message) : NULL;
    stomp_put_command(out, "MESSAGE");
    stomp_put_destination(out, "destination", own, subscription->source.is_topic,
                          topic ? topic : subscription->source.name);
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

static bool settle(struct stomp_command *command, qc_settlement how, const char *reason)
{
    const struct stomp_frame *frame = command->frame;
    bool by_id = stomp_header(frame, "id") || (command->connection->out.version == STOMP_1_2 &&
                                               !stomp_header(frame, "message-id"));
    const char *name = stomp_required_header(command, by_id ? "id" : "message-id");
    struct gateway_settle settle = {.how = how, .reason = reason};
    if (!name || !stomp_transaction_of(command, &settle.transaction) ||
        !(settle.last = find_named(command, name)))
        return false;
    const struct stomp_subscription *subscription = gateway_delivery_owner(settle.last);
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
