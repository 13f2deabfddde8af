#include "fsm/queue/lease.h"

#include "fsm/auth/rights.h"
#include "fsm/command.h"
#include "fsm/effects.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/retention.h"
#include "fsm/queue/transition.h"
#include "wire/base/invariant.h"

/* The wait after a refused commit doubles from the first to the last of these. */
enum { REFUSED_FIRST_MS = 250, REFUSED_DOUBLINGS = 4 };

static const struct btree_shape lease_shape = {.item_size = sizeof(struct lease)};

static const struct lease *lease_of(const struct consumer *consumer, uint64_t tag)
{
    return btree_find(&consumer->held, key_of(tag));
}

struct lease *lease_edit(struct consumer *consumer, uint64_t tag)
{
    return btree_put(&consumer->held, &lease_shape, key_of(tag));
}

static uint64_t length_ms(const struct fsm *fsm, const struct consumer *consumer,
                          const struct lease *lease)
{
    if (lease->lease_ms != NEVER)
        return lease->lease_ms;
    return destination_policy(fsm, &consumer->queue->base)->values[POLICY_LEASE];
}

/* When all the consumer's leases were last renewed; NEVER while they do not run. */
static uint64_t common_renewal_ms(const struct fsm *fsm, const struct consumer *consumer)
{
    if (consumer->branch != NULL)
        return NEVER;
    uint64_t renewed_ms = greater(fsm->leader_ms, consumer->renewed_ms);
    if (!lease_is_kept(consumer))
        return renewed_ms;
    const struct session *session = consumer->session;
    return session->connection != 0 ? NEVER : greater(renewed_ms, session->detached_ms);
}

uint64_t lease_max_hold_ms(const struct fsm *fsm, const struct consumer *consumer)
{
    if (consumer->held.count == 0 || consumer->branch != NULL)
        return NEVER;
    uint64_t max_hold_ms = destination_policy(fsm, &consumer->queue->base)->values[POLICY_MAX_HOLD];
    return max_hold_ms == POLICY_NONE
               ? NEVER
               : greater(consumer->oldest_since_ms, fsm->leader_ms) + max_hold_ms;
}

/* When that lease was last renewed, by itself or by any before it. */
static uint64_t renewal_ms(const struct fsm *fsm, const struct consumer *consumer, uint64_t tag)
{
    uint64_t renewed_ms = common_renewal_ms(fsm, consumer);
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
    const struct consumer *consumer = lease_consumer(fsm, copy->tag);
    uint64_t renewed_ms = renewal_ms(fsm, consumer, copy->tag);
    *until_ms = renewed_ms == NEVER
                    ? NEVER
                    : renewed_ms + length_ms(fsm, consumer, lease_of(consumer, copy->tag));
    return consumer->name;
}

void lease_emit(struct fsm *fsm, const struct consumer *consumer, const struct copy *copy)
{
    if (consumer->session->local.owner == NULL)
        return;
    struct envelope envelope = copy_envelope(copy, fsm->wall_offset_ms);
    struct buffer *out = session_frame(fsm, FRAME_DELIVERY);
    put_varint(out, consumer->number);
    put_varint(out, copy->tag);
    envelope_put(out, &envelope);
    session_emit(fsm, consumer->session, copy);
}

void lease_resend(struct fsm *fsm, uint64_t tag)
{
    const struct consumer *consumer = lease_consumer(fsm, tag);
    lease_emit(fsm, consumer, lease_copy(consumer, tag));
}

/* The copy of a delivery, if its consumer may hold the next of its group too; otherwise NULL. */
static const struct copy *in_whole_group(const struct consumer *consumer, uint64_t tag)
{
    const struct copy *copy = consumer->whole_groups ? lease_copy(consumer, tag) : NULL;
    return copy != NULL && copy->group != 0 ? copy : NULL;
}

void lease_add(struct fsm *fsm, struct consumer *consumer, const struct lease *lease)
{
    *lease_edit(consumer, lease->tag) = *lease;
    const struct copy *grouped = in_whole_group(consumer, lease->tag);
    if (grouped != NULL)
        transition_hold_in_group(consumer, grouped);
    btree_link(&fsm->derived.holders, lease->tag, consumer);
    consumer->derived.held_bytes += lease->size;
    if (consumer->session != NULL)
        consumer->session->derived.held_count++;
}

void lease_watch(const struct fsm *fsm, struct consumer *consumer, const struct lease *lease)
{
    consumer->check_ms =
        lesser(consumer->check_ms, lease->renewed_ms + length_ms(fsm, consumer, lease));
    if (consumer->held.count == 1)
        consumer->check_ms = lesser(consumer->check_ms, lease_max_hold_ms(fsm, consumer));
}

void lease_begin(struct fsm *fsm, struct consumer *consumer, struct copy *copy)
{
    INVARIANT(consumer->held.count < consumer->prefetch && consumer->credit > 0);
    INVARIANT(!copy->isolated || isolation_is_possible(consumer));
    struct queue *queue = consumer->queue;
    struct lease lease = {++fsm->last_tag, copy->sort_key, fsm->now_ms,
                          NEVER,           copy->size,     LEASE_NOT_FAILED};
    queue->counters[COUNTER_REDELIVERED] += copy->deliveries > 0;
    copy->deliveries += copy->deliveries < UINT32_MAX;
    copy->state = COPY_HELD;
    copy->tag = lease.tag;
    transition_insert(fsm, queue, copy);
    if (copy->group != 0)
        transition_assign_group(consumer, copy->group);
    if (consumer->held.count == 0)
        consumer->oldest_since_ms = fsm->now_ms;
    lease_add(fsm, consumer, &lease);
    lease_watch(fsm, consumer, &lease);
    consumer->isolating = copy->isolated;
    if (copy->isolated)
        consumer->session->derived.isolated_holder = consumer;
    consumer->credit -= consumer->credit != NEVER;
    lease_emit(fsm, consumer, copy);
    if (consumer->whole_groups && copy->group != 0)
        transition_review_group(fsm, queue, copy->group);
}

/* Takes a lease from its consumer. The later leases keep the renewal that they had through it. */
static struct lease take(struct fsm *fsm, struct consumer *consumer, uint64_t tag, bool renew)
{
    const struct copy *grouped = in_whole_group(consumer, tag);
    if (grouped != NULL)
        transition_unhold_in_group(fsm, consumer, grouped);
    struct lease lease;
    INVARIANT(btree_take(&consumer->held, key_of(tag), &lease));
    INVARIANT(btree_take(&fsm->derived.holders, key_of(tag), NULL));
    if (consumer->session != NULL)
        consumer->session->derived.held_count--;
    consumer->derived.held_bytes -= lease.size;
    uint64_t renewed_ms = renew ? fsm->now_ms : lease.renewed_ms;
    const struct lease *next = btree_first(&consumer->held);
    if (next == NULL || next->tag > tag) {
        consumer->renewed_ms = greater(consumer->renewed_ms, renewed_ms);
        consumer->oldest_since_ms = fsm->now_ms;
    } else if ((next = lease_after(consumer, tag)) != NULL && next->renewed_ms < renewed_ms) {
        lease_edit(consumer, next->tag)->renewed_ms = renewed_ms;
    }
    return lease;
}

static enum lease_failure take_copy(struct fsm *fsm, struct consumer *consumer, uint64_t tag,
                                    bool renew, struct copy *copy)
{
    struct lease lease = take(fsm, consumer, tag, renew);
    INVARIANT(transition_remove(fsm, consumer->queue, INDEX_HELD, lease.sort_key, copy));
    return lease.failure;
}

/* A consumer with `once` must not get this copy again, should the copy stay in the queue. */
static void remember(struct fsm *fsm, struct consumer *consumer, uint64_t sort_key)
{
    if (!consumer->once)
        return;
    btree_put(&consumer->seen, &btree_of_numbers, key_of(sort_key));
    consumer_refresh(fsm, consumer);
}

static void uncount(const struct fsm *fsm, struct queue *queue, struct copy *copy, bool seen)
{
    INVARIANT(copy->deliveries > 0);
    copy->deliveries--;
    copy->returned = copy->returned || (seen && fsm->version >= VERSION_1_1);
    copy->excused = false;
    /* Monitoring takes a counter that falls for one that was reset. */
    if (fsm->version == VERSION_1_0)
        queue->counters[COUNTER_REDELIVERED] -= copy->deliveries > 0;
}

/* After a refused commit the copy backs off, since the cause takes time to go away. */
static void return_excused(struct fsm *fsm, struct queue *queue, struct copy *copy,
                           uint64_t asked_ms)
{
    uint64_t delay_ms = 0;
    if (copy->excused) {
        delay_ms = (uint64_t)REFUSED_FIRST_MS << lesser(copy->refused_commits, REFUSED_DOUBLINGS);
        copy->refused_commits = (uint8_t)lesser(copy->refused_commits + 1U, REFUSED_DOUBLINGS);
    }
    uncount(fsm, queue, copy, true);
    transition_make_ready_at(fsm, queue, copy,
                             fsm->now_ms + (asked_ms != NEVER ? asked_ms : delay_ms));
}

/* Ends a delivery whose consumer did not get to try again after its last SETTLE_FAIL. */
static size_t conclude(struct fsm *fsm, struct queue *queue, struct copy copy,
                       enum lease_failure last)
{
    if (last == LEASE_FAILED_EXCUSED) {
        copy.excused = true;
        return_excused(fsm, queue, &copy, NEVER);
        return 1;
    }
    copy.deliveries -= last == LEASE_FAILED_ALONE;
    return attempt_conclude(fsm, queue, copy,
                            &(struct delivery_failure){.outcome = OUTCOME_ROLLED_BACK,
                                                       .shared = last == LEASE_FAILED_SHARED,
                                                       .delay_ms = NEVER});
}

size_t lease_fail(struct fsm *fsm, struct consumer *consumer, uint64_t tag,
                  const struct delivery_failure *failure)
{
    struct copy copy;
    enum lease_failure last =
        take_copy(fsm, consumer, tag, failure->outcome != OUTCOME_LEASE_LAPSED, &copy);
    if (failure->outcome != OUTCOME_REJECTED)
        remember(fsm, consumer, copy.sort_key);
    if (failure->excused && !copy.excused && last != LEASE_NOT_FAILED)
        return conclude(fsm, consumer->queue, copy, last);
    bool excused = copy.excused || (failure->excused && fsm->version >= VERSION_1_1);
    if (excused && failure->outcome != OUTCOME_REJECTED) {
        return_excused(fsm, consumer->queue, &copy, failure->delay_ms);
        return 1;
    }
    copy.excused = false;
    return attempt_failed(fsm, consumer->queue, copy, consumer->name, failure);
}

void lease_release(struct fsm *fsm, struct consumer *consumer, uint64_t tag, bool seen)
{
    struct copy copy;
    enum lease_failure last = take_copy(fsm, consumer, tag, true, &copy);
    remember(fsm, consumer, copy.sort_key);

    if (copy.excused) {
        return_excused(fsm, consumer->queue, &copy, NEVER);
    } else if (last != LEASE_NOT_FAILED) {
        conclude(fsm, consumer->queue, copy, last);
    } else {
        uncount(fsm, consumer->queue, &copy, seen);
        transition_make_ready(fsm, consumer->queue, &copy);
    }
}

struct consumer *lease_withdraw(struct fsm *fsm, uint64_t tag, struct copy *copy)
{
    struct consumer *consumer = lease_consumer(fsm, tag);
    if (consumer == NULL || consumer->branch != NULL)
        return NULL;
    take_copy(fsm, consumer, tag, false, copy);
    uncount(fsm, consumer->queue, copy, false);
    consumer->credit += consumer->credit != NEVER;
    return consumer;
}

void lease_excuse_parts(struct fsm *fsm, const struct session *session, const struct slice *parts,
                        size_t count)
{
    for (size_t i = 0; i < count && fsm->version >= VERSION_1_1; i++) {
        struct settle settle;
        const struct consumer *consumer = lease_find_part(fsm, session, parts[i], &settle);
        if (consumer == NULL)
            continue;
        struct copy copy;
        INVARIANT(transition_remove(fsm, consumer->queue, INDEX_HELD,
                                    lease_of(consumer, settle.tag)->sort_key, &copy));
        copy.excused = true;
        transition_insert(fsm, consumer->queue, &copy);
    }
}

/* The consumer will try again by itself, so max-deliveries waits for the end of the delivery. A
 * shared failure leaves the count alone, since a client refuses a message whose count is too high.
 */
static void fail_and_keep(struct fsm *fsm, struct consumer *consumer, const struct settle *settle)
{
    struct lease *lease = lease_edit(consumer, settle->tag);
    struct copy copy;
    INVARIANT(transition_remove(fsm, consumer->queue, INDEX_HELD, lease->sort_key, &copy));
    bool amends = settle->flags & SETTLE_SAME_ATTEMPT && lease->failure != LEASE_NOT_FAILED;
    if (!amends) {
        lease->failure = copy.excused                    ? LEASE_FAILED_EXCUSED
                         : settle->flags & SETTLE_SHARED ? LEASE_FAILED_SHARED
                                                         : LEASE_FAILED_ALONE;
        copy.deliveries += lease->failure == LEASE_FAILED_ALONE && copy.deliveries < UINT32_MAX;
        copy.excused = false;
    }
    struct delivery_failure failure = {.outcome = OUTCOME_ROLLED_BACK, .reason = settle->reason};
    if (lease->failure != LEASE_FAILED_EXCUSED)
        attempt_record(fsm, &copy, consumer->name, &failure, amends);
    transition_insert(fsm, consumer->queue, &copy);
    lease->renewed_ms = fsm->now_ms;
    lease_watch(fsm, consumer, lease);
}

/* A client gives up on all that its transaction received. So that the bystanders live, each is
 * delivered alone first. */
static void give_up(struct fsm *fsm, struct consumer *consumer, const struct settle *settle)
{
    struct queue *queue = consumer->queue;
    struct copy copy;
    enum lease_failure last = take_copy(fsm, consumer, settle->tag, true, &copy);
    enum lease_failure amended = settle->flags & SETTLE_SAME_ATTEMPT ? last : LEASE_NOT_FAILED;
    remember(fsm, consumer, copy.sort_key);
    copy.excused = copy.excused || amended == LEASE_FAILED_EXCUSED;
    if (copy.excused) {
        return_excused(fsm, queue, &copy, NEVER);
        return;
    }
    bool spared = settle->flags & SETTLE_SHARED && !copy.isolated;
    struct delivery_failure failure = {.outcome = spared ? OUTCOME_ROLLED_BACK : OUTCOME_REJECTED,
                                       .reason = settle->reason,
                                       .delay_ms = NEVER};
    copy.deliveries -= amended == LEASE_FAILED_ALONE;
    attempt_record(fsm, &copy, consumer->name, &failure, amended != LEASE_NOT_FAILED);
    if (spared) {
        copy.isolated = true;
        uncount(fsm, queue, &copy, true);
        transition_make_ready(fsm, queue, &copy);
    } else if (destination_policy(fsm, &queue->base)->values[POLICY_RETRY_IN_CLUSTER]) {
        attempt_conclude(fsm, queue, copy, &failure);
    } else {
        dead_letter(fsm, queue, copy, DEAD_REJECTED);
    }
}

static void expire(struct fsm *fsm, struct consumer *consumer, uint64_t tag)
{
    struct copy copy;
    take_copy(fsm, consumer, tag, true, &copy);
    uncount(fsm, consumer->queue, &copy, false);
    dead_letter(fsm, consumer->queue, copy, DEAD_EXPIRED);
}

void lease_acknowledge(struct fsm *fsm, struct slice user, struct consumer *consumer, uint64_t tag)
{
    struct copy copy;
    take_copy(fsm, consumer, tag, true, &copy);
    transition_leave_queue(fsm, consumer->queue, &copy);
    consumer->queue->counters[COUNTER_ACKED]++;
    retention_end_copy(fsm, consumer->queue, &copy,
                       &(struct copy_end){END_ACKED, DEAD_NOT, consumer->name, user});
}

static void extend(struct fsm *fsm, struct consumer *consumer, const struct settle *settle)
{
    struct lease *lease = lease_edit(consumer, settle->tag);
    lease->renewed_ms = fsm->now_ms;
    lease->lease_ms = settle->has_time ? settle->time_ms : NEVER;
    lease_watch(fsm, consumer, lease);
}

void lease_move(struct fsm *fsm, struct consumer *from, struct consumer *to, uint64_t tag)
{
    struct lease lease = take(fsm, from, tag, true);
    remember(fsm, from, lease.sort_key);
    if (to->held.count == 0)
        to->oldest_since_ms = fsm->now_ms;
    lease.renewed_ms = fsm->now_ms;
    lease_add(fsm, to, &lease);
    const struct copy *grouped = in_whole_group(to, tag);
    if (grouped != NULL)
        transition_review_group(fsm, to->queue, grouped->group);
}

/* Gives the delivery to a consumer that has no session, and ends when the delivery does. */
static void hold(struct fsm *fsm, struct consumer *consumer, const struct settle *settle)
{
    struct consumer *stand_in =
        consumer_open(fsm, ++fsm->last_id, NULL, 0, consumer->queue, consumer->name);
    const struct session *session = consumer->session;
    if (session != NULL && fsm->version >= VERSION_1_1)
        consumer_set_taker(stand_in, (struct taker){session->id, session->user, session->origin});
    else if (consumer->taker != NULL)
        consumer_set_taker(stand_in, *consumer->taker);
    lease_move(fsm, consumer, stand_in, settle->tag);
    extend(fsm, stand_in, settle);
    consumer_changed(fsm, stand_in);
}

void lease_settle(struct fsm *fsm, struct slice user, struct consumer *consumer,
                  const struct settle *settle)
{
    if (settle->how == SETTLE_ACK) {
        lease_acknowledge(fsm, user, consumer, settle->tag);
    } else if (settle->how == SETTLE_EXTEND) {
        extend(fsm, consumer, settle);
    } else if (settle->how == SETTLE_RELEASE) {
        lease_release(fsm, consumer, settle->tag, true);
    } else if (settle->how == SETTLE_HOLD) {
        hold(fsm, consumer, settle);
    } else if (settle->how == SETTLE_FAIL) {
        fail_and_keep(fsm, consumer, settle);
    } else if (settle->how == SETTLE_GIVE_UP) {
        give_up(fsm, consumer, settle);
    } else if (settle->how == SETTLE_EXPIRE) {
        expire(fsm, consumer, settle->tag);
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

/* A client that hangs makes all its leases lapse, but not at the same moment. So a lapse counts as
 * shared whenever the session holds other deliveries, or has said nothing since an earlier lapse.
 */
static bool is_lapse_shared(const struct consumer *consumer)
{
    const struct session *session = consumer->session;
    return session != NULL &&
           (session->derived.stalled_count > 0 || session->derived.held_count > 1);
}

size_t lease_check(struct fsm *fsm, struct consumer *consumer, uint64_t as_of_ms)
{
    /* A client that the cluster has cut off could not have settled in time. */
    bool excused = consumer->session != NULL && session_is_cut_off(consumer->session);
    struct delivery_failure lapse = {
        .outcome = OUTCOME_LEASE_LAPSED, .excused = excused, .delay_ms = NEVER};
    size_t work = consumer->held.count / 16;
    uint64_t renewed_ms = common_renewal_ms(fsm, consumer);
    consumer->check_ms = NEVER;
    const struct lease *lease;
    for (uint64_t tag = 0; renewed_ms != NEVER && (lease = lease_after(consumer, tag)) != NULL;) {
        tag = lease->tag;
        renewed_ms = greater(renewed_ms, lease->renewed_ms);
        uint64_t until_ms = renewed_ms + length_ms(fsm, consumer, lease);
        if (until_ms > as_of_ms) {
            consumer->check_ms = lesser(consumer->check_ms, until_ms);
            continue;
        }
        if (work >= lease_slice_work(fsm)) {
            consumer->check_ms = fsm->now_ms;
            break;
        }
        lapse.shared = lapse.shared || is_lapse_shared(consumer);
        work += 1 + lease_fail(fsm, consumer, tag, &lapse);
    }
    consumer->check_ms = lesser(consumer->check_ms, lease_max_hold_ms(fsm, consumer));
    return work;
}

static void renew_from(struct consumer *consumer, uint64_t first_tag, uint64_t renewed_ms)
{
    const struct lease *first = lease_after(consumer, first_tag - 1);
    if (first == NULL)
        return;
    if (first == lease_after(consumer, 0))
        consumer->oldest_since_ms = greater(consumer->oldest_since_ms, renewed_ms);
    if (first->renewed_ms < renewed_ms)
        lease_edit(consumer, first->tag)->renewed_ms = renewed_ms;
}

void lease_renew_session(struct session *session, uint64_t first_tag, uint64_t renewed_ms)
{
    for (struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer))
        renew_from(consumer, first_tag, renewed_ms);
}

void lease_apply_renew(struct fsm *fsm, struct slice operation)
{
    if (operation.size == 0)
        fsm->leader_ms = fsm->now_ms;
    for (struct reader in = reader_of(operation); in.left > 0;) {
        struct session *session =
            btree_target(btree_find(&fsm->derived.connections, key_of(get_varint(&in))));
        uint64_t first_tag = get_varint(&in);
        uint64_t renewed_ms = lesser(get_varint(&in), fsm->now_ms);
        if (session != NULL)
            lease_renew_session(session, first_tag, renewed_ms);
    }
}

static struct consumer *named_holder(const struct fsm *fsm, const struct session *session,
                                     uint64_t tag, uint64_t id)
{
    struct consumer *consumer = lease_consumer(fsm, tag);
    if (consumer == NULL || consumer->branch != NULL)
        return NULL;
    bool named = id == 0 ? consumer->session == session : lease_copy(consumer, tag)->id == id;
    return named ? consumer : NULL;
}

/* A session may always settle for its own consumers, since those end when it loses the right to
 * them. */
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

struct consumer *lease_find_part(const struct fsm *fsm, const struct session *session,
                                 struct slice part, struct settle *settle)
{
    struct record record;
    record_decode(part, &record);
    if (record.command != COMMAND_PART_SETTLE || !settle_decode(record.operation, settle))
        return NULL;
    return lease_find(fsm, session, settle->tag, settle->id);
}

/* A client that settles too late is alive, and its stalled consumers may go on. */
enum refusal lease_refuse(struct fsm *fsm, struct session *session, const struct settle *settle,
                          struct problem *problem)
{
    const struct consumer *holder = named_holder(fsm, session, settle->tag, settle->id);
    if (holder != NULL && !may_settle(fsm, session, holder, problem))
        return REFUSAL_DENIED;
    for (struct consumer *consumer = session_consumer_after(session, NULL);
         consumer != NULL && session->derived.stalled_count > 0;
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
    lease_settle(fsm, session->user, consumer, &settle);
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
    struct delivery_failure failure = {
        .outcome = OUTCOME_ROLLED_BACK, .reason = get_bytes(&in), .delay_ms = NEVER};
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
