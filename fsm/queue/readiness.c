#include "fsm/queue/readiness.h"

#include "fsm/queue/destination.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"

enum {
    PROXY_GRACE_MS = 10000, /* A client may take that long to give up on a silent leader. */
    SWEEP_IDS_MS = 10000,   /* Sweeps of dedupe ids only free memory, so they are made together. */
    SWEEP_RETAINED_MS = 250,
};

void queue_changed(struct fsm *fsm, struct queue *queue)
{
    if (list_empty(&queue->base.local.changed))
        list_append(&fsm->local.changed_queues, &queue->base.local.changed);
}

static void set_member(struct btree *set, struct consumer *consumer, bool *member, bool wanted)
{
    if (*member == wanted)
        return;
    *member = wanted;
    if (wanted)
        btree_link(set, consumer->id, consumer);
    else
        btree_take(set, key_of(consumer->id), NULL);
}

/* Apply would give every copy to the consumers without a selector before the leader had looked at
 * it. So beside a selector the leader chooses for them too, which costs work for each of them. */
static bool is_mixed(const struct queue *queue)
{
    return queue->derived.selector_count > 0 && queue->derived.consumer_count <= LIMIT_MIXED;
}

static void set_scanned(struct fsm *fsm, struct consumer *consumer, struct queue *queue,
                        bool scanned)
{
    if (!scanned && !consumer->derived.scanned)
        return;
    consumer->derived.scanned = scanned;
    if (!scanned || consumer->seen.count == 0)
        list_remove(&consumer->derived.passing_link);
    else if (list_empty(&consumer->derived.passing_link))
        list_append(&queue->derived.passing_consumers, &consumer->derived.passing_link);
    if (fsm->local.observer != NULL)
        fsm->local.observer->consumer_changed(fsm->local.observer_context, consumer);
}

void queue_announce_copy(const struct fsm *fsm, const struct queue *queue, uint64_t sort_key)
{
    if (fsm->local.observer != NULL)
        fsm->local.observer->copy_available(fsm->local.observer_context, queue, sort_key);
}

static void index_consumer(struct fsm *fsm, struct consumer *consumer, struct queue *queue,
                           bool active)
{
    bool scans = active && (consumer->selector != NULL || consumer->seen.count > 0 ||
                            (consumer->derived.counted && is_mixed(queue)));
    bool open = active && !scans && consumer_room(consumer) > 0;
    set_scanned(fsm, consumer, queue, scans);
    set_member(&queue->derived.with_credit, consumer, &consumer->derived.has_credit, open);
    set_member(&queue->derived.with_reserved, consumer, &consumer->derived.has_reserved,
               open && consumer->derived.reserved.count > 0);
}

static void count_consumer(struct fsm *fsm, struct consumer *consumer, struct queue *queue,
                           bool counted)
{
    bool was_mixed = is_mixed(queue);
    uint64_t change = (uint64_t)counted - (uint64_t)consumer->derived.counted;
    queue->derived.consumer_count += change;
    queue->derived.selector_count += consumer->selector != NULL ? change : 0;
    consumer->derived.counted = counted;
    if (is_mixed(queue) == was_mixed)
        return;
    LIST_EACH(link, &queue->derived.consumers)
    {
        struct consumer *other = CONTAINER_OF(link, struct consumer, derived.queue_link);
        index_consumer(fsm, other, queue, other->session != NULL);
    }
}

void consumer_register(struct fsm *fsm, struct consumer *consumer, struct queue *queue, bool active)
{
    bool counted = active && !consumer->lost;
    if (counted != consumer->derived.counted)
        count_consumer(fsm, consumer, queue, counted);
    set_member(&queue->derived.exclusive_candidates, consumer, &consumer->derived.is_candidate,
               counted && consumer->exclusive && !consumer->stalled);
    index_consumer(fsm, consumer, queue, active);
}

uint64_t consumer_loss_ms(const struct fsm *fsm, const struct consumer *consumer)
{
    if (consumer->session == NULL || consumer->queue == NULL || consumer->lost)
        return NEVER;
    uint64_t lost_ms = session_loss_ms(fsm, consumer->session, consumer->queue);
    if (!consumer->proxy || lost_ms == NEVER)
        return lost_ms;
    return lesser(lost_ms, session_absent_since_ms(fsm, consumer->session) + PROXY_GRACE_MS);
}

void consumer_refresh(struct fsm *fsm, struct consumer *consumer)
{
    if (consumer->queue != NULL)
        consumer_register(fsm, consumer, consumer->queue, consumer->session != NULL);
    uint64_t due_ms =
        consumer->releasing ? 0 : lesser(consumer->check_ms, consumer_loss_ms(fsm, consumer));
    if (consumer->pause_until_ms != 0)
        due_ms = lesser(due_ms, consumer->pause_until_ms);
    if (due_ms != consumer->due_ms)
        timer_set(fsm, TIMER_CONSUMER, consumer->id, consumer, &consumer->due_ms, due_ms);
}

void queue_set_dispatchable(struct fsm *fsm, struct queue *queue, bool dispatchable)
{
    if (dispatchable && !queue->dispatchable)
        btree_link(&fsm->derived.dispatchable, queue->base.id, queue);
    if (!dispatchable && queue->dispatchable)
        btree_take(&fsm->derived.dispatchable, key_of(queue->base.id), NULL);
    queue->dispatchable = dispatchable;
}

void queue_set_isolation_consumer(struct fsm *fsm, struct queue *queue, uint64_t id)
{
    struct consumer *consumer = consumer_by_id(fsm, id != 0 ? id : queue->isolation_consumer);
    queue->isolation_consumer = id;
    if (consumer != NULL)
        consumer_refresh(fsm, consumer);
}

static void review_dispatch(struct fsm *fsm, struct queue *queue)
{
    if (queue->isolation_consumer != 0 && !queue_has_isolated(queue))
        queue_set_isolation_consumer(fsm, queue, 0);
    bool wanted = queue->derived.with_reserved.count > 0 ||
                  (queue->derived.with_credit.count > 0 &&
                   (queue_has_ready(queue) || queue_has_isolated(queue)));
    queue_set_dispatchable(fsm, queue, wanted && !queue->paused);
    if (fsm->local.observer != NULL)
        fsm->local.observer->queue_changed(fsm->local.observer_context, queue);
}

uint64_t destination_sweep_ms(const struct fsm *fsm, const struct destination *destination)
{
    if (destination->dedupe == NULL)
        return NEVER;
    return dedupe_due_ms(destination->dedupe, destination_dedupe_rule(fsm, destination));
}

uint64_t queue_end_ms(const struct fsm *fsm, const struct queue *queue)
{
    return queue->session ? session_loss_ms(fsm, queue->session, queue) : NEVER;
}

static uint64_t retention_sweep_ms(const struct fsm *fsm, const struct queue *queue)
{
    if (queue->retained.totals.count == 0)
        return NEVER;
    return queue->retained.first_ms + queue_retain_ms(fsm, queue) + SWEEP_RETAINED_MS;
}

/* Sets a destination's timer. An overdue timer keeps its time, and so its place in line, until a
 * tick has run it; then it goes behind all others that are due. */
static void arm(struct fsm *fsm, enum timer_kind kind, struct destination *destination,
                uint64_t due_ms)
{
    uint64_t sweep_ms = destination_sweep_ms(fsm, destination);
    if (sweep_ms != NEVER)
        due_ms = lesser(due_ms, sweep_ms + SWEEP_IDS_MS);
    if (due_ms <= fsm->now_ms)
        due_ms = lesser(destination->due_ms, fsm->now_ms);
    timer_set(fsm, kind, destination->id, destination, &destination->due_ms, due_ms);
}

void queue_count_fan_out(struct fsm *fsm, struct queue *queue)
{
    const struct policy *policy = destination_policy(fsm, &queue->base);
    uint64_t fan_out = greater(target_fan_out(fsm, queue, policy->dead_letter),
                               target_fan_out(fsm, queue, policy->expiry));
    uint64_t copies = fan_out > 1 ? (fan_out - 1) * queue->messages.count : 0;
    fsm->local.fan_out_copies += copies - queue->local.fan_out_copies;
    queue->local.fan_out_copies = copies;
}

void review_changes(struct fsm *fsm)
{
    LIST_EACH(link, &fsm->local.changed_queues)
    {
        struct queue *queue = CONTAINER_OF(link, struct queue, base.local.changed);
        list_remove(link);
        uint64_t due_ms = lesser(timer_first_ms(&queue->derived.timers), queue_end_ms(fsm, queue));
        arm(fsm, TIMER_QUEUE, &queue->base, lesser(due_ms, retention_sweep_ms(fsm, queue)));
        review_dispatch(fsm, queue);
        queue_count_fan_out(fsm, queue);
    }
    LIST_EACH(link, &fsm->local.changed_topics)
    {
        struct destination *topic = CONTAINER_OF(link, struct destination, local.changed);
        list_remove(link);
        if (dedupe_is_empty(topic->dedupe))
            topic_delete(fsm, topic);
        else
            arm(fsm, TIMER_TOPIC, topic, NEVER);
    }
}
