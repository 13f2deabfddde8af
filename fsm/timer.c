#include "fsm/timer.h"

#include "wire/base/invariant.h"

static const struct btree_shape timer_shape = {.item_size = sizeof(struct fsm_timer), .wide = true};

void timer_set(struct fsm *fsm, enum timer_kind kind, uint64_t id, void *target, uint64_t *due_ms,
               uint64_t new_ms)
{
    struct btree *timers = &fsm->derived.timers[kind];
    if (*due_ms == new_ms)
        return;
    if (*due_ms != NEVER)
        INVARIANT(btree_take(timers, (struct btree_key){*due_ms, id}, NULL));
    *due_ms = new_ms;
    if (new_ms != NEVER)
        ((struct fsm_timer *)btree_put(timers, &timer_shape, (struct btree_key){new_ms, id}))
            ->target = target;
}

void timer_discard(struct fsm *fsm, struct btree *tree)
{
    fsm->garbage += tree->count;
    btree_discard(tree, &fsm->local.trash);
}

/* Every timer that a policy may affect is made due, so that ticks resolve the policies a slice at a
 * time. */
void fsm_policies_changed(struct fsm *fsm)
{
    for (size_t i = 0; i < fsm->queues.count; i++) {
        struct queue *queue = fsm->queues.items[i];
        if (!dedupe_is_empty(queue->base.dedupe) || queue->retained.totals.count > 0 ||
            (queue->session && queue->session->connection == 0))
            timer_set(fsm, TIMER_QUEUE, queue->base.id, queue, &queue->base.due_ms, fsm->now_ms);
    }
    for (size_t i = 0; i < fsm->topics.count; i++) {
        struct destination *topic = fsm->topics.items[i];
        timer_set(fsm, TIMER_TOPIC, topic->id, topic, &topic->due_ms, fsm->now_ms);
    }
    for (const struct btree_link *link = btree_first(&fsm->consumers); link != NULL;
         link = btree_seek(&fsm->consumers, key_of(link->id + 1))) {
        struct consumer *consumer = link->target;
        if (consumer->due_ms != NEVER || consumer->held.count > 0) {
            consumer->check_ms = fsm->now_ms;
            timer_set(fsm, TIMER_CONSUMER, consumer->id, consumer, &consumer->due_ms, fsm->now_ms);
        }
    }
}
