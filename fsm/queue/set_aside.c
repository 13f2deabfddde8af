#include "fsm/queue/set_aside.h"

#include "fsm/effects.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/transition.h"

#include <inttypes.h>

enum { RETRY_MS = 5000 };

static void set_aside(struct fsm *fsm, struct consumer *consumer, struct copy *copy, bool lost)
{
    struct queue *queue = consumer->queue;
    if (consumer->session != NULL)
        fsm_event(fsm, consumer->session, true, "message %" PRIx64 " in '%.*s' is damaged, and %s",
                  copy->id, SLICE_ARGS(queue->base.name),
                  lost ? "no node has a good copy; it is parked"
                       : "waits for a node that has a good copy");
    if (lost) {
        transition_leave_queue(fsm, queue, copy);
        copy->state = COPY_PARKED;
        copy->until_ms = copy->expires_ms = 0;
        transition_insert(fsm, queue, copy);
    } else {
        transition_make_ready_at(fsm, queue, copy, fsm->now_ms + RETRY_MS);
    }
    consumer_changed(fsm, consumer);
}

/* The leader names a copy by its delivery, or else by the consumer whose selector met it. */
static struct consumer *take_named(struct fsm *fsm, struct reader *in, struct copy *copy)
{
    uint64_t tag = get_varint(in);
    if (tag != 0)
        return lease_withdraw(fsm, tag, copy);
    struct consumer *consumer = btree_target(btree_find(&fsm->consumers, key_of(get_varint(in))));
    uint64_t sort_key = get_u64(in);
    bool waits = consumer != NULL && consumer->queue != NULL &&
                 message_index_find(&consumer->queue->messages, sort_key, copy) &&
                 copy->state < COPY_BLOCKED &&
                 transition_remove_waiting(fsm, consumer->queue, sort_key, copy);
    return waits ? consumer : NULL;
}

void set_aside_apply(struct fsm *fsm, struct slice operation)
{
    for (struct reader in = reader_of(operation); in.left > 0;) {
        struct copy copy;
        bool lost = get_u8(&in);
        struct consumer *consumer = take_named(fsm, &in, &copy);
        if (consumer != NULL)
            set_aside(fsm, consumer, &copy, lost);
    }
}
