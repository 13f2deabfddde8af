#include "fsm/queue/exclusive.h"

#include "fsm/queue/readiness.h"
#include "wire/base/alloc.h"

void exclusive_review(struct fsm *fsm, struct queue *queue)
{
    const struct btree *candidates = &queue->derived.exclusive_candidates;
    uint64_t served = queue->exclusive_consumer;
    if (served != 0 ? btree_find(candidates, key_of(served)) != NULL : candidates->count == 0)
        return;
    struct consumer *next = btree_target(btree_first(candidates));
    queue->exclusive_consumer = next != NULL ? next->id : 0;
    if (served != 0 && next != NULL) {
        consumer_refresh(fsm, consumer_by_id(fsm, served));
        consumer_refresh(fsm, next);
        return;
    }
    LIST_EACH(link, &queue->derived.consumers)
    {
        struct consumer *consumer = CONTAINER_OF(link, struct consumer, derived.queue_link);
        /* Its groups would wait for a consumer that is no longer served. */
        if (next != NULL && consumer != next && consumer->groups.count > 0)
            consumer->releasing = true;
        consumer_refresh(fsm, consumer);
    }
}
