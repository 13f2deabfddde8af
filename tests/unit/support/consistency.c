#include "tests/unit/support/consistency.h"

#include "fsm/view.h"
#include "wire/base/alloc.h"

#define RULE(condition)                                                                            \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return #condition;                                                                     \
    } while (0)
#define PART(check)                                                                                \
    do {                                                                                           \
        const char *fault = (check);                                                               \
        if (fault != NULL)                                                                         \
            return fault;                                                                          \
    } while (0)
#define EACH_LINK(link, tree)                                                                      \
    for (const struct btree_link *(link) = btree_first(tree); (link) != NULL;                      \
         (link) = btree_seek(tree, key_of((link)->id + 1)))

/* What the parts add up to. */
struct totals {
    uint64_t copies, bytes, attempts_memory, held, dispatchable, connected, claims, prepared,
        prepared_bytes, branch_weight, timers[TIMER_KINDS];
    struct retained_totals retained;
    uint64_t retaining;
};

struct queue_totals {
    uint64_t counts[COPY_STATES], count, bytes, held_bytes, timers, members, group_holds;
    uint64_t with_attempts, attempts_memory, logged_attempts_bytes;
};

static bool has(const struct btree *tree, uint64_t number)
{
    return btree_find(tree, key_of(number)) != NULL;
}

static const char *check_timer(const struct fsm *fsm, enum timer_kind kind, uint64_t id,
                               uint64_t due_ms, struct totals *totals)
{
    totals->timers[kind] += due_ms != NEVER;
    RULE(due_ms == NEVER || btree_find(&fsm->derived.timers[kind], (struct btree_key){due_ms, id}));
    return NULL;
}

static const char *check_holder(const struct fsm *fsm, const struct queue *queue,
                                const struct copy *copy)
{
    const struct consumer *holder =
        btree_target(btree_find(&fsm->derived.holders, key_of(copy->tag)));
    RULE(holder != NULL && holder->queue == queue && copy->deliveries > 0);
    const struct lease *lease = btree_find(&holder->held, key_of(copy->tag));
    RULE(lease != NULL && lease->sort_key == copy->sort_key && lease->size == copy->size);
    RULE(!copy->isolated || holder->held.count == 1);
    RULE(lease->failure != LEASE_FAILED_ALONE || copy->deliveries > 1);
    return NULL;
}

static const char *check_copy(const struct fsm *fsm, const struct queue *queue,
                              const struct copy *copy, struct queue_totals *totals)
{
    totals->counts[copy->state]++;
    totals->count++;
    totals->with_attempts += copy_attempts(copy).size > 0;
    totals->attempts_memory += copy_history_attempts_memory(copy->history);
    totals->logged_attempts_bytes += copy->attempts_size;
    totals->bytes += copy->size;
    totals->held_bytes += copy->state == COPY_HELD ? copy->size : 0;
    const struct consumer *holder =
        copy->state == COPY_HELD ? lease_consumer(fsm, copy->tag) : NULL;
    bool in_whole_group = copy->group != 0 && holder != NULL && holder->whole_groups;
    totals->members += copy->group != 0 && copy->state != COPY_PARKED && !in_whole_group;
    totals->group_holds += in_whole_group;
    RULE(!in_whole_group ||
         btree_find(&queue->derived.group_holds, (struct btree_key){copy->group, holder->id}));
    bool waits = copy->state != COPY_HELD && copy->state != COPY_PARKED;
    totals->timers += copy->state == COPY_DELAYED || (waits && copy->expires_ms != 0);

    RULE(sort_key_arrival(copy->sort_key) <= queue->last_arrival);
    RULE(copy_attempts(copy).size == 0 || has(&queue->messages.with_attempts, copy->sort_key));
    RULE(copy->attempts_ref == 0 || fsm->version >= VERSION_1_1);
    RULE(copy->state == COPY_HELD || !copy->excused);
    RULE(copy->state != COPY_READY || !copy->isolated);
    RULE(copy->state != COPY_ISOLATED || copy->isolated);
    RULE(copy->state != COPY_BLOCKED || copy->group != 0);
    if (copy->state == COPY_RESERVED) {
        const struct consumer *owner = consumer_by_id(fsm, copy->consumer);
        RULE(owner != NULL && has(&owner->derived.reserved, copy->sort_key));
    }
    return copy->state == COPY_HELD ? check_holder(fsm, queue, copy) : NULL;
}

static const char *check_copies(const struct fsm *fsm, const struct queue *queue)
{
    const struct message_index *messages = &queue->messages;
    struct queue_totals totals = {0};
    struct copy copy;
    for (enum state_index index = 0; index < INDEX_COUNT; index++)
        for (struct message_index_iterator at = {0};
             message_index_iterate(messages, index, &at, &copy);)
            PART(check_copy(fsm, queue, &copy, &totals));
    RULE(memcmp(totals.counts, messages->counts, sizeof totals.counts) == 0);
    RULE(totals.count == messages->count && totals.bytes == messages->bytes);
    RULE(totals.held_bytes == messages->held_bytes);
    RULE(totals.with_attempts == messages->with_attempts.count);
    RULE(totals.attempts_memory == messages->attempts_memory);
    RULE(totals.logged_attempts_bytes == messages->logged_attempts_bytes);
    RULE(totals.timers == queue->derived.timers.count);
    RULE(totals.members == queue->derived.members.count);
    for (const struct group_hold *hold = btree_first(&queue->derived.group_holds); hold != NULL;
         hold = btree_seek(&queue->derived.group_holds,
                           (struct btree_key){hold->key.high, hold->key.low + 1}))
        totals.group_holds -= hold->count;
    RULE(totals.group_holds == 0);
    return NULL;
}

static const char *check_queue_consumers(const struct queue *queue)
{
    uint64_t counted = 0, selective = 0, credited = 0, groups = 0, reserved = 0, candidates = 0;
    for (const struct list *link = queue->derived.consumers.next; link != &queue->derived.consumers;
         link = link->next) {
        const struct consumer *consumer = CONTAINER_OF(link, struct consumer, derived.queue_link);
        bool active = consumer->session != NULL && !consumer->lost;
        bool has_credit = !consumer->derived.scanned && consumer_room(consumer) > 0;
        RULE(consumer->queue == queue);
        RULE(has_credit == has(&queue->derived.with_credit, consumer->id));
        RULE((has_credit && consumer->derived.reserved.count > 0) ==
             has(&queue->derived.with_reserved, consumer->id));
        counted += active;
        candidates += active && consumer->exclusive && !consumer->stalled;
        selective += active && consumer->selector != NULL;
        credited += has_credit;
        groups += consumer->groups.count;
        reserved += consumer->derived.reserved.count;
    }
    RULE(counted == queue->derived.consumer_count && selective == queue->derived.selector_count);
    RULE(credited == queue->derived.with_credit.count && groups == queue->derived.owners.count);
    RULE(reserved == queue->messages.counts[COPY_RESERVED]);
    RULE(candidates == queue->derived.exclusive_candidates.count);
    RULE(candidates == 0 ? queue->exclusive_consumer == 0
                         : has(&queue->derived.exclusive_candidates, queue->exclusive_consumer));
    return NULL;
}

static const char *check_retained(const struct fsm *fsm, const struct queue *queue,
                                  struct totals *totals)
{
    const struct retained *retained = &queue->retained;
    uint64_t count = 0, bytes = 0, number = 0, ended_ms = retained->first_ms;
    for (struct retained_walk walk = retained_seek(retained, 0); !walk.ended;
         retained_advance(&walk), count++) {
        RULE(walk.row.number > number && walk.row.number <= retained->last_number);
        RULE(count > 0 ? walk.row.ended_ms >= ended_ms : walk.row.ended_ms == ended_ms);
        number = walk.row.number;
        ended_ms = walk.row.ended_ms;
        bytes += walk.row.copy.size + (uint64_t)walk.row.copy.attempts_size;
    }
    RULE(count == retained->totals.count && bytes == retained->totals.bytes);
    RULE((count == 0) == (retained->totals.memory == 0));
    RULE(count == 0 || (fsm->version >= VERSION_1_1 && queue->base.due_ms != NEVER));
    RULE(count == 0 || btree_find(&fsm->derived.retaining,
                                  (struct btree_key){retained->first_ms, queue->base.id}));
    totals->retaining += count > 0;
    totals->retained.count += count;
    totals->retained.bytes += bytes;
    totals->retained.memory += retained->totals.memory;
    return NULL;
}

static const char *check_queue(const struct fsm *fsm, const struct queue *queue,
                               struct totals *totals)
{
    totals->copies += queue->messages.count;
    totals->bytes += queue->messages.bytes + queue->messages.logged_attempts_bytes;
    totals->attempts_memory += queue->messages.attempts_memory;
    totals->held += queue->messages.counts[COPY_HELD];
    totals->dispatchable += queue->dispatchable;
    totals->prepared += queue->derived.prepared_count;
    totals->prepared_bytes += queue->derived.prepared_bytes;
    RULE(queue_by_id(fsm, queue->base.id) == queue && queue_find(fsm, queue->base.name) == queue);
    RULE(queue->dispatchable == has(&fsm->derived.dispatchable, queue->base.id));
    RULE(queue->session == NULL || session_find(fsm, queue->session->id) == queue->session);
    RULE(queue->base.due_ms <= greater(timer_first_ms(&queue->derived.timers), fsm->now_ms));
    PART(check_timer(fsm, TIMER_QUEUE, queue->base.id, queue->base.due_ms, totals));
    PART(check_queue_consumers(queue));
    PART(check_retained(fsm, queue, totals));
    return check_copies(fsm, queue);
}

static const char *check_consumer(const struct fsm *fsm, const struct consumer *consumer,
                                  struct totals *totals)
{
    const struct session *session = consumer->session;
    uint64_t held_bytes = 0;
    for (const struct lease *lease = lease_after(consumer, 0); lease != NULL;
         lease = lease_after(consumer, lease->tag))
        held_bytes += lease->size;
    RULE(consumer->queue == NULL ? consumer->held.count == 0
                                 : held_bytes == consumer->derived.held_bytes);
    RULE(session != NULL || consumer->held.count > 0 || consumer->releasing);
    RULE(session == NULL || consumer_by_number(session, consumer->number) == consumer);
    RULE(consumer->due_ms <= greater(consumer->check_ms, fsm->now_ms));
    bool may_keep =
        session != NULL && session->connection != 0 && (consumer->keeps_leases || session->gateway);
    RULE(consumer->held.count == 0 || consumer->check_ms != NEVER || may_keep ||
         consumer->branch != NULL);
    RULE(consumer->branch == NULL ||
         (session == NULL && btree_target(btree_find(&consumer->branch->holders,
                                                     key_of(consumer->origin))) == consumer));
    return check_timer(fsm, TIMER_CONSUMER, consumer->id, consumer->due_ms, totals);
}

static const char *check_session(const struct fsm *fsm, const struct session *session,
                                 struct totals *totals)
{
    uint64_t held = 0, stalled = 0;
    for (const struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer)) {
        RULE(consumer->session == session && consumer_by_id(fsm, consumer->id) == consumer);
        RULE((consumer->pause_until_ms != 0) == (session->derived.paused_for == consumer));
        held += consumer->held.count;
        stalled += consumer->stalled;
    }
    totals->connected += session->connection != 0;
    totals->claims += session->claim != NULL;
    RULE(session->claim == NULL ||
         (session->claim->session == session &&
          sorted_array_find(&fsm->claims, session->claim->client_id) == session->claim));
    RULE(held == session->derived.held_count && stalled == session->derived.stalled_count);
    RULE(session->derived.isolated_holder == NULL ||
         session->derived.isolated_holder->held.count == 1);
    RULE(session->first_kept <= session->next_number);
    RULE(session->connection == 0 ? session->due_ms != NEVER
                                  : has(&fsm->derived.connections, session->connection));
    return check_timer(fsm, TIMER_SESSION, session->id, session->due_ms, totals);
}

static const char *check_branch(const struct fsm *fsm, const struct branch *branch,
                                struct totals *totals)
{
    totals->branch_weight += branch->weight;
    for (const struct prepared_copy *at = btree_first(&branch->copies); at != NULL;
         at = prepared_after(branch, at)) {
        bool has_queue = queue_by_id(fsm, prepared_queue_id(at)) != NULL;
        totals->copies++;
        totals->bytes += at->copy.size;
        totals->prepared -= has_queue;
        totals->prepared_bytes -= has_queue ? at->copy.size : 0;
    }
    EACH_LINK(link, &branch->holders)
    {
        const struct consumer *holder = link->target;
        RULE(holder->branch == branch && holder->held.count > 0);
    }
    return NULL;
}

const char *consistency_fault(const struct fsm *fsm)
{
    struct totals totals = {0};
    for (size_t i = 0; i < fsm->branches.count; i++)
        PART(check_branch(fsm, fsm->branches.items[i], &totals));
    for (size_t i = 0; i < fsm->queues.count; i++)
        PART(check_queue(fsm, fsm->queues.items[i], &totals));
    for (size_t i = 0; i < fsm->topics.count; i++) {
        const struct destination *topic = fsm->topics.items[i];
        RULE(!dedupe_is_empty(topic->dedupe));
        PART(check_timer(fsm, TIMER_TOPIC, topic->id, topic->due_ms, &totals));
    }
    uint64_t selectors = 0;
    for (const struct sorted_array *array = fsm->subscriptions; array < fsm->subscriptions + 2;
         array++)
        for (size_t i = 0; i < array->count; i++)
            selectors += selector_memory(((const struct subscription *)array->items[i])->selector);
    EACH_LINK(link, &fsm->consumers)
    {
        selectors += selector_memory(((const struct consumer *)link->target)->selector);
        PART(check_consumer(fsm, link->target, &totals));
    }
    EACH_LINK(link, &fsm->sessions)
    {
        PART(check_session(fsm, link->target, &totals));
    }
    for (enum timer_kind kind = 0; kind < TIMER_KINDS; kind++)
        RULE(totals.timers[kind] == fsm->derived.timers[kind].count);
    RULE(fsm->queues.count == fsm->derived.queue_ids.count);
    RULE(totals.copies == fsm->derived.stored_count && totals.bytes == fsm->derived.stored_bytes);
    RULE(totals.attempts_memory == fsm->derived.attempts_memory);
    RULE(memcmp(&totals.retained, &fsm->derived.retained, sizeof totals.retained) == 0);
    RULE(selectors == fsm->derived.selector_memory);
    RULE(totals.retaining == fsm->derived.retaining.count);
    RULE(totals.held == fsm->derived.holders.count);
    RULE(totals.prepared == 0 && totals.prepared_bytes == 0);
    RULE(totals.branch_weight == fsm->derived.branch_weight);
    RULE(totals.dispatchable == fsm->derived.dispatchable.count);
    RULE(totals.connected == fsm->derived.connections.count && totals.claims == fsm->claims.count);
    return NULL;
}
