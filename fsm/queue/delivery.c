#include "fsm/queue/delivery.h"

#include "fsm/queue/isolation.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/lease_runs.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/transition.h"
#include "wire/base/invariant.h"

enum {
    DELIVER_WORK = 12288,
    SLICE_WORK = 512,
    QUICK_WORK = 64, /* A queue that delivers this much at once is being drained. */
    READ_AHEAD_COPIES = 1024,
    READ_AHEAD_BYTES = 2 << 20,
};

/* Delivers a copy, or dead-letters it if it has expired. Returns about how much work that was. */
static size_t deliver_copy(struct fsm *fsm, struct consumer *consumer, enum state_index index,
                           uint64_t sort_key)
{
    struct copy copy;
    if (index >= INDEX_ISOLATED || consumer->pause_until_ms != 0) {
        INVARIANT(message_index_next_in(&consumer->queue->messages, index, sort_key, &copy));
        if (!isolation_admit(fsm, consumer, &copy)) {
            queue_announce_copy(fsm, consumer->queue, sort_key);
            return 1;
        }
    }
    INVARIANT(transition_remove(fsm, consumer->queue, index, sort_key, &copy));
    if (copy_has_expired(&copy, fsm->now_ms))
        return 4 * (1 + dead_letter(fsm, consumer->queue, copy, DEAD_EXPIRED));
    copy.first_of_group = consumer->whole_groups && copy.group != 0 &&
                          btree_find(&consumer->groups, key_of(copy.group)) == NULL;
    lease_begin(fsm, consumer, &copy);
    consumer_refresh(fsm, consumer);
    return 1;
}

static bool must_wait_for_isolation(const struct consumer *consumer, enum state_index index,
                                    uint64_t sort_key)
{
    if (index < INDEX_ISOLATED || isolation_is_possible(consumer))
        return false;
    struct copy copy;
    INVARIANT(message_index_next_in(&consumer->queue->messages, index, sort_key, &copy));
    return copy.isolated;
}

/* Whether all that the consumer could be given is plain copies. */
static bool has_only_plain(const struct consumer *consumer)
{
    const struct message_index *messages = &consumer->queue->messages;
    return messages->counts[COPY_READY] == messages->by_state[INDEX_PLAIN].count &&
           !queue_has_isolated(consumer->queue) && consumer->derived.reserved.count == 0 &&
           consumer->pause_until_ms == 0;
}

/* A short cut that ends as that many calls of deliver_next would. Returns 0 if it does not apply.
 */
static size_t deliver_run(struct fsm *fsm, struct consumer *consumer, size_t limit)
{
    limit = lesser(lesser(limit, consumer_room(consumer)),
                   consumer->queue->messages.counts[COPY_READY]);
    if (limit < 2 || !has_only_plain(consumer))
        return 0;
    size_t count = lease_begin_plain(fsm, consumer, limit);
    consumer_refresh(fsm, consumer);
    return count;
}

/* Gives a consumer that has credit its next copy. If that copy is isolated and the consumer holds
 * others, the consumer gets no more until it has drained. Returns 0 if there is nothing for it. */
static size_t deliver_next(struct fsm *fsm, struct consumer *consumer)
{
    struct queue *queue = consumer->queue;
    enum state_index index;
    bool isolated_too = queue_has_isolated(queue) &&
                        consumer->session->derived.isolated_holder == NULL &&
                        (consumer->held.count == 0 || queue->isolation_consumer == 0);
    uint64_t sort_key = consumer_next_sort_key(consumer, 0, isolated_too, &index);
    if (sort_key == NEVER)
        return 0;
    if (!must_wait_for_isolation(consumer, index, sort_key))
        return deliver_copy(fsm, consumer, index, sort_key);
    if (index == INDEX_ISOLATED) {
        queue_set_isolation_consumer(fsm, queue, consumer->id);
    } else {
        consumer->isolating = true;
        consumer_refresh(fsm, consumer);
    }
    return 1;
}

/* Round robin by id: the target after `turn`, which is then moved there. */
static void *next_in_turn(const struct btree *links, uint64_t *turn)
{
    const struct btree_link *link = links->count > 1 ? btree_seek(links, key_of(*turn + 1)) : NULL;
    if (link == NULL)
        link = btree_first(links);
    *turn = link->id;
    return link->target;
}

/* Delivers from one queue. Returns the work done, which is below `limit` only if the queue can
 * deliver no more. */
static size_t deliver_from_queue(struct fsm *fsm, struct queue *queue, size_t limit)
{
    size_t work = 0;
    size_t passed_over = 0;
    while (work < limit) {
        if (queue->isolation_consumer != 0 && !queue_has_isolated(queue))
            queue_set_isolation_consumer(fsm, queue, 0);
        const struct btree *takers = queue_has_ready(queue) || queue_has_isolated(queue)
                                         ? &queue->derived.with_credit
                                         : &queue->derived.with_reserved;
        if (passed_over >= takers->count)
            break;
        struct consumer *consumer = next_in_turn(takers, &queue->turn);
        size_t done = takers->count == 1 ? deliver_run(fsm, consumer, limit - work) : 0;
        if (done == 0)
            done = deliver_next(fsm, consumer);
        passed_over = done > 0 ? 0 : passed_over + 1;
        work += done;
    }
    return work;
}

static void read_index_ahead(struct fsm *fsm, const struct message_index *messages,
                             enum state_index index)
{
    struct message_index_iterator walk = {0};
    struct copy copy;
    uint64_t last_index = 0, bytes = 0;
    for (size_t count = 0; count < READ_AHEAD_COPIES && bytes < READ_AHEAD_BYTES &&
                           message_index_iterate(messages, index, &walk, &copy);
         count++) {
        if (record_index(copy.ref) != last_index)
            fsm->local.host.read_ahead(fsm->local.context, copy.ref);
        last_index = record_index(copy.ref);
        bytes += copy.size;
        if (index == INDEX_PLAIN)
            count += message_index_pass_entry(&walk, &bytes);
    }
}

/* Has the next bodies read while the acks that make room for them are being synced. */
static void read_ahead(struct fsm *fsm, const struct queue *queue)
{
    const struct consumer *last_served = consumer_by_id(fsm, queue->turn);
    if (last_served == NULL || last_served->session == NULL ||
        last_served->session->local.owner == NULL)
        return;
    for (enum state_index index = INDEX_PLAIN; index <= INDEX_READY; index++)
        read_index_ahead(fsm, &queue->messages, index);
}

void delivery_dispatch(struct fsm *fsm)
{
    review_changes(fsm);
    for (size_t work = 0; work < DELIVER_WORK && fsm->derived.dispatchable.count > 0;) {
        struct queue *queue = next_in_turn(&fsm->derived.dispatchable, &fsm->last_served_queue);
        size_t done = deliver_from_queue(fsm, queue, SLICE_WORK);
        review_changes(fsm);
        if (done >= QUICK_WORK && queue_has_ready(queue))
            read_ahead(fsm, queue);
        if (done < SLICE_WORK)
            queue_set_dispatchable(fsm, queue, false);
        work += 1 + done;
    }
}

static bool proposal_holds(const struct consumer *consumer, uint64_t sort_key,
                           enum state_index *index)
{
    return !consumer->queue->paused && consumer_room(consumer) > 0 &&
           consumer_next_sort_key(consumer, sort_key, true, index) == sort_key &&
           !must_wait_for_isolation(consumer, *index, sort_key) &&
           btree_find(&consumer->seen, key_of(sort_key)) == NULL;
}

void delivery_apply_proposed(struct fsm *fsm, struct slice operation)
{
    struct reader in = reader_of(operation);
    struct queue *queue = queue_by_id(fsm, get_varint(&in));
    if (queue == NULL)
        return;
    queue_changed(fsm, queue);
    while (in.left > 0) {
        uint64_t consumer_id = get_varint(&in);
        struct consumer *consumer = consumer_by_id(fsm, consumer_id);
        uint64_t sort_key = get_u64(&in);
        enum state_index index;
        if (fsm->local.observer != NULL)
            fsm->local.observer->proposal_applied(fsm->local.observer_context, queue, consumer_id,
                                                  sort_key);
        if (consumer != NULL && consumer->queue == queue &&
            proposal_holds(consumer, sort_key, &index))
            deliver_copy(fsm, consumer, index, sort_key);
        else
            queue_announce_copy(fsm, queue, sort_key);
    }
}
