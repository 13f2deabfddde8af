#include "fsm/timer.h"

#include "fsm/queue/consumer.h"
#include "fsm/queue/dead_letter.h"
#include "fsm/queue/delivery.h"
#include "fsm/queue/topic.h"
#include "fsm/queue/transition.h"
#include "fsm/session.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

/* A tick does about TICK_WORK things of each kind, and at most a slice of them for one queue before
 * the others that are due have had their turn. */
enum { TICK_WORK = 4096, SLICE_WORK = 256, SWEEP_ITEMS = 65536 };
/* Sweeps of dedupe ids only free memory, so they wait and are made together. */
enum { SWEEP_IDS_MS = 10000 };

struct timer {
    struct btree_key when; /* Time and id. */
    void *target;
};

static const struct btree_shape timer_shape = {.item_size = sizeof(struct timer), .wide = true};

void timer_set(struct fsm *fsm, enum timer_kind kind, uint64_t id, void *target, uint64_t *due_ms,
               uint64_t new_ms)
{
    struct btree *timers = &fsm->timers[kind];
    if (*due_ms == new_ms)
        return;
    if (*due_ms != NEVER)
        btree_take(timers, (struct btree_key){*due_ms, id}, NULL);
    *due_ms = new_ms;
    if (new_ms != NEVER)
        ((struct timer *)btree_put(timers, &timer_shape, (struct btree_key){new_ms, id}))->target =
            target;
}

void *timer_first(const struct fsm *fsm, enum timer_kind kind)
{
    const struct timer *timer = btree_first(&fsm->timers[kind]);
    return timer ? timer->target : NULL;
}

static uint64_t first_ms(const struct btree *timers)
{
    const struct btree_key *when = btree_first(timers);
    return when ? when->high : NEVER;
}

static uint64_t kind_due_ms(const struct fsm *fsm, enum timer_kind kind)
{
    return fsm->restoring && kind >= TIMER_QUEUE ? NEVER : first_ms(&fsm->timers[kind]);
}

uint64_t timer_next_ms(const struct fsm *fsm)
{
    uint64_t next_ms = fsm->garbage > 0 ? 0 : NEVER;
    for (enum timer_kind kind = 0; kind < TIMER_KINDS; kind++)
        next_ms = lesser(next_ms, kind_due_ms(fsm, kind));
    return next_ms;
}

void timer_discard(struct fsm *fsm, struct btree *tree)
{
    fsm->garbage += tree->count;
    btree_discard(tree, &fsm->trash);
}

static uint64_t sweep_due_ms(struct fsm *fsm, struct destination *destination)
{
    if (destination->dedupe == NULL)
        return NEVER;
    return dedupe_due_ms(destination->dedupe, destination_dedupe_rule(fsm, destination));
}

static size_t sweep_ids(struct fsm *fsm, struct destination *destination)
{
    if (sweep_due_ms(fsm, destination) > fsm->now_ms)
        return 0;
    struct dedupe_rule rule = destination_dedupe_rule(fsm, destination);
    return dedupe_sweep(destination->dedupe, rule, TICK_WORK) / 8;
}

/* When a temporary queue ends. */
static uint64_t end_ms(struct fsm *fsm, struct queue *queue)
{
    return queue->session ? session_loss_ms(fsm, queue->session, queue) : NEVER;
}

/* What is overdue keeps its place in line, and after its turn goes behind all else that is due. */
static void arm(struct fsm *fsm, enum timer_kind kind, struct destination *destination,
                uint64_t due_ms)
{
    uint64_t sweep_ms = sweep_due_ms(fsm, destination);
    if (sweep_ms != NEVER)
        due_ms = lesser(due_ms, sweep_ms + SWEEP_IDS_MS);
    if (due_ms <= fsm->now_ms)
        due_ms = lesser(destination->due_ms, fsm->now_ms);
    timer_set(fsm, kind, destination->id, destination, &destination->due_ms, due_ms);
}

void timer_review_changes(struct fsm *fsm)
{
    LIST_EACH(link, &fsm->changed_queues)
    {
        struct queue *queue = CONTAINER_OF(link, struct queue, base.changed);
        list_remove(link);
        arm(fsm, TIMER_QUEUE, &queue->base, lesser(first_ms(&queue->timers), end_ms(fsm, queue)));
        delivery_review(fsm, queue);
    }
    LIST_EACH(link, &fsm->changed_topics)
    {
        struct destination *topic = CONTAINER_OF(link, struct destination, changed);
        list_remove(link);
        if (dedupe_is_empty(topic->dedupe))
            topic_delete(fsm, topic);
        else
            arm(fsm, TIMER_TOPIC, topic, NEVER);
    }
}

/* Each of these returns about how much work it did. */
static size_t run_queue(struct fsm *fsm, void *target)
{
    struct queue *queue = target;
    if (end_ms(fsm, queue) <= fsm->now_ms) {
        queue_delete(fsm, queue);
        return SLICE_WORK / 16;
    }
    size_t work = sweep_ids(fsm, &queue->base);
    for (size_t i = 0; i < SLICE_WORK && first_ms(&queue->timers) <= fsm->now_ms; i++, work++) {
        const struct btree_key *timer = btree_first(&queue->timers);
        struct copy copy;
        INVARIANT(transition_remove_waiting(fsm, queue, timer->low, &copy));
        if (copy_has_expired(&copy, fsm->now_ms))
            work += dead_letter(fsm, queue, copy, DEAD_EXPIRED);
        else
            transition_make_ready(fsm, queue, &copy);
    }
    timer_set(fsm, TIMER_QUEUE, queue->base.id, queue, &queue->base.due_ms, NEVER);
    queue_changed(fsm, queue);
    return work;
}

static size_t run_topic(struct fsm *fsm, void *target)
{
    struct destination *topic = target;
    timer_set(fsm, TIMER_TOPIC, topic->id, topic, &topic->due_ms, NEVER);
    topic_changed(fsm, topic);
    return sweep_ids(fsm, topic);
}

static size_t run(struct fsm *fsm, enum timer_kind kind)
{
    void *target = timer_first(fsm, kind);
    switch (kind) {
    case TIMER_CONSUMER:
        return consumer_run_timer(fsm, target);
    case TIMER_SESSION:
        return session_run_timer(fsm, target);
    case TIMER_QUEUE:
        return run_queue(fsm, target);
    default:
        return run_topic(fsm, target);
    }
}

void timer_tick(struct fsm *fsm)
{
    fsm->ticks++;
    timer_review_changes(fsm);
    for (enum timer_kind kind = 0; kind < TIMER_KINDS; kind++) {
        for (size_t work = 0; work < TICK_WORK && kind_due_ms(fsm, kind) <= fsm->now_ms;) {
            work += 1 + run(fsm, kind);
            /* Those that have had a turn get in line again only when the line is empty. */
            if (kind_due_ms(fsm, kind) > fsm->now_ms)
                timer_review_changes(fsm);
        }
    }
    fsm->garbage -= lesser(fsm->garbage, SWEEP_ITEMS);
    btree_sweep(&fsm->trash, fsm->garbage > 0 ? SWEEP_ITEMS : SIZE_MAX);
}
