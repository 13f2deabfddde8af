#include "fsm/queue/queue.h"

#include "fsm/effects.h"
#include "fsm/queue/destination.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/topic.h"
#include "fsm/queue/transition.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"
#include "wire/name.h"

#include <stdlib.h>

enum { ENDED_TEMPORARY_QUEUE_MS = 24 * 3600 * 1000 };

enum refusal queue_check_new(const struct fsm *fsm, struct slice name, bool implicit,
                             struct problem *problem)
{
    if (!name_check(name, "queue name", problem))
        return REFUSAL_INVALID;
    if (implicit && queue_has_ended(fsm, name)) {
        problem_set(problem,
                    "the temporary queue '%.*s' has ended; create it again, or use another name",
                    SLICE_ARGS(name));
        return REFUSAL_NOT_FOUND;
    }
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
    btree_link(&fsm->derived.queue_ids, id, queue);
    list_init(&queue->derived.consumers);
    list_init(&queue->derived.passing_consumers);
    list_init(&queue->derived.subscriptions);
    list_init(&queue->derived.session_link);

    queue->session = session;
    if (session != NULL)
        list_append(&session->derived.queues, &queue->derived.session_link);
    queue_announce(fsm, queue, true);
    return queue;
}

static struct dedupe_rule ended_rule(const struct fsm *fsm)
{
    return (struct dedupe_rule){.size = LIMIT_ENDED_TEMPORARY_QUEUES, .now_ms = fsm->now_ms};
}

/* A gateway's name belongs to one client for ever, so it need not be remembered. */
static bool is_gateway_name(struct slice name)
{
    return pattern_matches(slice_of("temp.stomp.*.>"), name) ||
           pattern_matches(slice_of("temp.openwire.*.>"), name);
}

static bool has_ended_lately(const struct fsm *fsm, struct slice name)
{
    uint64_t ended_ms;
    return dedupe_find(fsm->ended_temporary_queues, ended_rule(fsm), name, &ended_ms) &&
           ended_ms + ENDED_TEMPORARY_QUEUE_MS > fsm->now_ms;
}

void queue_remember_end(struct fsm *fsm, const struct queue *queue)
{
    if (queue->session != NULL && fsm->version >= VERSION_1_1 && !is_gateway_name(queue->base.name))
        dedupe_add(fsm->ended_temporary_queues, ended_rule(fsm), queue->base.name, fsm->now_ms);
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
    fsm->local.last_queue = *queue;
    return REFUSAL_NONE;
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
    transition_count_queue(fsm, queue, -1);
    fsm->garbage += purged + messages->by_id.count;
    message_index_discard_waiting(messages, &fsm->local.trash);
    transition_count_queue(fsm, queue, 1);
    timer_discard(fsm, &queue->derived.timers);
    timer_discard(fsm, &queue->derived.members);
    struct copy held;
    for (uint64_t at = 0; message_index_next_in(messages, INDEX_HELD, at, &held);
         at = held.sort_key + 1) {
        /* A snapshot that was loaded only in part may have brought the copy without its lease. */
        const struct consumer *holder = lease_consumer(fsm, held.tag);
        if (holder == NULL || !holder->whole_groups)
            transition_join_group(queue, &held);
    }
    LIST_EACH(link, &queue->derived.consumers)
    {
        struct consumer *consumer = CONTAINER_OF(link, struct consumer, derived.queue_link);
        timer_discard(fsm, &consumer->derived.reserved);
        timer_discard(fsm, &consumer->seen);
        consumer_refresh(fsm, consumer);
    }
    queue_changed(fsm, queue);
    return purged;
}

/* A copy's arrival number is the reference of the present record wherever that keeps arrivals
 * rising. That lets a plain copy do without a reference of its own. */
void queue_enqueue_in_place(struct fsm *fsm, struct queue *queue, struct copy *copy)
{
    message_index_rebase(&queue->messages, fsm->id_offset, fsm_wall_ms(fsm));
    uint64_t arrival = fsm->restoring ? copy->ref : greater(fsm->ref, copy->ref);
    queue->last_arrival = greater(queue->last_arrival + 1, arrival);
    copy->sort_key = sort_key_of(sort_key_class(copy->sort_key), queue->last_arrival);
    if (transition_insert_plain(fsm, queue, copy))
        return;
    transition_join_group(queue, copy);
    if (copy->state == COPY_PARKED)
        transition_insert(fsm, queue, copy);
    else
        transition_make_ready_at(fsm, queue, copy,
                                 copy->state == COPY_DELAYED ? copy->until_ms : 0);
}

bool queue_remove(struct fsm *fsm, struct queue *queue, uint64_t sort_key, struct copy *copy)
{
    if (!transition_remove_waiting(fsm, queue, sort_key, copy))
        return false;
    transition_leave_queue(fsm, queue, copy);
    return true;
}

bool queue_redrive(struct fsm *fsm, struct queue *from, uint64_t sort_key, struct queue *to,
                   uint64_t ttl_ms)
{
    struct copy old;
    if (!queue_remove(fsm, from, sort_key, &old))
        return false;
    struct copy copy = copy_afresh(&old);
    copy.history = copy_history_new(&(struct copy_history){.attempts = copy_attempts(&old)});
    struct message lifetime = {.has_ttl = ttl_ms != POLICY_NONE, .ttl_ms = ttl_ms};
    copy.expires_ms = queue_expiry_ms(fsm, to, &lifetime, false);
    copy_history_release(old.history);
    queue_enqueue(fsm, to, copy);
    return true;
}
