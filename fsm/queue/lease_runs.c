#include "fsm/queue/lease_runs.h"

#include "fsm/queue/consumer.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/retention.h"
#include "fsm/queue/transition.h"

enum {
    DELIVERY_RUN_MAX = 128,
    ACK_RUN_MIN = 3,      /* Fewer acks are quicker one by one. */
    ACK_SINGLES_MAX = 16, /* Taken one by one before a run is tried again. */
};

size_t lease_begin_plain(struct fsm *fsm, struct consumer *consumer, size_t limit)
{
    struct copy copies[DELIVERY_RUN_MAX];
    size_t count = message_index_hold_plain(&consumer->queue->messages, fsm->last_tag + 1,
                                            LIMIT_HELD_BYTES - consumer->derived.held_bytes, copies,
                                            lesser(limit, DELIVERY_RUN_MAX));
    if (consumer->held.count == 0)
        consumer->oldest_since_ms = fsm->now_ms;
    for (const struct copy *copy = copies; copy < copies + count; copy++) {
        struct lease *lease = lease_edit(consumer, copy->tag);
        *lease = (struct lease){copy->tag, copy->sort_key, fsm->now_ms,
                                NEVER,     copy->size,     LEASE_NOT_FAILED};
        btree_link(&fsm->derived.holders, copy->tag, consumer);
        consumer->derived.held_bytes += copy->size;
        if (copy == copies)
            lease_watch(fsm, consumer, lease);
        lease_emit(fsm, consumer, copy);
    }
    fsm->last_tag += count;
    consumer->session->derived.held_count += count;
    consumer->credit -= consumer->credit != NEVER ? count : 0;
    queue_changed(fsm, consumer->queue);
    return count;
}

/* Does what lease_acknowledge would for as many of these tags as it can at once: the consumer's
 * oldest deliveries, of copies that leave nothing behind. Returns how many. */
static size_t acknowledge_oldest(struct fsm *fsm, struct consumer *consumer, uint64_t tag,
                                 size_t limit)
{
    struct queue *queue = consumer->queue;
    size_t count = 0, run;
    const struct lease *leases = btree_run(&consumer->held, key_of(0), &run);
    while (count < lesser(limit, run) && leases[count].tag == tag + count)
        count++;
    if (count < ACK_RUN_MIN || queue_retain_ms(fsm, queue) > 0)
        return 0;
    uint64_t bytes = queue->messages.bytes;
    count = transition_drop_held(fsm, queue, leases->sort_key, tag, count);
    if (count == 0)
        return 0;
    btree_drop(&consumer->held, tag, count);
    btree_drop(&fsm->derived.holders, tag, count);
    consumer->session->derived.held_count -= count;
    consumer->derived.held_bytes -= bytes - queue->messages.bytes;
    consumer->renewed_ms = greater(consumer->renewed_ms, fsm->now_ms);
    consumer->oldest_since_ms = fsm->now_ms;
    queue->counters[COUNTER_ACKED] += count;
    return count;
}

size_t lease_acknowledge_run(struct fsm *fsm, const struct session *session, uint64_t tag,
                             size_t limit)
{
    struct consumer *consumer = lease_find(fsm, session, tag, 0);
    if (consumer == NULL)
        return 0;
    size_t count = limit < ACK_RUN_MIN ? 0 : acknowledge_oldest(fsm, consumer, tag, limit);
    if (count == 0) {
        do
            lease_acknowledge(fsm, session->user, consumer, tag + count);
        while (++count < lesser(limit, ACK_SINGLES_MAX) &&
               btree_find(&consumer->held, key_of(tag + count)) != NULL);
    }
    consumer_set_stalled(consumer, false);
    consumer_changed(fsm, consumer);
    return count;
}
