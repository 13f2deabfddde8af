#include "fsm/queue/dead_letter.h"

#include "fsm/command.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/retention.h"
#include "fsm/queue/topic.h"
#include "fsm/queue/transition.h"
#include "wire/base/invariant.h"
#include "wire/base/text.h"

enum { SHARED_FAILURES_MAX = 2, ISOLATED_RETRIES_MAX = 6 };

static struct copy_history history_or_empty(const struct copy *copy)
{
    return copy->history != NULL ? *copy->history : (struct copy_history){0};
}

static void replace_history(struct copy *copy, const struct copy_history *parts)
{
    struct copy_history *history = copy_history_new(parts);
    copy_history_release(copy->history);
    copy->history = history;
}

static struct slice without_last_attempt(struct slice attempts)
{
    struct reader in = reader_of(attempts);
    size_t size = 0;
    for (struct attempt attempt; attempt_next(&in, &attempt) && in.left > 0;)
        size = attempts.size - in.left;
    return (struct slice){attempts.data, size};
}

void attempt_record(struct fsm *fsm, struct copy *copy, struct slice consumer,
                    const struct delivery_failure *failure, bool replaces)
{
    struct attempt attempt = {fsm_wall_ms(fsm), failure->outcome, consumer,
                              text_cut(failure->reason, LIMIT_REASON)};
    struct copy_history parts = history_or_empty(copy);
    if (replaces)
        parts.attempts = without_last_attempt(parts.attempts);
    struct buffer *scratch = &fsm->local.scratch;
    scratch->size = 0;
    attempt_put(scratch, &attempt);
    size_t size = scratch->size;
    buffer_reserve(scratch, parts.attempts.size + size);
    attempts_join(scratch, parts.attempts, buffer_slice(scratch));
    parts.attempts = (struct slice){scratch->data + size, scratch->size - size};
    replace_history(copy, &parts);
}

void attempts_apply_store(struct fsm *fsm, struct slice operation)
{
    struct stored_attempts stored = stored_attempts_get(operation);
    struct queue *queue = queue_by_id(fsm, stored.queue_id);
    struct copy copy;
    fsm->local.attempts_records++;
    if (queue == NULL || !message_index_find(&queue->messages, stored.sort_key, &copy))
        return;
    struct slice newer = copy_attempts(&copy), all = stored.attempts;
    if (copy.attempts_ref == stored.older_ref && newer.size == stored.newer_size &&
        newer.size > 0 && newer.size <= all.size &&
        slice_equal(newer, (struct slice){all.data + all.size - newer.size, newer.size}))
        transition_drop_attempts(fsm, queue, stored.sort_key, fsm->ref, all.size);
}

static bool is_loss(enum outcome outcome)
{
    return outcome == OUTCOME_CONSUMER_LOST || outcome == OUTCOME_LEASE_LAPSED;
}

/* A shared failure is charged to a copy only once the copy has failed in the same way by itself.
 * So a poison dies at its limit, and a bystander keeps all its attempts. */
static bool is_used_up(const struct policy *policy, const struct copy *copy, enum outcome outcome)
{
    uint64_t of_others =
        is_loss(outcome) ? copy->shared_failures - copy->shared_losses : copy->shared_losses;
    return copy->deliveries - lesser(of_others, copy->deliveries) >=
           policy_limit(policy, POLICY_MAX_DELIVERIES, copy_is_dead(copy));
}

/* Version 1.0.0 charged every shared failure, and blamed an isolated copy for any. */
static bool judge_as_1_0(const struct policy *policy, struct copy *copy, bool shared)
{
    bool used_up =
        copy->deliveries >= policy_limit(policy, POLICY_MAX_DELIVERIES, copy_is_dead(copy));
    if (!shared || copy->isolated)
        return used_up;
    copy->isolated = ++copy->shared_failures >= SHARED_FAILURES_MAX || used_up;
    return false;
}

/* Updates the copy's counts, and returns whether this failure was its last. */
static bool judge(const struct policy *policy, struct copy *copy,
                  const struct delivery_failure *failure)
{
    bool used_up = is_used_up(policy, copy, failure->outcome);
    copy->refused_commits = 0;
    if (failure->shared && !copy->isolated) {
        copy->shared_losses += is_loss(failure->outcome);
        copy->isolated = ++copy->shared_failures >= SHARED_FAILURES_MAX || used_up;
        return false;
    }
    /* The cause may be a message of another consumer of the same client. The retries are bounded,
     * since a program may be unable to work on one message without another. */
    if (failure->shared && copy->isolated_retries < ISOLATED_RETRIES_MAX) {
        copy->isolated_retries++;
        copy->deliveries--;
        copy->returned = true;
        return false;
    }
    return used_up;
}

size_t attempt_failed(struct fsm *fsm, struct queue *queue, struct copy copy, struct slice consumer,
                      const struct delivery_failure *failure)
{
    INVARIANT(copy.state == COPY_HELD && copy.deliveries > 0);
    attempt_record(fsm, &copy, consumer, failure, false);
    if (failure->outcome == OUTCOME_REJECTED)
        return dead_letter(fsm, queue, copy, DEAD_REJECTED);
    return attempt_conclude(fsm, queue, copy, failure);
}

size_t attempt_conclude(struct fsm *fsm, struct queue *queue, struct copy copy,
                        const struct delivery_failure *failure)
{
    const struct policy *policy = destination_policy(fsm, &queue->base);
    if (fsm->version == VERSION_1_0 ? judge_as_1_0(policy, &copy, failure->shared)
                                    : judge(policy, &copy, failure))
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

/* The copy's history as it leaves `queue`, or NULL if it has died too often to go on. */
static struct copy_history *history_after_death(struct fsm *fsm, const struct queue *queue,
                                                const struct copy *copy, enum dead_cause cause)
{
    struct copy_history parts = history_or_empty(copy);
    if (parts.visited_queues.size == VISITED_QUEUES_MAX * sizeof(uint64_t))
        return NULL;
    fsm->local.scratch.size = 0;
    put_raw(&fsm->local.scratch, parts.visited_queues.data, parts.visited_queues.size);
    put_u64(&fsm->local.scratch, name_hash(queue->base.name));
    return copy_history_new(
        &(struct copy_history){.cause = cause,

                               .origin = queue->base.name,
                               .attempts = parts.attempts,
                               .visited_queues = buffer_slice(&fsm->local.scratch)});
}

static void store_dead_letter(struct fsm *fsm, struct queue *target, struct copy letter)
{
    copy_history_retain(letter.history);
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
    fsm->local.scratch.size = 0;
    topic_route(fsm, name, 0, NULL, NULL, &fsm->local.scratch);
    struct queue **queues = (struct queue **)(void *)fsm->local.scratch.data;
    size_t copies = 0;
    for (size_t i = 0; i < fsm->local.scratch.size / sizeof(struct queue *); i++) {
        if (!has_died_in(letter->history->visited_queues, queues[i]->base.name)) {
            store_dead_letter(fsm, queues[i], *letter);
            copies++;
        }
    }
    return copies;
}

bool dead_letter_is_discarded_with_queue(const struct fsm *fsm, const struct queue *queue,
                                         struct target target)
{
    return queue->session != NULL && fsm->version >= VERSION_1_1 && !target_is_fixed(target);
}

static size_t store_in_target(struct fsm *fsm, const struct queue *queue, struct target target,
                              const struct copy *letter)
{
    uint8_t name[LIMIT_NAME];
    if (target.kind == TARGET_TOPIC) {
        size_t copies = store_in_topic(fsm, target_name(target, queue->base.name, name), letter);
        if (copies > 0 || dead_letter_is_discarded_with_queue(fsm, queue, target_default()))
            return copies;
        target = target_default();
    }
    return store_in_queue(fsm, target_name(target, queue->base.name, name), letter);
}

/* A dead letter keeps its origin, so that a redrive still takes it home. */
static void park(struct fsm *fsm, struct queue *queue, struct copy *copy,
                 struct copy_history *death)
{
    if (!copy_is_dead(copy) && death != NULL) {
        replace_history(copy, death);
        copy->dead_ms = fsm_wall_ms(fsm);
    }
    copy->state = COPY_PARKED;
    copy->until_ms = 0;
    copy->expires_ms = 0;
    transition_insert(fsm, queue, copy);
}

/* Unless the copy expired, its end was the doing of the consumer that failed last. */
static void discard(struct fsm *fsm, struct queue *queue, const struct copy *copy,
                    enum dead_cause cause)
{
    struct copy_end end = {.kind = END_DISCARDED, .cause = cause};
    struct reader in = reader_of(copy_attempts(copy));
    for (struct attempt attempt; cause != DEAD_EXPIRED && attempt_next(&in, &attempt);)
        end.name = attempt.consumer;
    queue->counters[COUNTER_DISCARDED]++;
    retention_end_copy(fsm, queue, copy, &end);
}

size_t dead_letter(struct fsm *fsm, struct queue *queue, struct copy copy, enum dead_cause cause)
{
    const struct policy *policy = destination_policy(fsm, &queue->base);
    struct target target = cause == DEAD_EXPIRED ? policy->expiry : policy->dead_letter;
    queue->counters[COUNTER_EXPIRED] += cause == DEAD_EXPIRED;
    transition_leave_queue(fsm, queue, &copy);
    if (target.kind == TARGET_DISCARD || dead_letter_is_discarded_with_queue(fsm, queue, target) ||
        (copy.non_persistent && !policy->values[POLICY_DEAD_LETTER_NON_PERSISTENT])) {
        discard(fsm, queue, &copy, cause);
        return 0;
    }
    struct copy letter = copy_afresh(&copy);
    letter.dead_ms = fsm_wall_ms(fsm);
    letter.history = history_after_death(fsm, queue, &copy, cause);
    size_t copies = letter.history != NULL ? store_in_target(fsm, queue, target, &letter) : 0;
    if (copies > 0) {
        queue->counters[COUNTER_DEAD_LETTERED]++;
        copy_history_release(copy.history);
    } else if (dead_letter_is_discarded_with_queue(fsm, queue, target_default())) {
        discard(fsm, queue, &copy, cause);
    } else {
        park(fsm, queue, &copy, letter.history);
    }
    copy_history_release(letter.history);
    return copies;
}
