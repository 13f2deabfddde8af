#include "fsm/view.h"

#include "wire/name.h"

#include <inttypes.h>

enum { RESUME_GRACE_MS = 1000 };

const struct policy *destination_policy(const struct fsm *fsm,
                                        const struct destination *destination)
{
    /* The cache is no part of the state, so a reader may fill it. */
    if (destination->local.policy.generation != policies_generation(fsm->policies))
        policies_resolve(fsm->policies, destination->name,
                         (struct policy *)&destination->local.policy);
    return &destination->local.policy;
}

struct dedupe_rule destination_dedupe_rule(const struct fsm *fsm,
                                           const struct destination *destination)
{
    const uint64_t *values = destination_policy(fsm, destination)->values;
    return (struct dedupe_rule){values[POLICY_DEDUPE_SIZE], values[POLICY_DEDUPE_WINDOW],
                                fsm->now_ms, fsm->version >= VERSION_1_1};
}

struct queue *(queue_find)(const struct fsm *fsm, struct slice name)
{
    if (fsm->local.last_queue != NULL && slice_equal(fsm->local.last_queue->base.name, name))
        return fsm->local.last_queue;
    return sorted_array_find(&fsm->queues, name);
}

struct queue *(queue_by_id)(const struct fsm *fsm, uint64_t id)
{
    return btree_target(btree_find(&fsm->derived.queue_ids, key_of(id)));
}

bool queue_has_room(const struct fsm *fsm, const struct queue *queue, uint64_t count,
                    uint64_t bytes)
{
    const struct policy *policy = destination_policy(fsm, &queue->base);
    count += queue->derived.prepared_count;
    bytes += queue->derived.prepared_bytes;
    return queue->messages.count + count <=
               queue_size_limit(fsm, queue, policy, POLICY_MAX_LENGTH) &&
           queue->messages.bytes + bytes <= queue_size_limit(fsm, queue, policy, POLICY_MAX_BYTES);
}

uint64_t queue_expiry_ms(const struct fsm *fsm, const struct queue *queue,
                         const struct message *message, bool dead)
{
    uint64_t ttl_ms = message != NULL && message->has_ttl
                          ? message->ttl_ms
                          : policy_limit(destination_policy(fsm, &queue->base), POLICY_TTL, dead);
    if (ttl_ms == POLICY_NONE)
        return 0;
    return greater(fsm->now_ms + (message != NULL ? message->delay_ms : 0) + ttl_ms, 1);
}

struct slice virtual_topic_of(struct slice queue)
{
    if (!pattern_matches(slice_of("Consumer.*.VirtualTopic.*.>"), queue))
        return (struct slice){0};
    name_take_segment(&queue);
    name_take_segment(&queue);
    return queue;
}

struct consumer *(consumer_by_id)(const struct fsm *fsm, uint64_t id)
{
    return btree_target(btree_find(&fsm->consumers, key_of(id)));
}

struct consumer *(consumer_by_number)(const struct session *session, uint64_t number)
{
    return btree_target(btree_find(&session->derived.consumers, key_of(number)));
}

/* A session that is paused for an isolated copy gets nothing else, and that copy only once the
 * session holds nothing. */
static bool is_paused(const struct consumer *consumer)
{
    const struct session *session = consumer->session;
    return session->derived.paused_for != NULL &&
           (session->derived.paused_for != consumer || session->derived.held_count > 0);
}

static bool is_excluded(const struct consumer *consumer)
{
    uint64_t served = consumer->queue->exclusive_consumer;
    return served != 0 && served != consumer->id;
}

uint64_t consumer_room(const struct consumer *consumer)
{
    if (consumer->session == NULL || consumer->session->connection == 0 ||
        consumer->queue == NULL || consumer->stalled || consumer->isolating ||
        consumer->releasing || consumer->queue->isolation_consumer == consumer->id ||
        consumer->held.count >= consumer->prefetch ||
        consumer->derived.held_bytes >= LIMIT_HELD_BYTES || is_paused(consumer) ||
        is_excluded(consumer))
        return 0;
    return lesser(consumer->prefetch - consumer->held.count, consumer->credit);
}

enum refusal consumer_refuse_unknown(uint64_t number, struct problem *problem)
{
    problem_set(problem, "this session has no consumer %" PRIu64 "; start one", number);
    return REFUSAL_NOT_FOUND;
}

static inline void prefer(uint64_t sort_key, enum state_index candidate, uint64_t *best,
                          enum state_index *index)
{
    if (sort_key < *best) {
        *best = sort_key;
        *index = candidate;
    }
}

uint64_t consumer_next_sort_key(const struct consumer *consumer, uint64_t from, bool isolated_too,
                                enum state_index *index)
{
    const struct message_index *messages = &consumer->queue->messages;
    uint64_t best = NEVER;
    *index = INDEX_PLAIN;
    for (enum state_index each = 0; each <= (isolated_too ? INDEX_ISOLATED : INDEX_READY); each++)
        if (messages->by_state[each].count > 0)
            prefer(message_index_next_key(messages, each, from), each, &best, index);
    if (consumer->derived.reserved.count > 0) {
        const uint64_t *reserved = btree_seek(&consumer->derived.reserved, key_of(from));
        prefer(reserved != NULL ? *reserved : NEVER, INDEX_INELIGIBLE, &best, index);
    }
    return best;
}

struct session *(session_find)(const struct fsm *fsm, uint64_t id)
{
    if (fsm->local.last_session != NULL && fsm->local.last_session->id == id)
        return fsm->local.last_session;
    return btree_target(btree_find(&fsm->sessions, key_of(id)));
}

struct consumer *(session_consumer_after)(const struct session *session,
                                          const struct consumer *consumer)
{
    if (consumer == NULL)
        return btree_target(btree_first(&session->derived.consumers));
    if (consumer->number == UINT64_MAX)
        return NULL;
    return btree_target(btree_seek(&session->derived.consumers, key_of(consumer->number + 1)));
}

uint64_t session_absent_since_ms(const struct fsm *fsm, const struct session *session)
{
    return greater(session->detached_ms, fsm->leader_ms);
}

uint64_t session_loss_ms(const struct fsm *fsm, const struct session *session,
                         const struct queue *queue)
{
    if (session->connection != 0)
        return NEVER;
    uint64_t grace_ms = session->closed
                            ? RESUME_GRACE_MS
                            : destination_policy(fsm, &queue->base)->values[POLICY_LEASE];
    return session_absent_since_ms(fsm, session) + grace_ms;
}

uint64_t branch_held_count(const struct branch *branch)
{
    uint64_t count = 0;
    for (const struct btree_link *link = btree_first(&branch->holders); link != NULL;
         link = btree_seek(&branch->holders, key_of(link->id + 1)))
        count += ((const struct consumer *)link->target)->held.count;
    return count;
}

void branch_put(struct buffer *out, const struct branch *branch)
{
    put_bytes(out, branch->xid);
    put_bytes(out, branch->user);
    put_bytes(out, branch->client);
    put_varint(out, branch->prepared_ms);
    put_u64(out, branch->fingerprint);
    put_varint(out, branch->sends);
    put_varint(out, branch->weight);
    put_raw(out, branch->dedupe_ids.data, branch->dedupe_ids.size);
}

uint64_t fsm_next_number(const struct fsm *fsm, uint64_t session_id)
{
    const struct session *session = session_find(fsm, session_id);
    return session != NULL ? session->next_number : 0;
}

enum refusal fsm_check_not_restoring(const struct fsm *fsm, struct problem *problem)
{
    if (fsm->restoring == 0)
        return REFUSAL_NONE;
    problem_set(problem, "a backup is being restored; try again when that has ended");
    return REFUSAL_CONFLICT;
}

enum refusal fsm_refuse_newer(const char *feature, struct problem *problem)
{
    problem_set(problem, "%s needs every node to run %s; qctl status shows which do not", feature,
                version_name(VERSION_NEWEST));
    return REFUSAL_CONFLICT;
}

void *timer_first(const struct fsm *fsm, enum timer_kind kind)
{
    const struct fsm_timer *timer = btree_first(&fsm->derived.timers[kind]);
    return timer ? timer->target : NULL;
}

uint64_t timer_due_ms(const struct fsm *fsm, enum timer_kind kind)
{
    return fsm->restoring && kind >= TIMER_QUEUE ? NEVER
                                                 : timer_first_ms(&fsm->derived.timers[kind]);
}

uint64_t timer_next_ms(const struct fsm *fsm)
{
    uint64_t next_ms = fsm->garbage > 0 ? 0 : NEVER;
    for (enum timer_kind kind = 0; kind < TIMER_KINDS; kind++)
        next_ms = lesser(next_ms, timer_due_ms(fsm, kind));
    return next_ms;
}

struct consumer *lease_consumer(const struct fsm *fsm, uint64_t tag)
{
    return btree_target(btree_find(&fsm->derived.holders, key_of(tag)));
}

struct subscription_search {
    const struct message *message;
    const struct envelope *envelope;
    enum cluster_version version;
    selector_visitor *visit;
    void *context;
    size_t work;
};

static void search_pattern(void *context, const void *index)
{
    struct subscription_search *search = context;
    search->work += selector_index_visit(index, search->message, search->envelope, search->version,
                                         search->visit, search->context);
}

size_t subscriptions_visit(const struct fsm *fsm, struct slice topic, const struct message *message,
                           const struct envelope *envelope, selector_visitor *visit, void *context)
{
    struct subscription_search search = {message, envelope, fsm->version, visit, context, 0};
    size_t nodes = pattern_tree_match(&fsm->derived.routes, topic, search_pattern, &search);
    return nodes / 4 + search.work;
}

static void count_subscriptions(void *context, const void *index)
{
    *(uint64_t *)context += ((const struct selector_index *)index)->count;
}

uint64_t target_fan_out(const struct fsm *fsm, const struct queue *queue, struct target target)
{
    uint8_t name[LIMIT_NAME];
    uint64_t copies = 0;
    if (target.kind == TARGET_TOPIC)
        pattern_tree_match(&fsm->derived.routes, target_name(target, queue->base.name, name),
                           count_subscriptions, &copies);
    return copies;
}

uint64_t settlement_fan_out(const struct fsm *fsm, const struct consumer *holder,
                            const struct settle *settle)
{
    if (settle->how != SETTLE_REJECT && settle->how != SETTLE_ROLLBACK &&
        settle->how != SETTLE_GIVE_UP)
        return 0;
    const struct policy *policy = destination_policy(fsm, &holder->queue->base);
    const struct copy *copy = lease_copy(holder, settle->tag);
    if (policy->dead_letter.kind != TARGET_TOPIC ||
        (settle->how == SETTLE_ROLLBACK &&
         copy->deliveries < policy_limit(policy, POLICY_MAX_DELIVERIES, copy_is_dead(copy))))
        return 0;
    return target_fan_out(fsm, holder->queue, policy->dead_letter);
}
