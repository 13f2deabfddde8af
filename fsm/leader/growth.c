#include "fsm/leader/growth.h"

#include "wire/base/alloc.h"

/* Admission then keeps what is logged and not yet counted to a few megabytes. */
enum { OBJECT_WORK = 100 };

static const struct subscription *subscription_of(const struct queue *queue, struct slice topic)
{
    const struct list *all = &queue->derived.subscriptions;
    for (const struct list *link = all->next; link != all; link = link->next) {
        const struct subscription *subscription =
            CONTAINER_OF(link, struct subscription, queue_link);
        if (slice_equal(subscription->topic, topic))
            return subscription;
    }
    return NULL;
}

static enum refusal refuse(const struct planner *planner, const char *kind, struct problem *problem)
{
    problem_set(problem,
                "the memory of node %u is nearly full, and %s take an eighth of it; remove some, "
                "or give it more",
                planner->short_node, kind);
    return REFUSAL_DISK_FULL;
}

enum refusal growth_check(const struct planner *planner, struct slice queue, struct slice topic,
                          struct slice selector, uint64_t *work, struct problem *problem)
{
    const struct fsm *fsm = planner->fsm;
    const struct queue *found = queue_find(fsm, queue);
    bool adds_object = found == NULL || topic.size > 0;
    *work = adds_object * OBJECT_WORK + selector.size;
    if (planner->short_node == 0)
        return REFUSAL_NONE;
    const struct subscription *known =
        found != NULL && topic.size > 0 ? subscription_of(found, topic) : NULL;
    if (adds_object && known == NULL && fsm_routing_memory(fsm) > planner->growth_max)
        return refuse(planner, "queues and subscriptions", problem);
    bool adds_selector = selector.size > (known != NULL ? selector_text(known->selector).size : 0);
    if (adds_selector && fsm->derived.selector_memory > planner->growth_max)
        return refuse(planner, "the selectors of consumers and subscriptions", problem);
    return REFUSAL_NONE;
}
