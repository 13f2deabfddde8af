/* The verbs that list, show, make, pause and delete queues. */
#include "fsm/admin/handlers.h"

#include "fsm/queue/ending.h"
#include "fsm/queue/queue.h"
#include "wire/base/alloc.h"
#include "wire/name.h"

enum { QUEUES_PER_STEP = 1000 };

static const char *const counter_names[COUNTER_COUNT] = {
    [COUNTER_SENT] = "sent",
    [COUNTER_ACKED] = "acked",
    [COUNTER_REDELIVERED] = "redelivered",
    [COUNTER_DUPLICATES] = "duplicates",
    [COUNTER_EXPIRED] = "expired",
    [COUNTER_DEAD_LETTERED] = "dead_lettered",
    [COUNTER_DISCARDED] = "discarded",
    [COUNTER_DEAD_RECEIVED] = "dead_received",
};

/* The age of the oldest message, which is the first arrival of one of the priorities. */
static uint64_t oldest_age_ms(const struct message_index *messages, uint64_t now_ms)
{
    uint64_t oldest_ms = now_ms;
    struct copy copy;
    for (unsigned priority_class = 0;
         priority_class < PRIORITY_CLASSES &&
         message_index_next(messages, sort_key_of(priority_class, 0), &copy);
         priority_class = sort_key_class(copy.sort_key) + 1)
        oldest_ms = lesser(oldest_ms, copy.timestamp_ms);
    return now_ms - oldest_ms;
}

static struct dedupe_extent dedupe_extent_of(const struct task *task, const struct queue *queue)
{
    if (dedupe_is_empty(queue->base.dedupe))
        return (struct dedupe_extent){0};
    struct dedupe_rule rule = destination_dedupe_rule(task->fsm, &queue->base);
    rule.now_ms = task->now_ms;
    return dedupe_measure(queue->base.dedupe, rule);
}

/* The longest that any consumer has been on its oldest delivery. */
static uint64_t oldest_held_ms(const struct task *task, const struct queue *queue)
{
    uint64_t since_ms = task->now_ms;
    LIST_EACH(link, &queue->derived.consumers)
    {
        const struct consumer *consumer = CONTAINER_OF(link, struct consumer, derived.queue_link);
        if (consumer->held.count > 0 && consumer->oldest_since_ms != 0)
            since_ms = lesser(since_ms, consumer->oldest_since_ms);
    }
    return task->now_ms - since_ms;
}

static void put_queue(struct task *task, const struct queue *queue)
{
    const struct message_index *messages = &queue->messages;
    const uint64_t *counts = messages->counts;
    struct dedupe_extent dedupe = dedupe_extent_of(task, queue);
    field_put_string(&task->row, "name", queue->base.name);
    task_put_count(task, "ready",
                   counts[COPY_READY] + counts[COPY_ISOLATED] + counts[COPY_RESERVED] +
                       counts[COPY_BLOCKED]);
    task_put_count(task, "delayed", counts[COPY_DELAYED]);
    task_put_count(task, "held", counts[COPY_HELD]);
    task_put_count(task, "parked", counts[COPY_PARKED]);
    task_put_count(task, "consumers", queue->derived.consumer_count);
    task_put_count(task, "oldest_age_ms",
                   oldest_age_ms(messages, time_shift(task->now_ms, task->fsm->wall_offset_ms)));
    task_put_count(task, "oldest_held_ms", oldest_held_ms(task, queue));
    task_put_count(task, "bytes", messages->bytes);
    field_put_boolean(&task->row, "paused", queue->paused);
    field_put_boolean(&task->row, "temporary", queue->session != NULL);
    task_put_count(task, "dedupe_ids", dedupe.ids);
    task_put_count(task, "dedupe_covers_ms", dedupe.covers_ms);
    task_put_count(task, "retained", queue->retained.totals.count);
    task_put_count(task, "retained_bytes", queue->retained.totals.bytes);
    task_put_count(task, "retained_evicted", queue->retained.evicted);
    for (size_t counter = 0; counter < COUNTER_COUNT; counter++)
        task_put_count(task, counter_names[counter], queue->counters[counter]);
    task_end_row(task);
}

bool read_queue_list(struct task *task)
{
    if (task->fsm->restoring)
        return true;
    const struct sorted_array *queues = &task->fsm->queues;
    struct slice pattern = task_text(task, "pattern");
    size_t first = sorted_array_seek(queues, task->cursor.text);
    for (size_t at = first; at < queues->count; at++) {
        const struct queue *queue = queues->items[at];
        if (at - first == QUEUES_PER_STEP) {
            task_continue(task, &(struct cursor){.text = queue->base.name});
            break;
        }
        if ((pattern.size == 0 || pattern_matches(pattern, queue->base.name)) &&
            task_can_access(task, RIGHTS_ANY, queue->base.name))
            put_queue(task, queue);
    }
    return true;
}

bool read_queue_show(struct task *task)
{
    const struct queue *queue = task_queue(task);
    if (queue)
        put_queue(task, queue);
    return queue != NULL;
}

bool change_queue_create(struct task *task, const struct change *change)
{
    struct slice name = task_text(task, "queue");
    struct session *owner = task_flag(task, "temporary") ? change->session : NULL;
    if (owner ? !task_passed(task,
                             rights_check_temporary(task->fsm, task->caller, name, &task->problem))
              : !task_may_queue(task, RIGHT_ADMIN, name))
        return false;
    const struct queue *existing = queue_find(change->fsm, name);
    if (existing && existing->session != owner)
        return task_refuse(task, REFUSAL_CONFLICT, "'%.*s' exists as %s; choose another name",
                           SLICE_ARGS(name),
                           existing->session ? "a client's temporary queue" : "a lasting queue");
    if (existing == NULL) {
        if (!task_passed(task, queue_check_new(change->fsm, name, false, &task->problem)))
            return false;
        queue_create(change->fsm, name, owner);
    }
    field_put_boolean(&task->row, "created", existing == NULL);
    task_end_row(task);
    return true;
}

static bool set_paused(struct task *task, const struct change *change, bool paused)
{
    struct queue *queue = change_queue(task, change);
    if (queue)
        queue_set_paused(change->fsm, queue, paused);
    return queue != NULL;
}

bool change_queue_pause(struct task *task, const struct change *change)
{
    return set_paused(task, change, true);
}

bool change_queue_resume(struct task *task, const struct change *change)
{
    return set_paused(task, change, false);
}

bool change_queue_delete(struct task *task, const struct change *change)
{
    struct queue *queue = change_queue(task, change);
    /* A temporary queue ends with its client in any case, and with it all that was sent there. */
    if (queue == NULL || (queue->session == NULL && !task_check_no_branch(task, queue)))
        return false;
    if (task_flag(task, "if_unused") && queue->derived.consumer_count > 0)
        return task_refuse(task, REFUSAL_CONFLICT, "'%.*s' has consumers; close them first",
                           SLICE_ARGS(queue->base.name));
    queue_delete(change->fsm, queue);
    return true;
}
