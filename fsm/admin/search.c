#include "fsm/admin/search.h"

#include "wire/name.h"

enum { QUEUES_PER_STEP = 4096 };

/* The cursor's text names the queue. In place of that queue's id it says which part is next. */
enum { SEARCH_IN_RETAINED = SCAN_QUEUE_ID };

static void start_walk(struct scan *scan, const struct cursor *at)
{
    const struct queue *queue = scan->queue;
    const struct retained *retained = at->numbers[SEARCH_IN_RETAINED] ? &queue->retained : NULL;
    uint64_t last = at->numbers[SCAN_LAST_ARRIVAL], position = at->numbers[SCAN_POSITION];
    if (last == 0 && retained != NULL)
        position = retained_number_at(
            retained, queue_retains_since_ms(scan->task->fsm, queue, scan->task->now_ms));
    if (last == 0)
        last = retained != NULL ? retained->last_number : queue->last_arrival;
    scan->walk.messages = &queue->messages;
    scan->walk.retained = retained;
    scan->walk.last_arrival = last;
    walk_start(&scan->walk, position);
}

/* Returns whether the part is done. If not, moves `at` on to where the step has to end. */
static bool search_part(struct scan *scan, struct cursor *at, search_reporter *report)
{
    start_walk(scan, at);
    const struct retained *retained = scan->walk.retained;
    while (!task_is_full(scan->task) && scan_next(scan)) {
        struct retained_walk ended;
        if (retained != NULL)
            ended = retained_seek(retained, sort_key_arrival(scan->copy.sort_key));
        report(scan, retained != NULL ? &ended.row : NULL);
    }
    if (walk_copy(&scan->walk) == NULL)
        return true;
    at->numbers[SCAN_LAST_ARRIVAL] = scan->walk.last_arrival;
    at->numbers[SCAN_POSITION] = walk_position(&scan->walk);
    return false;
}

static bool search_queue(struct scan *scan, struct cursor *at, search_reporter *report)
{
    if (!at->numbers[SEARCH_IN_RETAINED]) {
        if (!search_part(scan, at, report))
            return false;
        *at = (struct cursor){.numbers[SEARCH_IN_RETAINED] = true, .text = at->text};
    }
    return scan->queue->retained.totals.count == 0 || search_part(scan, at, report);
}

static bool is_searched(const struct task *task, struct slice queue)
{
    struct slice pattern = task_text(task, "pattern");
    return (pattern.size == 0 || pattern_matches(pattern, queue)) &&
           task_can_access(task, RIGHT_BROWSE, queue);
}

/* To a caller who may look nowhere, an empty answer would say that a stored message is gone. */
static bool browses_anything(struct task *task)
{
    const struct session *session = session_find(task->fsm, task->caller->session);
    return rights_has_anywhere(task->fsm, task->caller, RIGHT_BROWSE) ||
           (session != NULL && !list_empty(&session->derived.queues)) ||
           task_may(task, RIGHT_BROWSE, EVERY_NAME);
}

bool search_step(struct task *task, search_reporter *report)
{
    struct scan scan = {.wants_messages = true,
                        .finds_damaged = true,
                        .wants_attempts = true,
                        .found = task->cursor.numbers[SCAN_FOUND],
                        .most = task_count(task, "count", UINT64_MAX),
                        .task = task};
    if (!browses_anything(task) || !scan_filter_open(&scan.filter, task))
        return false;
    if (id_parse(task_text(task, "id"), &scan.walk.id))
        scan.walk.order = WALK_ONE_ID;
    const struct sorted_array *queues = &task->fsm->queues;
    size_t first = sorted_array_seek(queues, task->cursor.text);
    for (size_t i = first; i < queues->count && scan.found < scan.most; i++) {
        scan.queue = queues->items[i];
        struct slice name = scan.queue->base.name;
        struct cursor at =
            slice_equal(name, task->cursor.text) ? task->cursor : (struct cursor){.text = name};
        if (i - first < QUEUES_PER_STEP &&
            (!is_searched(task, name) || search_queue(&scan, &at, report) ||
             scan.found >= scan.most))
            continue;
        task->waiting = scan.reading && scan.effort == 0;
        at.numbers[SCAN_FOUND] = scan.found;
        task_continue(task, &at);
        break;
    }
    scan_close(&scan, true);
    return true;
}
