#include "fsm/queue/consumer.h"

#include "fsm/auth/rights.h"
#include "fsm/queue/exclusive.h"
#include "fsm/queue/isolation.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/readiness.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <inttypes.h>
#include <stdlib.h>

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
    list_init(&consumer->derived.queue_link);
    list_init(&consumer->derived.passing_link);
    btree_link(&fsm->consumers, id, consumer);
    if (session != NULL)
        btree_link(&session->derived.consumers, number, consumer);
    if (queue != NULL)
        list_append(&queue->derived.consumers, &consumer->derived.queue_link);
    return consumer;
}

void consumer_set_taker(struct consumer *stand_in, struct taker taker)
{
    taker.user = name_copy(taker.user);
    stand_in->taker = must_alloc(sizeof taker);
    *stand_in->taker = taker;
}

static void consumer_free(struct fsm *fsm, struct consumer *consumer)
{
    INVARIANT(consumer->due_ms == NEVER && !consumer->derived.scanned);
    INVARIANT(btree_take(&fsm->consumers, key_of(consumer->id), NULL));
    list_remove(&consumer->derived.queue_link);
    if (consumer->branch != NULL)
        INVARIANT(btree_take(&consumer->branch->holders, key_of(consumer->origin), NULL));
    fsm->derived.selector_memory -= selector_memory(consumer->selector);
    selector_free(consumer->selector);
    name_free(consumer->name);
    if (consumer->taker != NULL)
        name_free(consumer->taker->user);
    free(consumer->taker);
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
    if (queue != NULL && consumer->exclusive)
        exclusive_review(fsm, queue);
    if (consumer->session == NULL && empty && !consumer->releasing)
        consumer_free(fsm, consumer);
}

void consumer_set_stalled(struct consumer *consumer, bool stalled)
{
    if (consumer->session != NULL)
        consumer->session->derived.stalled_count += (uint64_t)stalled - (uint64_t)consumer->stalled;
    consumer->stalled = stalled;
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
    fsm->derived.selector_memory += selector_memory(selector);
    consumer->prefetch = consume.prefetch;
    consumer->credit = consume.flags & CONSUME_LIMITED ? lesser(consume.credit, NEVER - 1) : NEVER;
    consumer->once = consume.flags & CONSUME_ONCE;
    consumer->proxy = consume.flags & CONSUME_PROXY;
    consumer->keeps_leases = consume.flags & CONSUME_KEEP_LEASES;
    consumer->exclusive = consume.flags & CONSUME_EXCLUSIVE;
    consumer->whole_groups = consume.flags & CONSUME_WHOLE_GROUPS;
    consumer_changed(fsm, consumer);
    return REFUSAL_NONE;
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
    if (consumer->credit != NEVER && credit == CREDIT_WITHDRAWN && fsm->version >= VERSION_1_1)
        consumer->credit = 0;
    else if (consumer->credit != NEVER)
        consumer->credit += lesser(credit, NEVER - 1 - consumer->credit);
    consumer_set_stalled(consumer, false);
    consumer_changed(fsm, consumer);
    return REFUSAL_NONE;
}
