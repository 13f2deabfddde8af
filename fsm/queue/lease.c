#include "fsm/queue/lease.h"

#include "fsm/auth/rights.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/transition.h"
#include "fsm/session.h"

static const struct btree_shape lease_shape = {.item_size = sizeof(struct lease)};

static struct consumer *holder_of(const struct fsm *fsm, uint64_t tag)
{
    return btree_target(btree_find(&fsm->holders, key_of(tag)));
}

static const struct lease *lease_of(const struct consumer *consumer, uint64_t tag)
{
    return btree_find(&consumer->held, key_of(tag));
}

static struct lease *lease_edit(struct consumer *consumer, uint64_t tag)
{
    return btree_put(&consumer->held, &lease_shape, key_of(tag));
}

const struct copy *lease_copy(const struct consumer *consumer, uint64_t tag)
{
    const struct btree *held = &consumer->queue->messages.by_state[INDEX_HELD];
    return btree_find(held, key_of(lease_of(consumer, tag)->sort_key));
}

static uint64_t length_ms(const struct fsm *fsm, const struct consumer *consumer,
                          const struct lease *lease)
{
    if (lease->lease_ms != NEVER)
        return lease->lease_ms;
    return destination_policy(fsm, &consumer->queue->base)->values[POLICY_LEASE];
}

/* When that lease was last renewed, by itself or by any before it. */
static uint64_t renewal_ms(const struct fsm *fsm, const struct consumer *consumer, uint64_t tag)
{
    uint64_t renewed_ms = greater(fsm->leader_ms, consumer->renewed_ms);
    size_t count;
    for (const struct lease *run = btree_run(&consumer->held, key_of(0), &count);
         run != NULL && run->tag <= tag;
         run = btree_run(&consumer->held, key_of(run[count - 1].tag + 1), &count))
        for (size_t i = 0; i < count && run[i].tag <= tag; i++)
            renewed_ms = greater(renewed_ms, run[i].renewed_ms);
    return renewed_ms;
}

struct slice lease_holder(const struct fsm *fsm, const struct copy *copy, uint64_t *until_ms)
{
    const struct consumer *consumer = holder_of(fsm, copy->tag);
    *until_ms = renewal_ms(fsm, consumer, copy->tag) +
                length_ms(fsm, consumer, lease_of(consumer, copy->tag));
    return consumer->name;
}

static void emit_delivery(struct fsm *fsm, const struct consumer *consumer, const struct copy *copy)
{
    if (consumer->session->owner == NULL)
        return;
    struct envelope envelope = copy_envelope(copy);
    struct buffer *out = session_frame(fsm, FRAME_DELIVERY);
    put_varint(out, consumer->number);
    put_varint(out, copy->tag);
    envelope_put(out, &envelope);
    session_emit(fsm, consumer->session, copy->ref);
}

void lease_resend(struct fsm *fsm, uint64_t tag)
{
    const struct consumer *consumer = holder_of(fsm, tag);
    emit_delivery(fsm, consumer, lease_copy(consumer, tag));
}

void lease_add(struct fsm *fsm, struct consumer *consumer, const struct lease *lease)
{
    *lease_edit(consumer, lease->tag) = *lease;
    btree_link(&fsm->holders, lease->tag, consumer);
    consumer->held_bytes += lease->size;
}

static void watch(const struct fsm *fsm, struct consumer *consumer, const struct lease *lease)
{
    consumer->check_ms =
        lesser(consumer->check_ms, lease->renewed_ms + length_ms(fsm, consumer, lease));
}

void lease_begin(struct fsm *fsm, struct consumer *consumer, struct copy *copy)
{
    struct queue *queue = consumer->queue;
    struct lease lease = {++fsm->last_tag, copy->sort_key, fsm->now_ms, NEVER, copy->size};
    queue->counters[COUNTER_REDELIVERED] += copy->deliveries > 0;
    copy->deliveries += copy->deliveries < UINT32_MAX;
    copy->state = COPY_HELD;
    copy->tag = lease.tag;
    transition_insert(fsm, queue, copy);
    if (copy->group != 0)
        transition_assign_group(consumer, copy->group);
    lease_add(fsm, consumer, &lease);
    watch(fsm, consumer, &lease);
    consumer->isolating = copy->isolated;
    if (copy->isolated)
        consumer->session->isolated_holder = consumer;
    consumer->credit -= consumer->credit != NEVER;
    emit_delivery(fsm, consumer, copy);
}

/* Takes a lease from its consumer. Those after it keep the renewal that they had through it. */
static struct lease take(struct fsm *fsm, struct consumer *consumer, uint64_t tag, bool renew)
{
    struct lease lease;
    btree_take(&consumer->held, key_of(tag), &lease);
    btree_take(&fsm->holders, key_of(tag), NULL);
    consumer->held_bytes -= lease.size;
    uint64_t renewed_ms = renew ? fsm->now_ms : lease.renewed_ms;
    const struct lease *next = btree_first(&consumer->held);
    if (next == NULL || next->tag > tag) {
        consumer->renewed_ms = greater(consumer->renewed_ms, renewed_ms);
    } else if ((next = lease_after(consumer, tag)) != NULL && next->renewed_ms < renewed_ms) {
        lease_edit(consumer, next->tag)->renewed_ms = renewed_ms;
    }
    return lease;
}

static void take_copy(struct fsm *fsm, struct consumer *consumer, uint64_t tag, bool renew,
                      struct copy *copy)
{
    transition_remove(fsm, consumer->queue, INDEX_HELD, take(fsm, consumer, tag, renew).sort_key,
                      copy);
}

/* The copy may stay in the queue. */
static void remember(struct fsm *fsm, struct consumer *consumer, uint64_t sort_key)
{
    if (!consumer->once)
        return;
    btree_put(&consumer->seen, &btree_of_numbers, key_of(sort_key));
    consumer_refresh(fsm, consumer);
}

size_t lease_fail(struct fsm *fsm, struct consumer *consumer, uint64_t tag,
                  const struct delivery_failure *failure)
{
    struct copy copy;
    take_copy(fsm, consumer, tag, failure->outcome != OUTCOME_LEASE_LAPSED, &copy);
    if (failure->outcome != OUTCOME_REJECTED)
        remember(fsm, consumer, copy.sort_key);
    return attempt_failed(fsm, consumer->queue, copy, consumer->name, failure);
}

void lease_release(struct fsm *fsm, struct consumer *consumer, uint64_t tag)
{
    struct copy copy;
    take_copy(fsm, consumer, tag, true, &copy);
    remember(fsm, consumer, copy.sort_key);
    copy.deliveries--;
    consumer->queue->counters[COUNTER_REDELIVERED] -= copy.deliveries > 0;
    transition_make_ready(fsm, consumer->queue, &copy);
}

static void acknowledge(struct fsm *fsm, struct consumer *consumer, uint64_t tag)
{
    struct copy copy;
    take_copy(fsm, consumer, tag, true, &copy);
    transition_leave_queue(fsm, consumer->queue, &copy);
    consumer->queue->counters[COUNTER_ACKED]++;
    history_release(copy.history);
}

static void extend(struct fsm *fsm, struct consumer *consumer, const struct settle *settle)
{
    struct lease *lease = lease_edit(consumer, settle->tag);
    lease->renewed_ms = fsm->now_ms;
    lease->lease_ms = settle->has_time ? settle->time_ms : NEVER;
    watch(fsm, consumer, lease);
}

/* Gives the delivery to a consumer that has no session, and ends when the delivery does. */
static void hold(struct fsm *fsm, struct consumer *consumer, const struct settle *settle)
{
    struct consumer *stand_in =
        consumer_open(fsm, ++fsm->last_id, NULL, 0, consumer->queue, consumer->name);
    struct lease lease = take(fsm, consumer, settle->tag, true);
    remember(fsm, consumer, lease.sort_key);
    lease_add(fsm, stand_in, &lease);
    extend(fsm, stand_in, settle);
    consumer_changed(fsm, stand_in);
}

void lease_settle(struct fsm *fsm, struct consumer *consumer, const struct settle *settle)
{
    if (settle->how == SETTLE_ACK) {
        acknowledge(fsm, consumer, settle->tag);
    } else if (settle->how == SETTLE_EXTEND) {
        extend(fsm, consumer, settle);
    } else if (settle->how == SETTLE_RELEASE) {
        lease_release(fsm, consumer, settle->tag);
    } else if (settle->how == SETTLE_HOLD) {
        hold(fsm, consumer, settle);
    } else {
        struct delivery_failure failure = {
            .outcome = settle->how == SETTLE_REJECT ? OUTCOME_REJECTED : OUTCOME_ROLLED_BACK,
            .reason = settle->reason,
            .delay_ms = settle->has_time ? settle->time_ms : NEVER};
        lease_fail(fsm, consumer, settle->tag, &failure);
    }
    consumer_set_stalled(consumer, false);
    consumer_changed(fsm, consumer);
}

/* Deliveries made a moment apart lapse a moment apart, but of one silence: so a lapse is shared
 * whenever the session holds others, or has said nothing since the last. */
static bool is_lapse_shared(const struct consumer *consumer)
{
    const struct session *session = consumer->session;
    return session != NULL && (session->stalled_count > 0 || session_holds_several(session));
}

size_t lease_check(struct fsm *fsm, struct consumer *consumer)
{
    struct delivery_failure lapse = {.outcome = OUTCOME_LEASE_LAPSED, .delay_ms = NEVER};
    size_t work = consumer->held.count / 16;
    uint64_t renewed_ms = greater(fsm->leader_ms, consumer->renewed_ms);
    consumer->check_ms = NEVER;
    const struct lease *lease;
    for (uint64_t tag = 0; (lease = lease_after(consumer, tag)) != NULL;) {
        tag = lease->tag;
        renewed_ms = greater(renewed_ms, lease->renewed_ms);
        uint64_t until_ms = renewed_ms + length_ms(fsm, consumer, lease);
        if (until_ms > fsm->now_ms) {
            consumer->check_ms = lesser(consumer->check_ms, until_ms);
            continue;
        }
        lapse.shared = lapse.shared || is_lapse_shared(consumer);
        work += 1 + lease_fail(fsm, consumer, tag, &lapse);
    }
    return work;
}

static struct consumer *named_holder(const struct fsm *fsm, const struct session *session,
                                     uint64_t tag, uint64_t id)
{
    struct consumer *consumer = holder_of(fsm, tag);
    if (consumer == NULL)
        return NULL;
    bool named = id == 0 ? consumer->session == session : lease_copy(consumer, tag)->id == id;
    return named ? consumer : NULL;
}

/* A session's own consumers end when it loses the right to them. */
static bool may_settle(const struct fsm *fsm, const struct session *session,
                       const struct consumer *holder, struct problem *problem)
{
    if (holder->session == session)
        return true;
    struct caller caller = session_caller(session);
    return rights_check_queue(fsm, &caller, RIGHT_RECEIVE, holder->queue->base.name, problem) ==
           REFUSAL_NONE;
}

struct consumer *lease_find(const struct fsm *fsm, const struct session *session, uint64_t tag,
                            uint64_t id)
{
    struct consumer *holder = named_holder(fsm, session, tag, id);
    return holder != NULL && may_settle(fsm, session, holder, NULL) ? holder : NULL;
}

/* A client that settles too late is alive, and its stalled consumers may go on. */
enum refusal lease_refuse(struct fsm *fsm, struct session *session, const struct settle *settle,
                          struct problem *problem)
{
    const struct consumer *holder = named_holder(fsm, session, settle->tag, settle->id);
    if (holder != NULL && !may_settle(fsm, session, holder, problem))
        return REFUSAL_DENIED;
    for (struct consumer *consumer = session_consumer_after(session, NULL);
         consumer != NULL && session->stalled_count > 0;
         consumer = session_consumer_after(session, consumer)) {
        consumer_set_stalled(consumer, false);
        consumer_changed(fsm, consumer);
    }
    problem_set(problem, "the message is no longer held: it was settled, its lease lapsed or its "
                         "consumer was lost; receive it again if it is still there");
    return REFUSAL_NOT_HELD;
}

enum refusal lease_apply_settle(struct fsm *fsm, struct session *session, struct slice operation,
                                struct problem *problem)
{
    struct settle settle;
    settle_decode(operation, &settle);
    struct consumer *consumer = lease_find(fsm, session, settle.tag, settle.id);
    if (consumer == NULL)
        return lease_refuse(fsm, session, &settle, problem);
    if (settle.how == SETTLE_HOLD && consumer_check_new(fsm, problem) != REFUSAL_NONE)
        return REFUSAL_LIMIT;
    lease_settle(fsm, consumer, &settle);
    return REFUSAL_NONE;
}

/* The next of an abort's deliveries that is still held. */
static struct consumer *next_held(const struct fsm *fsm, const struct session *session,
                                  struct reader *in, uint64_t *tag)
{
    while (in->left > 0) {
        *tag = get_varint(in);
        struct consumer *consumer = lease_find(fsm, session, *tag, get_varint(in));
        if (consumer != NULL)
            return consumer;
    }
    return NULL;
}

void lease_apply_abort(struct fsm *fsm, const struct session *session, struct slice operation)
{
    struct reader in = reader_of(operation);
    struct delivery_failure failure = {OUTCOME_ROLLED_BACK, get_bytes(&in), false, NEVER};
    struct reader ahead = in;
    uint64_t first = 0;
    uint64_t tag;
    next_held(fsm, session, &ahead, &first);
    while (!failure.shared && next_held(fsm, session, &ahead, &tag) != NULL)
        failure.shared = tag != first;
    for (struct consumer *consumer; (consumer = next_held(fsm, session, &in, &tag)) != NULL;) {
        lease_fail(fsm, consumer, tag, &failure);
        consumer_set_stalled(consumer, false);
        consumer_changed(fsm, consumer);
    }
}
