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
    size_t limit = wild && fsm->version == VERSION_1_0 ? LIMIT_WILDCARD_SUBSCRIPTIONS_1_0
                                                       : LIMIT_SUBSCRIPTIONS;
    if (fsm->subscriptions[wild].count < limit || subscription_find(fsm, topic, queue) != NULL)
        return REFUSAL_NONE;
    problem_set(problem, "the cluster has its limit of %zu subscriptions %s wildcards; remove some",
                limit, wild ? "with" : "without");
    return REFUSAL_LIMIT;
}

static void add_route(struct fsm *fsm, struct subscription *subscription)
{
    void **index = pattern_tree_put(&fsm->derived.routes, subscription->topic);
    if (*index == NULL)
        *index = must_alloc(sizeof(struct selector_index));
    selector_index_add(*index, subscription->queue->base.id, subscription->selector, subscription);
}

static void remove_route(struct fsm *fsm, const struct subscription *subscription)
{
    struct selector_index *index = *pattern_tree_put(&fsm->derived.routes, subscription->topic);
    selector_index_remove(index, subscription->queue->base.id, subscription->selector);
    if (index->count > 0)
        return;
    free(index);
    pattern_tree_remove(&fsm->derived.routes, subscription->topic);
}

struct subscription *subscription_set(struct fsm *fsm, struct slice topic, struct queue *queue,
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
    } else {
        remove_route(fsm, subscription);
    }
    fsm->derived.selector_memory += selector_memory(selector);
    fsm->derived.selector_memory -= selector_memory(subscription->selector);
    selector_free(subscription->selector);
    subscription->selector = selector;
    add_route(fsm, subscription);
    return subscription;
}

void subscription_remove(struct fsm *fsm, struct subscription *subscription)
{
    struct sorted_array *array = &fsm->subscriptions[has_wildcard(subscription->topic)];
    sorted_array_remove(array,
                        position_of(array, subscription->topic, subscription->queue->base.name));
    remove_route(fsm, subscription);
    list_remove(&subscription->queue_link);
    fsm->derived.selector_memory -= selector_memory(subscription->selector);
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
    uint64_t publisher;
    const struct message *message;
    const struct envelope *envelope;
    struct buffer *queues;
    uint64_t stamp;
    size_t work, work_max;
};

static bool is_selected(const struct routing *routing, const struct subscription *subscription)
{
    if (subscription->skipped_session != 0 && subscription->skipped_session == routing->publisher)
        return false;
    if (routing->message == NULL || subscription->selector == NULL)
        return true;
    struct envelope envelope = *routing->envelope;
    envelope.expires_ms =
        queue_expiry_ms(routing->fsm, subscription->queue, routing->message, false);
    return selector_matches(subscription->selector, routing->message, &envelope,
                            routing->fsm->version);
}

/* The work is counted for every subscription, so that its sum does not depend on their order. */
static void offer(void *context, void *item)
{
    struct routing *routing = context;
    const struct subscription *subscription = item;
    struct queue *queue = subscription->queue;
    if (routing->message != NULL)
        routing->work += selector_work(subscription->selector, routing->message);
    if (queue->local.route_stamp == routing->stamp || routing->work > routing->work_max ||
        !is_selected(routing, subscription))
        return;
    queue->local.route_stamp = routing->stamp;
    put_raw(routing->queues, (void *)&queue, sizeof(struct queue *));
}

/* A refusal by 1.0.0 names the first full queue in the order of the two arrays, and its nodes
 * compare that text. So until they are gone, routing goes through every subscription as they do. */
static void route_as_1_0(struct routing *routing, struct slice topic)
{
    const struct sorted_array *exact = &routing->fsm->subscriptions[0];
    const struct sorted_array *wild = &routing->fsm->subscriptions[1];
    for (size_t i = sorted_array_seek(exact, topic);
         i < exact->count && slice_equal(((struct subscription *)exact->items[i])->topic, topic);
         i++)
        offer(routing, exact->items[i]);
    for (size_t i = 0; i < wild->count; i++)
        if (pattern_matches(((struct subscription *)wild->items[i])->topic, topic))
            offer(routing, wild->items[i]);
}

size_t topic_route(struct fsm *fsm, struct slice topic, uint64_t publisher,
                   const struct message *message, const struct envelope *envelope,
                   struct buffer *queues)
{
    struct routing routing = {fsm,    publisher,          message, envelope,
                              queues, ++fsm->local.stamp, 0,       SIZE_MAX};
    size_t before = queues->size, look_up = 0;
    if (fsm->version == VERSION_1_0) {
        route_as_1_0(&routing, topic);
    } else {
        routing.work_max = LIMIT_SELECTOR_WORK;
        look_up = subscriptions_visit(fsm, topic, message, envelope, offer, &routing);
    }
    fsm->local.work +=
        look_up + routing.work + COPY_WORK * (queues->size - before) / sizeof(struct queue *);
    return look_up + routing.work;
}
