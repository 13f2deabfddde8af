#include "fsm/tick.h"

#include "fsm/queue/dead_letter.h"
#include "fsm/queue/destination.h"
#include "fsm/queue/ending.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/retention.h"
#include "fsm/queue/transition.h"
#include "fsm/session.h"
#include "fsm/timer.h"
#include "wire/base/invariant.h"

/* A tick does about TICK_WORK things of each kind, and at most a slice of them for one queue before
 * the others that are due have had their turn. */
enum { TICK_WORK = 4096, SLICE_WORK = 256, SWEEP_ITEMS = 65536 };
/* What each of those things costs, in the units of selector_work. */
enum { TIMER_WORK = 8 };

static size_t sweep_ids(struct fsm *fsm, struct destination *destination)
{
    if (destination_sweep_ms(fsm, destination) > fsm->now_ms)
        return 0;
    struct dedupe_rule rule = destination_dedupe_rule(fsm, destination);
    return dedupe_sweep(destination->dedupe, rule, TICK_WORK) / 8;
}

/* Each of these runs one timer, and returns about how much work that was. */
static size_t run_queue(struct fsm *fsm, void *target)
{
    struct queue *queue = target;
    if (queue_end_ms(fsm, queue) <= fsm->now_ms) {
        queue_delete(fsm, queue);
        return SLICE_WORK / 16;
    }
    size_t work = sweep_ids(fsm, &queue->base) + retention_expire(fsm, queue);
    /* Version 1.0.0 ended a slice by the count of copies alone, however far each fanned out. */
    size_t work_max = fsm->version == VERSION_1_0 ? SIZE_MAX : work + TICK_WORK;
    for (size_t i = 0;
         i < SLICE_WORK && work < work_max && timer_first_ms(&queue->derived.timers) <= fsm->now_ms;
         i++, work++) {
        const struct btree_key *timer = btree_first(&queue->derived.timers);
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

static size_t run(struct fsm *fsm, enum timer_kind kind, uint64_t as_of_ms)
{
    void *target = timer_first(fsm, kind);
    switch (kind) {
    case TIMER_CONSUMER:
        return consumer_run_timer(fsm, target, as_of_ms);
    case TIMER_SESSION:
        return session_run_timer(fsm, target);
    case TIMER_QUEUE:
        return run_queue(fsm, target);
    default:
        return run_topic(fsm, target);
    }
}

void tick_apply(struct fsm *fsm, struct slice operation)
{
    struct reader in = reader_of(operation);
    uint64_t consumers_ms = in.left > 0 ? lesser(get_varint(&in), fsm->now_ms) : fsm->now_ms;
    fsm->local.ticks++;
    review_changes(fsm);
    for (enum timer_kind kind = 0; kind < TIMER_KINDS; kind++) {
        uint64_t as_of_ms = kind == TIMER_CONSUMER ? consumers_ms : fsm->now_ms;
        for (size_t work = 0; work < TICK_WORK && timer_due_ms(fsm, kind) <= as_of_ms;) {
            size_t done = 1 + run(fsm, kind, as_of_ms);
            work += done;
            fsm->local.work += TIMER_WORK * done;
            /* A queue or topic that has had its turn gets a new timer only once no other is due. */
            if (timer_due_ms(fsm, kind) > as_of_ms)
                review_changes(fsm);
        }
    }
    fsm->garbage -= lesser(fsm->garbage, SWEEP_ITEMS);
    btree_sweep(&fsm->local.trash, fsm->garbage > 0 ? SWEEP_ITEMS : SIZE_MAX);
}
