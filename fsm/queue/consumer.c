#include "fsm/queue/consumer.h"

#include "fsm/auth/rights.h"
#include "fsm/leader/selector_scan.h"
#include "fsm/queue/isolation.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/transition.h"
#include "fsm/session.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    RELEASE_SLICE = 1024,
    PROXY_GRACE_MS = 10000, /* A client may take that long to give up on a silent leader. */
};

struct consumer *consumer_by_id(const struct fsm *fsm, uint64_t id)
{
    return btree_target(btree_find(&fsm->consumers, key_of(id)));
}

struct consumer *consumer_by_number(const struct session *session, uint64_t number)
{
    return btree_target(btree_find(&session->consumers, key_of(number)));
}

enum refusal consumer_check_new(const struct fsm *fsm, struct problem *problem)
{
    if (fsm->consumers.count < LIMIT_CONSUMERS)
        return REFUSAL_NONE;
    problem_set(problem,
                "the cluster has its limit of %d consumers and messages held by receipt; close or "
                "settle some",
                LIMIT_CONSUMERS);
    return REFUSAL_LIMIT;
}

struct consumer *consumer_open(struct fsm *fsm, uint64_t id, struct session *session,
                               uint64_t number, struct queue *queue, struct slice name)
{
    struct consumer *consumer = must_alloc(sizeof *consumer);
    *consumer = (struct consumer){.id = id,
                                  .number = number,
                                  .session = session,
                                  .queue = queue,
                                  .name = name_copy(name),
                                  .check_ms = NEVER,
                                  .due_ms = NEVER};
    list_init(&consumer->queue_link);
    list_init(&consumer->scanning_link);
    btree_link(&fsm->consumers, id, consumer);
    if (session != NULL)
        btree_link(&session->consumers, number, consumer);
    if (queue != NULL)
        list_append(&queue->consumers, &consumer->queue_link);
    return consumer;
}

uint64_t consumer_room(const struct consumer *consumer)
{
    if (consumer->session == NULL || consumer->session->connection == 0 ||
        consumer->queue == NULL || consumer->stalled || consumer->isolating ||
        consumer->releasing || consumer->queue->isolation_consumer == consumer->id ||
        consumer->held.count >= consumer->prefetch || consumer->held_bytes >= LIMIT_HELD_BYTES ||
        isolation_pauses(consumer))
        return 0;
    return lesser(consumer->prefetch - consumer->held.count, consumer->credit);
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
    return queue->selector_count > 0 && queue->consumer_count <= LIMIT_MIXED;
}

static void index_consumer(struct consumer *consumer, struct queue *queue, bool active)
{
    bool scans = active && (consumer->selector != NULL || consumer->seen.count > 0 ||
                            (consumer->counted && is_mixed(queue)));
    bool open = active && !scans && consumer_room(consumer) > 0;
    if (scans != (consumer->scan != NULL))
        selector_scan_enable(consumer, scans);
    set_member(&queue->with_credit, consumer, &consumer->has_credit, open);
    set_member(&queue->with_reserved, consumer, &consumer->has_reserved,
               open && consumer->reserved.count > 0);
}

static void count_consumer(struct consumer *consumer, struct queue *queue, bool counted)
{
    bool was_mixed = is_mixed(queue);
    uint64_t change = (uint64_t)counted - (uint64_t)consumer->counted;
    queue->consumer_count += change;
    queue->selector_count += consumer->selector != NULL ? change : 0;
    consumer->counted = counted;
    if (is_mixed(queue) == was_mixed)
        return;
    LIST_EACH(link, &queue->consumers)
    {
        struct consumer *other = CONTAINER_OF(link, struct consumer, queue_link);
        index_consumer(other, queue, other->session != NULL);
    }
}

static void register_with_queue(struct consumer *consumer, struct queue *queue, bool active)
{
    bool counted = active && !consumer->lost;
    if (counted != consumer->counted)
        count_consumer(consumer, queue, counted);
    index_consumer(consumer, queue, active);
}

static uint64_t loss_ms(struct fsm *fsm, const struct consumer *consumer)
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
        register_with_queue(consumer, consumer->queue, consumer->session != NULL);
    uint64_t due_ms = consumer->releasing ? 0 : lesser(consumer->check_ms, loss_ms(fsm, consumer));
    if (consumer->pause_until_ms != 0)
        due_ms = lesser(due_ms, consumer->pause_until_ms);
    if (due_ms != consumer->due_ms)
        timer_set(fsm, TIMER_CONSUMER, consumer->id, consumer, &consumer->due_ms, due_ms);
}

static void consumer_free(struct fsm *fsm, struct consumer *consumer)
{
    btree_take(&fsm->consumers, key_of(consumer->id), NULL);
    list_remove(&consumer->queue_link);
    selector_free(consumer->selector);
    name_free(consumer->name);
    free(consumer);
}

void consumer_changed(struct fsm *fsm, struct consumer *consumer)
{
    struct queue *queue = consumer->queue;
    bool empty = consumer->held.count == 0;
    if (empty) {
        isolation_consumer_emptied(fsm, consumer);
        consumer->isolating = false;
        consumer->check_ms = NEVER;
    }
    if (queue != NULL) {
        bool away = consumer->session == NULL || consumer->session->connection == 0;
        if (queue->isolation_consumer == consumer->id && (empty || away || consumer->stalled))
            queue->isolation_consumer = 0;
        queue_changed(fsm, queue);
    }
    consumer_refresh(fsm, consumer);
    if (consumer->session == NULL && empty && !consumer->releasing)
        consumer_free(fsm, consumer);
}

void consumer_set_stalled(struct consumer *consumer, bool stalled)
{
    if (consumer->session != NULL)
        consumer->session->stalled_count += (uint64_t)stalled - (uint64_t)consumer->stalled;
    consumer->stalled = stalled;
}

void consumer_notify(struct fsm *fsm, const struct consumer *consumer)
{
    static const struct {
        enum refusal refusal;
        const char *text;
    } endings[] = {
        [ENDING_QUEUE_DELETED] = {REFUSAL_NOT_FOUND, "the queue was deleted; start a new consumer"},
        [ENDING_DENIED] = {REFUSAL_DENIED,
                           "this user's right to receive was revoked; ask an administrator"},
        [ENDING_MAX_HOLD] = {REFUSAL_LIMIT, "the consumer held a message for longer than the "
                                            "policy max-hold allows; start a new consumer"},
    };
    if (consumer->session == NULL || consumer->session->owner == NULL)
        return;
    bool ended = consumer->queue == NULL;
    enum consumer_state state = consumer->stalled ? CONSUMER_STALLED : CONSUMER_ACTIVE;
    struct buffer *out = session_frame(fsm, FRAME_NOTICE);
    put_varint(out, consumer->number);
    put_u8(out, (uint8_t)(ended ? CONSUMER_ENDED : state));
    put_u8(out, (uint8_t)(ended ? endings[consumer->ending].refusal : REFUSAL_NONE));
    put_bytes(out, slice_of(ended ? endings[consumer->ending].text : ""));
    for (const struct lease *lease = btree_first(&consumer->held); lease != NULL;
         lease = lease_after(consumer, lease->tag))
        put_varint(out, lease->tag);
    session_emit(fsm, consumer->session, 0);
}

static enum refusal check_consume(const struct fsm *fsm, const struct session *session,
                                  const struct consume *consume, struct problem *problem)
{
    if (consume->prefetch < 1 || consume->prefetch > LIMIT_PREFETCH) {
        problem_set(problem, "the prefetch must be from 1 to %d", LIMIT_PREFETCH);
        return REFUSAL_INVALID;
    }
    if (consumer_by_number(session, consume->consumer) != NULL) {
        problem_set(problem, "this session has a consumer %" PRIu64 "; choose another number",
                    consume->consumer);
        return REFUSAL_CONFLICT;
    }
    struct caller caller = session_caller(session);
    if (rights_check_queue(fsm, &caller, RIGHT_RECEIVE, consume->queue, problem) != REFUSAL_NONE)
        return REFUSAL_DENIED;
    enum refusal refusal = fsm_check_not_restoring(fsm, problem);
    return refusal != REFUSAL_NONE ? refusal : consumer_check_new(fsm, problem);
}

enum refusal consumer_apply_consume(struct fsm *fsm, struct session *session,
                                    struct slice operation, struct problem *problem)
{
    struct consume consume;
    consume_decode(operation, &consume);
    enum refusal refusal = check_consume(fsm, session, &consume, problem);
    if (refusal != REFUSAL_NONE)
        return refusal;
    struct selector *selector = NULL;
    if (consume.selector.size > 0) {
        selector = selector_parse(consume.selector, consume.flags & CONSUME_TEXT_NUMBERS,
                                  fsm->version, problem);
        if (selector == NULL)
            return REFUSAL_INVALID;
    }
    struct queue *queue;
    refusal = queue_use(fsm, consume.queue, &queue, problem);
    if (refusal != REFUSAL_NONE) {
        selector_free(selector);
        return refusal;
    }
    struct consumer *consumer =
        consumer_open(fsm, ++fsm->last_id, session, consume.consumer, queue, session->name);
    consumer->selector = selector;
    consumer->prefetch = consume.prefetch;
    consumer->credit = consume.flags & CONSUME_LIMITED ? lesser(consume.credit, NEVER - 1) : NEVER;
    consumer->once = consume.flags & CONSUME_ONCE;
    consumer->proxy = consume.flags & CONSUME_PROXY;
    consumer->keeps_leases = consume.flags & CONSUME_KEEP_LEASES;
    consumer_changed(fsm, consumer);
    return REFUSAL_NONE;
}

enum refusal consumer_refuse_unknown(uint64_t number, struct problem *problem)
{
    problem_set(problem, "this session has no consumer %" PRIu64 "; start one", number);
    return REFUSAL_NOT_FOUND;
}

enum refusal consumer_apply_credit(struct fsm *fsm, struct session *session, struct slice operation,
                                   struct problem *problem)
{
    struct reader in = reader_of(operation);
    uint64_t number = get_varint(&in);
    uint64_t credit = get_varint(&in);
    struct consumer *consumer = consumer_by_number(session, number);
    if (consumer == NULL)
        return consumer_refuse_unknown(number, problem);
    if (consumer->credit != NEVER)
        consumer->credit += lesser(credit, NEVER - 1 - consumer->credit);
    consumer_set_stalled(consumer, false);
    consumer_changed(fsm, consumer);
    return REFUSAL_NONE;
}

/* Begins or goes on; its timer does the rest. */
static size_t release_groups(struct fsm *fsm, struct consumer *consumer)
{
    consumer->releasing = true;
    size_t work = transition_release_groups(fsm, consumer, RELEASE_SLICE);
    consumer->releasing = consumer->groups.count + consumer->reserved.count > 0;
    return work;
}

/* For one that holds nothing any more. */
static void leave_session(struct fsm *fsm, struct consumer *consumer)
{
    consumer_set_stalled(consumer, false);
    isolation_consumer_emptied(fsm, consumer);
    isolation_end_pause(fsm, consumer);
    btree_take(&consumer->session->consumers, key_of(consumer->number), NULL);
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
        if (first->tag <= last_seen)
            lease_fail(fsm, consumer, first->tag, &closed);
        else
            lease_release(fsm, consumer, first->tag, false);
    }
    leave_session(fsm, consumer);
    return REFUSAL_NONE;
}

static size_t lose_deliveries(struct fsm *fsm, struct consumer *consumer, bool shared, bool excused)
{
    struct delivery_failure loss = {
        .outcome = OUTCOME_CONSUMER_LOST, .shared = shared, .excused = excused, .delay_ms = NEVER};
    size_t work = 0;
    for (const struct lease *first; (first = btree_first(&consumer->held)) != NULL;)
        work += 1 + lease_fail(fsm, consumer, first->tag, &loss);
    return work;
}

void consumer_lose_session(struct fsm *fsm, struct consumer *consumer, bool shared, bool excused)
{
    consumer->once = false;
    lose_deliveries(fsm, consumer, shared, excused);
    leave_session(fsm, consumer);
}

/* Returns what the consumer holds uncounted, and puts one that has ended in its place, so that the
 * client hears why even if it is away now. */
static struct consumer *end_consumer(struct fsm *fsm, struct consumer *consumer,
                                     enum consumer_ending ending)
{
    struct session *session = consumer->session;
    uint64_t number = consumer->number;
    consumer->once = false;
    for (const struct lease *first; (first = btree_first(&consumer->held)) != NULL;)
        lease_release(fsm, consumer, first->tag, true);
    leave_session(fsm, consumer);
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
                                              (session->held_count > consumer->held.count ||
                                               session->stalled_count > consumer->stalled),
                                    .excused = session != NULL && session_is_cut_off(session),
                                    .delay_ms = NEVER};
    work += lease_fail(fsm, consumer, lease_after(consumer, 0)->tag, &hang);
    if (session != NULL)
        consumer_set_stalled(end_consumer(fsm, consumer, ENDING_MAX_HOLD), true);
    else
        consumer_changed(fsm, consumer);
    return work;
}

void consumer_lose_queue(struct fsm *fsm, struct consumer *consumer)
{
    for (const struct lease *lease = btree_first(&consumer->held); lease != NULL;
         lease = lease_after(consumer, lease->tag))
        btree_take(&fsm->holders, key_of(lease->tag), NULL);
    if (consumer->session != NULL) {
        consumer->session->held_count -= consumer->held.count;
        isolation_end_pause(fsm, consumer);
    }
    btree_clear(&consumer->held);
    timer_discard(fsm, &consumer->groups);
    register_with_queue(consumer, consumer->queue, false);
    list_remove(&consumer->queue_link);
    consumer->queue = NULL;
    consumer->releasing = false;
    consumer_notify(fsm, consumer);
    consumer_changed(fsm, consumer);
}

size_t consumer_run_timer(struct fsm *fsm, struct consumer *consumer)
{
    size_t work = 0;
    bool release = consumer->releasing;
    if (loss_ms(fsm, consumer) <= fsm->now_ms) {
        consumer->lost = release = true;
        /* Without its node a client may still be at work: only its leases end its deliveries.
         * A proxy does no work of its own, so it would be back if it lived. */
        if (consumer->session->closed || consumer->proxy)
            work += lose_deliveries(fsm, consumer, consumer->session->shared_loss,
                                    session_is_cut_off(consumer->session));
    }
    if (lease_max_hold_ms(fsm, consumer) <= fsm->now_ms)
        return work + end_for_max_hold(fsm, consumer);
    if (consumer->pause_until_ms != 0 && consumer->pause_until_ms <= fsm->now_ms) {
        consumer->pause_timed_out = consumer->held.count == 0 && consumer->session->held_count > 0;
        isolation_end_pause(fsm, consumer);
    }
    size_t held = consumer->held.count;
    if (consumer->check_ms <= fsm->now_ms)
        work += lease_check(fsm, consumer);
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
