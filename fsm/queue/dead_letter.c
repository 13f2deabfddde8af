#include "fsm/queue/dead_letter.h"

#include "fsm/queue/topic.h"
#include "fsm/queue/transition.h"
#include "wire/base/text.h"

enum { SHARED_FAILURES_MAX = 2 };

static struct history history_or_empty(const struct copy *copy)
{
    return copy->history != NULL ? *copy->history : (struct history){0};
}

static void replace_history(struct copy *copy, const struct history *parts)
{
    struct history *history = history_new(parts);
    history_release(copy->history);
    copy->history = history;
}

/* A history with room for one more. */
static struct slice latest_attempts(struct slice attempts)
{
    struct reader in = reader_of(attempts);
    struct attempt attempt;
    size_t count = 0;
    while (attempt_next(&in, &attempt))
        count++;
    in = reader_of(attempts);
    for (; count >= LIMIT_HISTORY; count--)
        attempt_next(&in, &attempt);
    return get_rest(&in);
}

static void record_attempt(struct fsm *fsm, struct copy *copy, const struct attempt *attempt)
{
    struct history parts = history_or_empty(copy);
    struct slice kept = latest_attempts(parts.attempts);
    fsm->scratch.size = 0;
    put_raw(&fsm->scratch, kept.data, kept.size);
    attempt_put(&fsm->scratch, attempt);
    parts.attempts = buffer_slice(&fsm->scratch);
    replace_history(copy, &parts);
}

size_t attempt_failed(struct fsm *fsm, struct queue *queue, struct copy copy, struct slice consumer,
                      const struct delivery_failure *failure)
{
    record_attempt(fsm, &copy,
                   &(struct attempt){fsm->now_ms, failure->outcome, consumer,
                                     text_cut(failure->reason, LIMIT_REASON)});
    if (failure->outcome == OUTCOME_REJECTED)
        return dead_letter(fsm, queue, copy, DEAD_REJECTED);

    const struct policy *policy = destination_policy(fsm, &queue->base);
    bool used_up =
        copy.deliveries >= policy_limit(policy, POLICY_MAX_DELIVERIES, copy_is_dead(&copy));
    /* One that went alone has no excuse: whatever failed with it was not yet a suspect. */
    if (failure->shared && !copy.isolated)
        copy.isolated = ++copy.shared_failures >= SHARED_FAILURES_MAX || used_up;
    else if (used_up)
        return dead_letter(fsm, queue, copy, DEAD_MAX_DELIVERIES);

    uint64_t delay_ms = failure->delay_ms != NEVER
                            ? failure->delay_ms
                            : policy_retry_delay_ms(policy, copy.id, copy.deliveries);
    transition_make_ready_at(fsm, queue, &copy, fsm->now_ms + delay_ms);
    return 1;
}

static bool has_died_in(struct slice visited_queues, struct slice queue)
{
    uint64_t hash = name_hash(queue);
    for (size_t at = 0; at < visited_queues.size; at += sizeof hash)
        if (load_u64(visited_queues.data + at) == hash)
            return true;
    return false;
}

/* Its past as it leaves `queue`, or NULL if it has died too often to go on. */
static struct history *history_after_death(struct fsm *fsm, const struct queue *queue,
                                           const struct copy *copy, enum dead_cause cause)
{
    struct history parts = history_or_empty(copy);
    if (parts.visited_queues.size == VISITED_QUEUES_MAX * sizeof(uint64_t))
        return NULL;
    fsm->scratch.size = 0;
    put_raw(&fsm->scratch, parts.visited_queues.data, parts.visited_queues.size);
    put_u64(&fsm->scratch, name_hash(queue->base.name));
    return history_new(&(struct history){.cause = cause,
                                         .dead_ms = fsm->now_ms,
                                         .origin = queue->base.name,
                                         .attempts = parts.attempts,
                                         .visited_queues = buffer_slice(&fsm->scratch)});
}

static void store_dead_letter(struct fsm *fsm, struct queue *target, struct copy letter)
{
    history_retain(letter.history);
    letter.expires_ms = queue_expiry_ms(fsm, target, NULL, true);
    target->counters[COUNTER_DEAD_RECEIVED]++;
    queue_enqueue(fsm, target, letter);
}

static size_t store_in_queue(struct fsm *fsm, struct slice name, const struct copy *letter)
{
    if (has_died_in(letter->history->visited_queues, name))
        return 0;
    struct queue *target = queue_find(fsm, name);
    store_dead_letter(fsm, target != NULL ? target : queue_create(fsm, name, NULL), *letter);
    return 1;
}

static size_t store_in_topic(struct fsm *fsm, struct slice name, const struct copy *letter)
{
    fsm->scratch.size = 0;
    topic_route(fsm, name, NULL, NULL, &fsm->scratch);
    struct queue **queues = (struct queue **)(void *)fsm->scratch.data;
    size_t copies = 0;
    for (size_t i = 0; i < fsm->scratch.size / sizeof(struct queue *); i++) {
        if (!has_died_in(letter->history->visited_queues, queues[i]->base.name)) {
            store_dead_letter(fsm, queues[i], *letter);
            copies++;
        }
    }
    return copies;
}

static size_t store_in_target(struct fsm *fsm, const struct queue *queue, struct target target,
                              const struct copy *letter)
{
    uint8_t name[LIMIT_NAME];
    if (target.kind == TARGET_TOPIC) {
        size_t copies = store_in_topic(fsm, target_name(target, queue->base.name, name), letter);
        if (copies > 0)
            return copies;
        target = target_default();
    }
    return store_in_queue(fsm, target_name(target, queue->base.name, name), letter);
}

/* A dead letter keeps its origin, so that a redrive still takes it home. */
static void park(struct fsm *fsm, struct queue *queue, struct copy *copy, struct history *death)
{
    if (!copy_is_dead(copy) && death != NULL)
        replace_history(copy, death);
    copy->state = COPY_PARKED;
    copy->until_ms = 0;
    copy->expires_ms = 0;
    transition_insert(fsm, queue, copy);
}

size_t dead_letter(struct fsm *fsm, struct queue *queue, struct copy copy, enum dead_cause cause)
{
    const struct policy *policy = destination_policy(fsm, &queue->base);
    struct target target = cause == DEAD_EXPIRED ? policy->expiry : policy->dead_letter;
    queue->counters[COUNTER_EXPIRED] += cause == DEAD_EXPIRED;
    transition_leave_queue(fsm, queue, &copy);
    if (target.kind == TARGET_DISCARD ||
        (copy.non_persistent && !policy->values[POLICY_DEAD_LETTER_NON_PERSISTENT])) {
        queue->counters[COUNTER_DISCARDED]++;
        history_release(copy.history);
        return 0;
    }
    struct copy letter = copy_afresh(&copy);
    letter.history = history_after_death(fsm, queue, &copy, cause);
    size_t copies = letter.history != NULL ? store_in_target(fsm, queue, target, &letter) : 0;
    if (copies > 0) {
        queue->counters[COUNTER_DEAD_LETTERED]++;
        history_release(copy.history);
    } else {
        park(fsm, queue, &copy, letter.history);
    }
    history_release(letter.history);
    return copies;
}
