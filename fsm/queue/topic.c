#include "fsm/queue/topic.h"

#include "wire/base/alloc.h"
#include "wire/name.h"

#include <stdlib.h>

static bool has_wildcard(struct slice topic)
{
    return memchr(topic.data, '*', topic.size) || memchr(topic.data, '>', topic.size);
}

/* Where a subscription is in the array, or would be. */
static size_t position_of(const struct sorted_array *array, struct slice topic, struct slice queue)
{
    size_t low = sorted_array_seek(array, topic);
    size_t high = array->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct subscription *other = array->items[middle];
        if (slice_equal(other->topic, topic) && slice_compare(other->queue->base.name, queue) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct subscription *subscription_find(const struct fsm *fsm, struct slice topic,
                                       struct slice queue)
{
    const struct sorted_array *array = &fsm->subscriptions[has_wildcard(topic)];
    size_t position = position_of(array, topic, queue);
    if (position == array->count)
        return NULL;
    struct subscription *found = array->items[position];
    bool same = slice_equal(found->topic, topic) && slice_equal(found->queue->base.name, queue);
    return same ? found : NULL;
}

enum refusal subscription_check(const struct fsm *fsm, struct slice topic, struct slice queue,
                                struct problem *problem)
{
    bool wild = has_wildcard(topic);
    size_t limit = wild ? LIMIT_WILDCARD_SUBSCRIPTIONS : LIMIT_SUBSCRIPTIONS;
    if (fsm->subscriptions[wild].count < limit || subscription_find(fsm, topic, queue) != NULL)
        return REFUSAL_NONE;
    problem_set(problem, "the cluster has its limit of %zu subscriptions %s wildcards; remove some",
                limit, wild ? "with" : "without");
    return REFUSAL_LIMIT;
}

void subscription_set(struct fsm *fsm, struct slice topic, struct queue *queue,
                      struct selector *selector)
{
    struct subscription *subscription = subscription_find(fsm, topic, queue->base.name);
    if (subscription == NULL) {
        struct sorted_array *array = &fsm->subscriptions[has_wildcard(topic)];
        subscription = must_alloc(sizeof *subscription);
        *subscription = (struct subscription){.topic = name_copy(topic), .queue = queue};
        list_init(&subscription->queue_link);
        list_append(&queue->derived.subscriptions, &subscription->queue_link);
        sorted_array_insert(array, position_of(array, topic, queue->base.name), subscription);
    }
    selector_free(subscription->selector);
    subscription->selector = selector;
}

void subscription_remove(struct fsm *fsm, struct subscription *subscription)
{
    struct sorted_array *array = &fsm->subscriptions[has_wildcard(subscription->topic)];
    sorted_array_remove(array,
                        position_of(array, subscription->topic, subscription->queue->base.name));
    list_remove(&subscription->queue_link);
    selector_free(subscription->selector);
    name_free(subscription->topic);
    free(subscription);
}

void subscription_add_virtual(struct fsm *fsm, struct queue *queue)
{
    struct slice topic = virtual_topic_of(queue->base.name);
    if (topic.size > 0)
        subscription_set(fsm, topic, queue, NULL);
}

/* A publication on its way through the subscriptions. */
struct routing {
    const struct fsm *fsm;
    const struct message *message;
    const struct envelope *envelope;
    struct buffer *queues;
    uint64_t stamp;
};

static bool is_selected(const struct routing *routing, const struct subscription *subscription)
{
    if (routing->message == NULL || subscription->selector == NULL)
        return true;
    struct envelope envelope = *routing->envelope;
    envelope.expires_ms =
        queue_expiry_ms(routing->fsm, subscription->queue, routing->message, false);
    return selector_matches(subscription->selector, routing->message, &envelope,
                            routing->fsm->version);
}

static void offer(const struct routing *routing, const struct subscription *subscription)
{
    struct queue *queue = subscription->queue;
    if (queue->local.route_stamp == routing->stamp || !is_selected(routing, subscription))
        return;
    queue->local.route_stamp = routing->stamp;
    put_raw(routing->queues, &queue, sizeof(struct queue *));
}

void topic_route(struct fsm *fsm, struct slice topic, const struct message *message,
                 const struct envelope *envelope, struct buffer *queues)
{
    struct routing routing = {fsm, message, envelope, queues, ++fsm->local.stamp};
    const struct sorted_array *exact = &fsm->subscriptions[0];
    const struct sorted_array *wild = &fsm->subscriptions[1];
    for (size_t i = sorted_array_seek(exact, topic); i < exact->count; i++) {
        const struct subscription *subscription = exact->items[i];
        if (!slice_equal(subscription->topic, topic))
            break;
        offer(&routing, subscription);
    }
    for (size_t i = 0; i < wild->count; i++) {
        const struct subscription *subscription = wild->items[i];
        if (pattern_matches(subscription->topic, topic))
            offer(&routing, subscription);
    }
}
