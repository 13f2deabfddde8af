#include "fsm/admin/scan.h"

#include "fsm/selector/reason_kind.h"
#include "wire/base/text.h"

/* Effort is counted in steps of a selector over bytes of a message, at worst. */
enum { EFFORT_PER_COPY = 1024, EFFORT_PER_STEP = 4096 * EFFORT_PER_COPY };

bool scan_filter_check(struct task *task, const char *action)
{
    if (task_has(task, "selector") && text_trim(task_text(task, "selector")).size == 0)
        return task_refuse(task, REFUSAL_INVALID,
                           "the selector is empty; leave it out if you mean to %s everything",
                           action);
    /* An empty reason matches all that have never failed. */
    return !task_has(task, "reason") || task_text(task, "reason").size > 0 ||
           task_refuse(task, REFUSAL_INVALID,
                       "the reason is empty; leave it out if you mean to %s everything, or use the "
                       "selector 'dead_reason IS NULL'",
                       action);
}

bool scan_filter_open(struct scan_filter *filter, struct task *task)
{
    filter->by_reason = task_has(task, "reason");
    filter->reason = task_text(task, "reason");
    if (!task_selector(task, &filter->selector))
        return false;
    bool selects_reason = selector_reads_attempts(filter->selector);
    filter->reads_attempts = filter->by_reason || selects_reason;
    if (!selects_reason || task->fsm->version >= VERSION_1_1)
        return true;
    selector_free(filter->selector);
    return task_passed(task, fsm_refuse_newer("a selector with dead_reason", &task->problem));
}

bool scan_filter_takes_reason(const struct scan_filter *filter, struct slice attempts)
{
    if (!filter->by_reason)
        return true;
    uint8_t room[LIMIT_REASON];
    struct slice reason = attempts_last_reason(attempts);
    return slice_equal(reason, filter->reason) ||
           slice_equal(reason_kind(reason, room), filter->reason);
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
    scan->most = task_count(task, "count", UINT64_MAX);
    scan->found = cursor[SCAN_FOUND];
    scan->walk = (struct walk){.messages = &scan->queue->messages,
                               .order = scan->order,
                               .last_arrival = task->resumed ? cursor[SCAN_LAST_ARRIVAL]
                                                             : scan->queue->last_arrival};
    if (id_parse(task_text(task, "id"), &scan->walk.id))
        scan->walk.order = WALK_ONE_ID;
    walk_start(&scan->walk, cursor[SCAN_POSITION]);
    return scan_filter_open(&scan->filter, task);
}

static bool is_candidate(const struct scan *scan, const struct copy *copy)
{
    if (scan->walk.order == WALK_ONE_ID && copy->id != scan->walk.id)
        return false;
    if (scan->dead_only && !copy_is_dead(copy) && copy->state != COPY_PARKED)
        return false;
    return scan_filter_takes_reason(&scan->filter, copy_attempts(copy));
}

static bool is_selected(struct scan *scan)
{
    if (scan->damaged)
        return scan->filter.selector == NULL && scan->finds_damaged;
    if (scan->filter.selector == NULL)
        return true;
    const struct message *message = &scan->send.message;
    struct envelope envelope = copy_envelope(&scan->copy, scan->task->fsm->wall_offset_ms);
    scan->effort += (scan->send.encoded.size - message->body.size) *
                    selector_text(scan->filter.selector).size / 8;
    return selector_matches(scan->filter.selector, message, &envelope, scan->task->fsm->version);
}

bool scan_next(struct scan *scan)
{
    while (walk_copy(&scan->walk) && scan->effort < EFFORT_PER_STEP && scan->found < scan->most) {
        scan->copy = *walk_copy(&scan->walk);
        scan->reading = (scan->wants_attempts || scan->filter.reads_attempts) &&
                        !attempts_complete(scan->task->log, &scan->copy, &scan->history);
        if (scan->reading)
            return false;
        bool candidate = is_candidate(scan, &scan->copy);
        enum walk_fetched fetched = FETCHED;
        if (candidate && (scan->wants_messages || scan->filter.selector))
            fetched = walk_fetch(scan->task->log, &scan->copy, &scan->send);
        scan->damaged = fetched == FETCH_DAMAGED;
        scan->reading = fetched == FETCH_PENDING;
        if (scan->reading) {
            walk_read_ahead(scan->task->log, &scan->walk);
            return false;
        }
        walk_advance(&scan->walk);
        scan->effort += EFFORT_PER_COPY;
        if (candidate && is_selected(scan)) {
            scan->found += !scan->takes_copies || scan->copy.state != COPY_HELD;
            return true;
        }
    }
    return false;
}

void scan_close(struct scan *scan, bool satisfied)
{
    selector_free(scan->filter.selector);
    buffer_release(&scan->history.attempts);
    if (satisfied || scan->found >= scan->most || walk_copy(&scan->walk) == NULL)
        return;
    scan->task->waiting = scan->effort == 0;
    task_continue(scan->task,
                  &(struct cursor){.numbers = {[SCAN_QUEUE_ID] = scan->queue->base.id,
                                               [SCAN_LAST_ARRIVAL] = scan->walk.last_arrival,
                                               [SCAN_POSITION] = walk_position(&scan->walk),
                                               [SCAN_FOUND] = scan->found}});
}
