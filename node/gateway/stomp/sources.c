/* The queues and topics that a subscription reads from, also as its wildcards find new ones. */
#include "node/gateway/stomp/subscription.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

enum { SOURCES_MAX = 16384 };

static const uint8_t match_token[] = {0, STOMP_TOKEN_MATCH};

bool stomp_is_match_token(struct slice token)
{
    return slice_equal(token, (struct slice){match_token, sizeof match_token});
}

static struct stomp_source *find_source(const struct stomp_subscription *subscription,
                                        const struct gateway_destination *destination)
{
    LIST_EACH(link, &subscription->sources)
    {
        if (gateway_same_destination(&stomp_source_at(link)->destination, destination))
            return stomp_source_at(link);
    }
    return NULL;
}

static void add_source(struct stomp_subscription *subscription,
                       const struct gateway_destination *destination, struct slice token)
{
    struct stomp_connection *connection = subscription->connection;
    if (connection->source_count == SOURCES_MAX) {
        struct problem problem;
        problem_set(&problem, "this connection reads from %d queues and topics: open another",
                    SOURCES_MAX);
        gateway_refuse(connection->session, token, QC_REFUSAL_LIMIT, problem.text);
        return;
    }
    struct stomp_source *source = must_alloc(sizeof *source);
    *source = (struct stomp_source){.subscription = subscription,
                                    .destination = *destination,
                                    .is_matched = stomp_is_match_token(token)};
    list_init(&source->link);
    list_append(&subscription->sources, &source->link);
    connection->source_count++;
    struct gateway_consume consume = subscription->settings;
    consume.source = *destination;
    consume.composite = subscription->destinations;
    consume.composite_count = subscription->destination_count;
    consume.owner = source;
    if (!subscription->browser)
        source->consumer = gateway_consume(connection->session, token, &consume);
}

void stomp_source_free(struct stomp_source *source)
{
    if (source->subscription->first_source == source)
        source->subscription->first_source = NULL;
    source->subscription->connection->source_count--;
    list_remove(&source->link);
    free(source);
}

static void follow(void *context, struct slice name, bool temporary, bool exists)
{
    struct stomp_subscription *subscription = context;
    if (!gateway_wildcard_matches(subscription->destinations, subscription->destination_count, name,
                                  temporary))
        return;
    struct gateway_destination queue = {0};
    memcpy(queue.name, name.data, name.size);
    struct stomp_source *source = find_source(subscription, &queue);
    if (exists && !source) {
        add_source(subscription, &queue, (struct slice){match_token, sizeof match_token});
    } else if (!exists && source && source->is_matched) {
        gateway_cancel(source->consumer, (struct slice){match_token, sizeof match_token});
        stomp_source_free(source);
    }
}

void stomp_follow_wildcards(void *context, struct slice name, bool temporary, bool exists)
{
    const struct stomp_connection *connection = context;
    LIST_EACH(link, &connection->subscription_list)
    {
        struct stomp_subscription *subscription = stomp_subscription_at(link);
        if (subscription->has_wildcard && !subscription->browser)
            follow(subscription, name, temporary, exists);
    }
}

void stomp_sources_open(struct stomp_subscription *subscription,
                        const struct stomp_command *command)
{
    struct stomp_connection *connection = subscription->connection;
    /* The only source of a plain subscription answers the frame, so that no message comes first. */
    bool is_plain = subscription->destination_count == 1 && !subscription->has_wildcard &&
                    !subscription->browser;
    bool reads_topics = false; /* A subscription's topics share one source. */
    for (size_t i = 0; i < subscription->destination_count; i++) {
        const struct gateway_destination *each = &subscription->destinations[i];
        if (each->is_topic ? !reads_topics : !gateway_is_queue_pattern(each))
            add_source(subscription, each, is_plain ? command->token : command->step_token);
        reads_topics |= each->is_topic;
    }
    if (subscription->has_wildcard) {
        gateway_watch_queues(connection->gateway);
        gateway_list_queues(connection->gateway, (struct slice){0}, follow, subscription);
    }
    if (!is_plain)
        gateway_sync(connection->session, command->token);
    if (subscription->browser)
        stomp_browse(subscription);
}
