#include "fsm/queue/dead_letter.h"

#include "fsm/queue/topic.h"
#include "fsm/queue/transition.h"
#include "wire/base/text.h"

enum { SHARED_FAILURES_MAX = 2 };

static struct past past_of(const struct copy *copy)
{
    return copy->past != NULL ? *copy->past : (struct past){0};
}

static void replace_past(struct copy *copy, const struct past *parts)
{
    struct past *past = past_new(parts);
    past_release(copy->past);
    copy->past = past;
}

/* A history with room for one more. */
static struct slice latest_attempts(struct slice history)
{
    struct reader in = reader_of(history);
    struct attempt attempt;
    size_t count = 0;
    while (attempt_next(&in, &attempt))
        count++;
    in = reader_of(history);
    for (; count >= LIMIT_HISTORY; count--)
        attempt_next(&in, &attempt);
    return get_rest(&in);
}

static void record_attempt(struct fsm *fsm, struct copy *copy, const struct attempt *attempt)
{
    struct past parts = past_of(copy);
    struct slice kept = latest_attempts(parts.history);
    fsm->scratch.size = 0;
    put_raw(&fsm->scratch, kept.data, kept.size);
    attempt_put(&fsm->scratch, attempt);
    parts.history = buffer_slice(&fsm->scratch);
    replace_past(copy, &parts);
}

size_t dead_fail(struct fsm *fsm, struct queue *queue, struct copy copy, struct slice consumer,
                 const struct failure *failure)
{
    record_attempt(fsm, &copy,
                   &(struct attempt){fsm->now_ms, failure->outcome, consumer,
                                     text_cut(failure->reason, LIMIT_REASON)});
    if (failure->outcome == OUTCOME_REJECTED)
        return dead_letter(fsm, queue, copy, DEAD_REJECTED);

    const struct policy *policy = destination_policy(fsm, &queue->as);
    bool used_up =
        copy.deliveries >= policy_limit(policy, POLICY_MAX_DELIVERIES, copy_is_dead(&copy));
    /* One that went alone has no excuse: whatever failed with it was not yet a suspect. */
    if (failure->shared && !copy.alone)
        copy.alone = ++copy.shared_failures >= SHARED_FAILURES_MAX || used_up;
    else if (used_up)
        return dead_letter(fsm, queue, copy, DEAD_MAX_DELIVERIES);

    uint64_t delay_ms = failure->delay_ms != NEVER
                            ? failure->delay_ms
                            : policy_retry_delay_ms(policy, copy.id, copy.deliveries);
    flow_return(fsm, queue, &copy, fsm->now_ms + delay_ms);
    return 1;
}

static bool has_died_in(struct slice graves, struct slice queue)
{
    uint64_t hash = name_hash(queue);
    for (size_t at = 0; at < graves.size; at += sizeof hash)
        if (load_u64(graves.data + at) == hash)
            return true;
    return false;
}

/* Its past as it leaves `queue`, or NULL if it has died too often to go on. */
static struct past *past_after_death(struct fsm *fsm, const struct queue *queue,
                                     const struct copy *copy, enum dead_cause cause)
{
    struct past parts = past_of(copy);
    if (parts.graves.size == PAST_GRAVES_MAX * sizeof(uint64_t))
        return NULL;
    fsm->scratch.size = 0;
    put_raw(&fsm->scratch, parts.graves.data, parts.graves.size);
    put_u64(&fsm->scratch, name_hash(queue->as.name));
    return past_new(&(struct past){.cause = cause,
                                   .dead_ms = fsm->now_ms,
                                   .origin = queue->as.name,
                                   .history = parts.history,
                                   .graves = buffer_slice(&fsm->scratch)});
}

static void bury(struct fsm *fsm, struct queue *grave, struct copy letter)
{
    past_retain(letter.past);
    letter.expires_ms = queue_expiry_ms(fsm, grave, NULL, true);
    grave->counters[COUNTER_DEAD_RECEIVED]++;
    queue_enqueue(fsm, grave, letter);
}

static size_t bury_in_queue(struct fsm *fsm, struct slice name, const struct copy *letter)
{
    if (has_died_in(letter->past->graves, name))
        return 0;
    struct queue *grave = queue_find(fsm, name);
    bury(fsm, grave != NULL ? grave : queue_create(fsm, name, NULL), *letter);
    return 1;
}

static size_t bury_in_topic(struct fsm *fsm, struct slice name, const struct copy *letter)
{
    fsm->scratch.size = 0;
    topic_route(fsm, name, NULL, NULL, &fsm->scratch);
    struct queue **queues = (struct queue **)(void *)fsm->scratch.data;
    size_t copies = 0;
    for (size_t i = 0; i < fsm->scratch.size / sizeof(struct queue *); i++) {
        if (!has_died_in(letter->past->graves, queues[i]->as.name)) {
            bury(fsm, queues[i], *letter);
            copies++;
        }
    }
    return copies;
}

static size_t bury_in_target(struct fsm *fsm, const struct queue *queue, struct target target,
                             const struct copy *letter)
{
    uint8_t name[LIMIT_NAME];
    if (target.kind == TARGET_TOPIC) {
        size_t copies = bury_in_topic(fsm, target_name(target, queue->as.name, name), letter);
        if (copies > 0)
            return copies;
        target = target_default();
    }
    return bury_in_queue(fsm, target_name(target, queue->as.name, name), letter);
}

/* A dead letter keeps its origin, so that a redrive still takes it home. */
static void park(struct fsm *fsm, struct queue *queue, struct copy *copy, struct past *death)
{
    if (!copy_is_dead(copy) && death != NULL)
        replace_past(copy, death);
    copy->state = COPY_PARKED;
    copy->until_ms = 0;
    copy->expires_ms = 0;
    flow_lay(fsm, queue, copy);
}

size_t dead_letter(struct fsm *fsm, struct queue *queue, struct copy copy, enum dead_cause cause)
{
    const struct policy *policy = destination_policy(fsm, &queue->as);
    struct target target = cause == DEAD_EXPIRED ? policy->expiry : policy->dead_letter;
    queue->counters[COUNTER_EXPIRED] += cause == DEAD_EXPIRED;
    flow_leave(fsm, queue, &copy);
    if (target.kind == TARGET_DISCARD ||
        (copy.non_persistent && !policy->values[POLICY_DEAD_LETTER_NON_PERSISTENT])) {
        queue->counters[COUNTER_DISCARDED]++;
        past_release(copy.past);
        return 0;
    }
    struct copy letter = copy_afresh(&copy);
    letter.past = past_after_death(fsm, queue, &copy, cause);
    size_t copies = letter.past != NULL ? bury_in_target(fsm, queue, target, &letter) : 0;
    if (copies > 0) {
        queue->counters[COUNTER_DEAD_LETTERED]++;
        past_release(copy.past);
    } else {
        park(fsm, queue, &copy, letter.past);
    }
    past_release(letter.past);
    return copies;
}
