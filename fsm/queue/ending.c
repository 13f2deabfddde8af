#include "fsm/queue/ending.h"

#include "fsm/auth/user.h"
#include "fsm/effects.h"
#include "fsm/queue/branch.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/destination.h"
#include "fsm/queue/isolation.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/retention.h"
#include "fsm/queue/topic.h"
#include "fsm/queue/transition.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <inttypes.h>
#include <stdlib.h>

enum { RELEASE_SLICE = 1024 };

/* Hands back a slice of the consumer's groups. Its timer calls this again until none is left. */
static size_t release_groups(struct fsm *fsm, struct consumer *consumer)
{
    consumer->releasing = true;
    size_t work = transition_release_groups(fsm, consumer, RELEASE_SLICE);
    consumer->releasing = consumer->groups.count + consumer->derived.reserved.count > 0;
    return work;
}

/* Takes a consumer that holds nothing any more out of its session. */
static void leave_session(struct fsm *fsm, struct consumer *consumer)
{
    INVARIANT(consumer->held.count == 0);
    consumer_set_stalled(consumer, false);
    isolation_consumer_emptied(fsm, consumer);
    isolation_end_pause(fsm, consumer);
    btree_take(&consumer->session->derived.consumers, key_of(consumer->number), NULL);
    consumer->session = NULL;
    timer_discard(fsm, &consumer->seen);
    release_groups(fsm, consumer);
    consumer_changed(fsm, consumer);
}

enum refusal consumer_apply_cancel(struct fsm *fsm, struct session *session, struct slice operation,
                                   struct problem *problem)
{
    struct reader in = reader_of(operation);
    uint64_t number = get_varint(&in);
    uint64_t last_seen = get_varint(&in);
    struct consumer *consumer = consumer_by_number(session, number);
    if (consumer == NULL)
        return consumer_refuse_unknown(number, problem);
    const struct lease *first = btree_first(&consumer->held);
    const struct lease *second = first ? lease_after(consumer, first->tag) : NULL;
    struct delivery_failure closed = {.outcome = OUTCOME_ROLLED_BACK,
                                      .reason = slice_of("the consumer closed without settling"),
                                      .shared = second != NULL && second->tag <= last_seen,
                                      .delay_ms = NEVER};
    consumer->once = false;
    while ((first = btree_first(&consumer->held)) != NULL) {
        if (first->tag <= last_seen && first->failure == LEASE_NOT_FAILED)
            lease_fail(fsm, consumer, first->tag, &closed);
        else
            lease_release(fsm, consumer, first->tag, false);
    }
    leave_session(fsm, consumer);
    return REFUSAL_NONE;
}

static size_t lose_deliveries(struct fsm *fsm, struct consumer *consumer, bool shared, bool excused,
                              size_t work_max)
{
    struct delivery_failure loss = {
        .outcome = OUTCOME_CONSUMER_LOST, .shared = shared, .excused = excused, .delay_ms = NEVER};
    size_t work = 0;
    for (const struct lease *first;
         work < work_max && (first = btree_first(&consumer->held)) != NULL;)
        work += 1 + lease_fail(fsm, consumer, first->tag, &loss);
    return work;
}

void consumer_lose_session(struct fsm *fsm, struct consumer *consumer, bool shared, bool excused)
{
    consumer->once = false;
    lose_deliveries(fsm, consumer, shared, excused, SIZE_MAX);
    leave_session(fsm, consumer);
}

void consumer_dismiss(struct fsm *fsm, struct consumer *consumer)
{
    consumer->once = false;
    for (const struct lease *first; (first = btree_first(&consumer->held)) != NULL;)
        lease_release(fsm, consumer, first->tag, true);
    if (consumer->session != NULL)
        leave_session(fsm, consumer);
    else
        consumer_changed(fsm, consumer);
}

/* Returns what the consumer holds uncounted, and puts one that has ended in its place, so that the
 * client hears why even if it is away now. */
static struct consumer *end_consumer(struct fsm *fsm, struct consumer *consumer,
                                     enum consumer_ending ending)
{
    struct session *session = consumer->session;
    uint64_t number = consumer->number;
    consumer_dismiss(fsm, consumer);
    struct consumer *ended =
        consumer_open(fsm, ++fsm->last_id, session, number, NULL, session->name);
    ended->ending = ending;
    consumer_notify(fsm, ended);
    return ended;
}

struct consumer *consumer_deny(struct fsm *fsm, struct consumer *consumer)
{
    return end_consumer(fsm, consumer, ENDING_DENIED);
}

/* A client that hangs on one consumer's message stops its other consumers too. So the failure is
 * shared while another holds a message, and the ended consumer counts as stalled. */
static size_t end_for_max_hold(struct fsm *fsm, struct consumer *consumer)
{
    const struct session *session = consumer->session;
    size_t work = consumer->held.count;
    struct delivery_failure hang = {.outcome = OUTCOME_LEASE_LAPSED,
                                    .reason = slice_of("held for longer than max-hold"),
                                    .shared = session != NULL &&
                                              (session->derived.held_count > consumer->held.count ||
                                               session->derived.stalled_count > consumer->stalled),
                                    .excused = session != NULL && session_is_cut_off(session),
                                    .delay_ms = NEVER};
    work += lease_fail(fsm, consumer, lease_after(consumer, 0)->tag, &hang);
    if (session != NULL)
        consumer_set_stalled(end_consumer(fsm, consumer, ENDING_MAX_HOLD), true);
    else
        consumer_changed(fsm, consumer);
    return work;
}

size_t consumer_run_timer(struct fsm *fsm, struct consumer *consumer, uint64_t as_of_ms)
{
    size_t work = 0;
    bool release = consumer->releasing;
    if (consumer_loss_ms(fsm, consumer) <= as_of_ms) {
        /* Without its node a client may still be at work: only its leases end its deliveries.
         * A proxy does no work of its own, so it would be back if it lived. */
        bool loses = consumer->session->closed || consumer->proxy;
        if (loses)
            work += lose_deliveries(fsm, consumer, consumer->session->shared_loss,
                                    session_is_cut_off(consumer->session), lease_slice_work(fsm));
        if (loses && consumer->held.count > 0)
            return work;
        consumer->lost = release = true;
    }
    if (lease_max_hold_ms(fsm, consumer) <= as_of_ms)
        return work + end_for_max_hold(fsm, consumer);
    if (consumer->pause_until_ms != 0 && consumer->pause_until_ms <= as_of_ms) {
        consumer->pause_timed_out =
            consumer->held.count == 0 && consumer->session->derived.held_count > 0;
        isolation_end_pause(fsm, consumer);
    }
    size_t held = consumer->held.count;
    if (consumer->check_ms <= as_of_ms)
        work += lease_check(fsm, consumer, as_of_ms);
    if (consumer->held.count < held) {
        consumer_set_stalled(consumer, true);
        consumer_notify(fsm, consumer);
        release = true;
    }
    if (release)
        work += release_groups(fsm, consumer);
    consumer_changed(fsm, consumer);
    return work;
}

/* The consumer's queue has been purged and is being deleted. */
static void lose_queue(struct fsm *fsm, struct consumer *consumer)
{
    for (const struct lease *lease = btree_first(&consumer->held); lease != NULL;
         lease = lease_after(consumer, lease->tag))
        btree_take(&fsm->derived.holders, key_of(lease->tag), NULL);
    if (consumer->session != NULL) {
        consumer->session->derived.held_count -= consumer->held.count;
        isolation_end_pause(fsm, consumer);
    }
    btree_clear(&consumer->held);
    timer_discard(fsm, &consumer->groups);
    consumer_register(fsm, consumer, consumer->queue, false);
    list_remove(&consumer->derived.queue_link);
    consumer->queue = NULL;
    consumer->releasing = false;
    consumer_notify(fsm, consumer);
    consumer_changed(fsm, consumer);
}

void queue_apply_end_backlog(struct fsm *fsm, uint64_t id)
{
    struct queue *queue = queue_by_id(fsm, id);
    if (queue == NULL)
        return;
    INVARIANT(queue->session != NULL);
    fsm_event(fsm, queue->session, true,
              "the temporary subscription %.*s of %.*s is ended with %" PRIu64 " messages unread",
              SLICE_ARGS(queue->base.name), SLICE_ARGS(queue->session->name),
              queue->messages.count);
    LIST_EACH(link, &queue->derived.consumers)
    {
        CONTAINER_OF(link, struct consumer, derived.queue_link)->ending = ENDING_BACKLOG;
    }
    queue_delete(fsm, queue);
}

void queue_delete(struct fsm *fsm, struct queue *queue)
{
    queue_announce(fsm, queue, false);
    queue_remember_end(fsm, queue);
    queue_purge(fsm, queue);
    retention_discard(fsm, queue);
    LIST_EACH(link, &queue->derived.consumers)
    {
        lose_queue(fsm, CONTAINER_OF(link, struct consumer, derived.queue_link));
    }
    LIST_EACH(link, &queue->derived.subscriptions)
    {
        subscription_remove(fsm, CONTAINER_OF(link, struct subscription, queue_link));
    }
    transition_count_queue(fsm, queue, -1);
    fsm->local.fan_out_copies -= queue->local.fan_out_copies;
    timer_discard(fsm, &queue->messages.by_state[INDEX_HELD]);
    timer_discard(fsm, &queue->derived.owners);
    message_index_clear(&queue->messages);
    btree_clear(&queue->derived.members);
    btree_clear(&queue->derived.group_holds);

    queue_set_dispatchable(fsm, queue, false);
    timer_set(fsm, TIMER_QUEUE, queue->base.id, queue, &queue->base.due_ms, NEVER);
    INVARIANT(btree_take(&fsm->derived.queue_ids, key_of(queue->base.id), NULL));
    list_remove(&queue->derived.session_link);

    if (fsm->local.observer != NULL)
        fsm->local.observer->queue_deleted(fsm->local.observer_context, queue);
    destination_close(&queue->base, &fsm->queues);
    fsm->local.last_queue = NULL;
    free(queue);
}

void restore_abandon(struct fsm *fsm)
{
    while (fsm->queues.count > 0)
        queue_delete(fsm, fsm->queues.items[fsm->queues.count - 1]);
    while (fsm->topics.count > 0)
        topic_delete(fsm, fsm->topics.items[fsm->topics.count - 1]);
    branches_drop(fsm);
    struct policies *none = policies_new(fsm->version);
    policies_assign(fsm->policies, none);
    policies_free(none);
    policy_changes_forget(&fsm->policy_changes, fsm_wall_ms(fsm));
    users_end_restore(fsm, false);
    fsm->restoring = 0;
    fsm_policies_changed(fsm);
}
