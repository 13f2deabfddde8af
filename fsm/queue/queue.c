#include "fsm/queue/queue.h"

#include "fsm/queue/consumer.h"
#include "fsm/queue/delivery.h"
#include "fsm/queue/topic.h"
#include "fsm/queue/transition.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"
#include "wire/name.h"

#include <stdlib.h>

enum { ENDED_TEMPORARY_QUEUE_MS = 24 * 3600 * 1000 };

const struct policy *destination_policy(const struct fsm *fsm, struct destination *destination)
{
    if (destination->policy.generation != policies_generation(fsm->policies))
        policies_resolve(fsm->policies, destination->name, &destination->policy);
    return &destination->policy;
}

struct dedupe_rule destination_dedupe_rule(const struct fsm *fsm, struct destination *destination)
{
    const uint64_t *values = destination_policy(fsm, destination)->values;
    return (struct dedupe_rule){values[POLICY_DEDUPE_SIZE], values[POLICY_DEDUPE_WINDOW],
                                fsm->now_ms};
}

struct dedupe *destination_dedupe(const struct fsm *fsm, struct destination *destination)
{
    if (destination->dedupe == NULL)
        destination->dedupe = dedupe_new(fsm->hash_seed);
    return destination->dedupe;
}

void destination_open(struct destination *destination, struct sorted_array *array,
                      struct slice name, uint64_t id)
{
    *destination = (struct destination){.name = name_copy(name), .id = id, .due_ms = NEVER};
    list_init(&destination->changed);
    sorted_array_insert(array, sorted_array_seek(array, name), destination);
}

void destination_close(struct destination *destination, struct sorted_array *array)
{
    sorted_array_remove(array, sorted_array_seek(array, destination->name));
    list_remove(&destination->changed);
    if (destination->dedupe != NULL)
        dedupe_free(destination->dedupe);
    name_free(destination->name);
}

struct queue *queue_find(const struct fsm *fsm, struct slice name)
{
    if (fsm->last_queue != NULL && slice_equal(fsm->last_queue->base.name, name))
        return fsm->last_queue;
    return sorted_array_find(&fsm->queues, name);
}

struct queue *queue_by_id(const struct fsm *fsm, uint64_t id)
{
    return btree_target(btree_find(&fsm->queue_ids, key_of(id)));
}

enum refusal queue_check_new(const struct fsm *fsm, struct slice name, bool implicit,
                             struct problem *problem)
{
    if (!name_check(name, "queue name", problem))
        return REFUSAL_INVALID;
    struct policy policy;
    policies_resolve(fsm->policies, name, &policy);
    if (implicit && !policy.values[POLICY_AUTO_CREATE]) {
        problem_set(problem,
                    "there is no queue '%.*s', and auto-create is off; check the name, or run "
                    "qctl queue create",
                    SLICE_ARGS(name));
        return REFUSAL_NOT_FOUND;
    }
    if (implicit && fsm->version >= VERSION_1_1 && !name_check_foreign_syntax(name, problem))
        return REFUSAL_INVALID;
    if (fsm->queues.count < LIMIT_QUEUES)
        return REFUSAL_NONE;
    problem_set(problem, "the cluster has its limit of %d queues; delete some", LIMIT_QUEUES);
    return REFUSAL_LIMIT;
}

struct queue *queue_open(struct fsm *fsm, struct slice name, uint64_t id, struct session *session)
{
    struct queue *queue = must_alloc(sizeof *queue);
    destination_open(&queue->base, &fsm->queues, name, id);
    btree_link(&fsm->queue_ids, id, queue);
    list_init(&queue->consumers);
    list_init(&queue->scanning_consumers);
    list_init(&queue->subscriptions);
    list_init(&queue->session_link);
    list_init(&queue->unscanned);
    queue->session = session;
    if (session != NULL)
        list_append(&session->queues, &queue->session_link);
    return queue;
}

static struct dedupe_rule ended_rule(const struct fsm *fsm)
{
    return (struct dedupe_rule){.size = LIMIT_ENDED_TEMPORARY_QUEUES, .now_ms = fsm->now_ms};
}

/* The gateways never use a name twice, so theirs need not be remembered. */
static bool is_gateway_name(struct slice name)
{
    return pattern_matches(slice_of("temp.stomp.*.>"), name);
}

static bool has_ended_lately(const struct fsm *fsm, struct slice name)
{
    uint64_t ended_ms;
    return dedupe_find(fsm->ended_temporary_queues, ended_rule(fsm), name, &ended_ms) &&
           ended_ms + ENDED_TEMPORARY_QUEUE_MS > fsm->now_ms;
}

bool queue_has_ended(const struct fsm *fsm, struct slice name)
{
    return fsm->version >= VERSION_1_1 && (is_gateway_name(name) || has_ended_lately(fsm, name));
}

struct queue *queue_create(struct fsm *fsm, struct slice name, struct session *session)
{
    if (session == NULL && has_ended_lately(fsm, name))
        dedupe_add(fsm->ended_temporary_queues, ended_rule(fsm), name, 0);
    struct queue *queue = queue_open(fsm, name, ++fsm->last_id, session);
    subscription_add_virtual(fsm, queue);
    return queue;
}

enum refusal queue_use(struct fsm *fsm, struct slice name, struct queue **queue,
                       struct problem *problem)
{
    *queue = queue_find(fsm, name);
    if (*queue == NULL) {
        enum refusal refusal = queue_check_new(fsm, name, true, problem);
        if (refusal != REFUSAL_NONE)
            return refusal;
        *queue = queue_create(fsm, name, NULL);
    }
    fsm->last_queue = *queue;
    return REFUSAL_NONE;
}

void queue_delete(struct fsm *fsm, struct queue *queue)
{
    if (queue->session != NULL && fsm->version >= VERSION_1_1 && !is_gateway_name(queue->base.name))
        dedupe_add(fsm->ended_temporary_queues, ended_rule(fsm), queue->base.name, fsm->now_ms);
    queue_purge(fsm, queue);
    LIST_EACH(link, &queue->consumers)
    {
        consumer_lose_queue(fsm, CONTAINER_OF(link, struct consumer, queue_link));
    }
    LIST_EACH(link, &queue->subscriptions)
    {
        subscription_remove(fsm, CONTAINER_OF(link, struct subscription, queue_link));
    }
    fsm->stored_count -= queue->messages.count;
    fsm->stored_bytes -= queue->messages.bytes;
    timer_discard(fsm, &queue->messages.by_state[INDEX_HELD]);
    timer_discard(fsm, &queue->owners);
    message_index_clear(&queue->messages);
    btree_clear(&queue->members);
    btree_clear(&queue->proposed);
    delivery_set_dispatchable(fsm, queue, false);
    timer_set(fsm, TIMER_QUEUE, queue->base.id, queue, &queue->base.due_ms, NEVER);
    btree_take(&fsm->queue_ids, key_of(queue->base.id), NULL);
    list_remove(&queue->session_link);
    list_remove(&queue->unscanned);
    destination_close(&queue->base, &fsm->queues);
    fsm->last_queue = NULL;
    free(queue);
}

void queue_set_paused(struct fsm *fsm, struct queue *queue, bool paused)
{
    queue->paused = paused;
    queue_changed(fsm, queue);
}

uint64_t queue_purge(struct fsm *fsm, struct queue *queue)
{
    struct message_index *messages = &queue->messages;
    uint64_t purged = messages->count - messages->counts[COPY_HELD];
    fsm->stored_count -= purged;
    fsm->stored_bytes -= messages->bytes - messages->held_bytes;
    fsm->garbage += purged + messages->by_id.count;
    message_index_discard_waiting(messages, &fsm->trash);
    timer_discard(fsm, &queue->timers);
    timer_discard(fsm, &queue->members);
    struct copy held;
    for (uint64_t at = 0; message_index_next_in(messages, INDEX_HELD, at, &held);
         at = held.sort_key + 1)
        transition_join_group(queue, &held);
    LIST_EACH(link, &queue->consumers)
    {
        struct consumer *consumer = CONTAINER_OF(link, struct consumer, queue_link);
        timer_discard(fsm, &consumer->reserved);
        timer_discard(fsm, &consumer->seen);
        consumer_refresh(fsm, consumer);
    }
    queue_changed(fsm, queue);
    return purged;
}

bool queue_has_room(const struct fsm *fsm, struct queue *queue, uint64_t count, uint64_t bytes)
{
    const uint64_t *values = destination_policy(fsm, &queue->base)->values;
    return queue->messages.count + count <= values[POLICY_MAX_LENGTH] &&
           queue->messages.bytes + bytes <= values[POLICY_MAX_BYTES];
}

void queue_changed(struct fsm *fsm, struct queue *queue)
{
    if (list_empty(&queue->base.changed))
        list_append(&fsm->changed_queues, &queue->base.changed);
}

/* A copy arrives under the reference of the present record wherever that keeps arrivals rising,
 * which is what lets a plain one do without a reference of its own. */
void queue_enqueue(struct fsm *fsm, struct queue *queue, struct copy copy)
{
    message_index_rebase(&queue->messages, fsm->id_offset, fsm->now_ms);
    queue->last_arrival = greater(queue->last_arrival + 1, greater(fsm->ref, copy.ref));
    copy.sort_key = sort_key_of(sort_key_class(copy.sort_key), queue->last_arrival);
    transition_join_group(queue, &copy);
    if (copy.state == COPY_PARKED)
        transition_insert(fsm, queue, &copy);
    else
        transition_make_ready_at(fsm, queue, &copy, copy.state == COPY_DELAYED ? copy.until_ms : 0);
}

bool queue_remove(struct fsm *fsm, struct queue *queue, uint64_t sort_key, struct copy *copy)
{
    if (!transition_remove_waiting(fsm, queue, sort_key, copy))
        return false;
    transition_leave_queue(fsm, queue, copy);
    return true;
}

uint64_t queue_expiry_ms(const struct fsm *fsm, struct queue *queue, const struct message *message,
                         bool dead)
{
    uint64_t ttl_ms = message != NULL && message->has_ttl
                          ? message->ttl_ms
                          : policy_limit(destination_policy(fsm, &queue->base), POLICY_TTL, dead);
    if (ttl_ms == POLICY_NONE)
        return 0;
    return greater(fsm->now_ms + (message != NULL ? message->delay_ms : 0) + ttl_ms, 1);
}

bool queue_redrive(struct fsm *fsm, struct queue *from, uint64_t sort_key, struct queue *to,
                   uint64_t ttl_ms)
{
    struct copy old;
    if (!queue_remove(fsm, from, sort_key, &old))
        return false;
    struct copy copy = copy_afresh(&old);
    copy.history =
        copy_history_new(&(struct copy_history){.attempts = copy_envelope(&old).history});
    struct message lifetime = {.has_ttl = ttl_ms != POLICY_NONE, .ttl_ms = ttl_ms};
    copy.expires_ms = queue_expiry_ms(fsm, to, &lifetime, false);
    copy_history_release(old.history);
    queue_enqueue(fsm, to, copy);
    return true;
}
