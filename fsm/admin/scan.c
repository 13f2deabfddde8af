#include "fsm/admin/scan.h"

/* Effort is counted in steps of a selector over bytes of a message, at worst. */
enum { EFFORT_PER_COPY = 1024, EFFORT_PER_STEP = 4096 * EFFORT_PER_COPY };

struct slice copy_last_reason(const struct copy *copy)
{
    struct slice reason = {0};
    struct attempt attempt;
    struct reader in = reader_of(copy_attempts(copy));
    while (attempt_next(&in, &attempt))
        reason = attempt.reason.size > 0 ? attempt.reason : slice_of(outcome_name(attempt.outcome));
    return reason;
}

bool scan_open(struct scan *scan, struct task *task)
{
    const uint64_t *cursor = task->cursor.numbers;
    scan->task = task;
    scan->queue = task_queue(task);
    if (scan->queue == NULL)
        return false;
    if (task->resumed && cursor[SCAN_QUEUE_ID] != scan->queue->base.id)
        return task_refuse(task, REFUSAL_CONFLICT,
                           "'%.*s' is not the queue that this began on; start again",
                           SLICE_ARGS(scan->queue->base.name));
    scan->by_reason = task_has(task, "reason");
    scan->reason = task_text(task, "reason");
    scan->found = cursor[SCAN_FOUND];
    scan->walk = (struct walk){.messages = &scan->queue->messages,
                               .order = scan->order,
                               .last_arrival = task->resumed ? cursor[SCAN_LAST_ARRIVAL]
                                                             : scan->queue->last_arrival};
    if (id_parse(task_text(task, "id"), &scan->walk.id))
        scan->walk.order = WALK_ONE_ID;
    walk_start(&scan->walk, cursor[SCAN_POSITION]);
    return task_selector(task, &scan->selector);
}

static bool is_candidate(const struct scan *scan, const struct copy *copy)
{
    if (scan->dead_only && !copy_is_dead(copy) && copy->state != COPY_PARKED)
        return false;
    return !scan->by_reason || slice_equal(copy_last_reason(copy), scan->reason);
}

static bool is_selected(struct scan *scan)
{
    if (scan->damaged)
        return scan->selector == NULL && scan->finds_damaged;
    if (scan->selector == NULL)
        return true;
    const struct message *message = &scan->send.message;
    struct envelope envelope = copy_envelope(&scan->copy, scan->task->fsm->wall_offset_ms);
    scan->effort +=
        (scan->send.encoded.size - message->body.size) * selector_text(scan->selector).size / 8;
    return selector_matches(scan->selector, message, &envelope, scan->task->fsm->version);
}

bool scan_next(struct scan *scan)
{
    while (walk_copy(&scan->walk) && scan->effort < EFFORT_PER_STEP) {
        scan->copy = *walk_copy(&scan->walk);
        if ((scan->wants_attempts || scan->by_reason) &&
            !attempts_complete(scan->task->log, &scan->copy, &scan->history))
            return false;
        bool candidate = is_candidate(scan, &scan->copy);
        enum walk_fetched fetched = FETCHED;
        if (candidate && (scan->wants_messages || scan->selector))
            fetched = walk_fetch(scan->task->log, &scan->copy, &scan->send);
        scan->damaged = fetched == FETCH_DAMAGED;
        if (fetched == FETCH_PENDING) {
            walk_read_ahead(scan->task->log, &scan->walk);
            return false;
        }
        walk_advance(&scan->walk);
        scan->effort += EFFORT_PER_COPY;
        if (candidate && is_selected(scan)) {
            scan->found++;
            return true;
        }
    }
    return false;
}

void scan_close(struct scan *scan, bool satisfied)
{
    selector_free(scan->selector);
    buffer_release(&scan->history.attempts);
    if (satisfied || walk_copy(&scan->walk) == NULL)
        return;
    scan->task->waiting = scan->effort == 0;
    task_continue(scan->task,
                  &(struct cursor){.numbers = {[SCAN_QUEUE_ID] = scan->queue->base.id,
                                               [SCAN_LAST_ARRIVAL] = scan->walk.last_arrival,
                                               [SCAN_POSITION] = walk_position(&scan->walk),
                                               [SCAN_FOUND] = scan->found}});
}
