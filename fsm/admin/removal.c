/* The verbs that take copies out of a queue: queue.purge and redrive. Their plan is the queue's id,
 * the next cursor, and each copy's sort key with its message's own time to live. A sort key is
 * never used twice, so apply has only to see whether the copy is still there and not held. */
#include "fsm/admin/handlers.h"
#include "fsm/admin/scan.h"

#include "fsm/queue/queue.h"
#include "wire/base/text.h"

enum { MATCHES_PER_STEP = 2048 };

static bool plan_matches(struct task *task, struct scan *scan, uint64_t limit)
{
    if (!scan_open(scan, task))
        return false;
    struct buffer named = {0};
    for (uint64_t count = 0; count < lesser(limit, MATCHES_PER_STEP) && scan_next(scan); count++) {
        const struct message *message = &scan->send.message;
        put_u64(&named, scan->copy.sort_key);
        put_varint(&named, scan->wants_messages && message->has_ttl ? message->ttl_ms + 1 : 0);
    }
    scan_close(scan, false);
    put_varint(&task->plan, scan->queue->base.id);
    put_bytes(&task->plan, buffer_slice(&task->next_cursor));
    put_raw(&task->plan, named.data, named.size);
    buffer_release(&named);
    return true;
}

/* The queue that the plan is about; NULL after a refusal. Leaves `in` at the first sort key. */
static struct queue *open_plan(struct task *task, const struct change *change, struct reader *in)
{
    *in = reader_of(change->plan);
    struct queue *queue = queue_by_id(change->fsm, get_varint(in));
    struct slice cursor = get_bytes(in);
    put_raw(&task->next_cursor, cursor.data, cursor.size);
    if (queue == NULL)
        task_refuse(task, REFUSAL_NOT_FOUND, "the queue '%.*s' has just been deleted",
                    SLICE_ARGS(task_text(task, "queue")));
    return queue;
}

/* `ttl_ms` is POLICY_NONE for a message without its own. */
static bool next_match(struct reader *in, uint64_t *sort_key, uint64_t *ttl_ms)
{
    *sort_key = get_u64(in);
    *ttl_ms = get_varint(in) - 1;
    return !in->failed;
}

static bool is_filtered(const struct task *task)
{
    return task_has(task, "selector") || task_has(task, "id");
}

bool plan_purge(struct task *task)
{
    /* An unset variable in a script must not purge the whole queue. */
    if (task_has(task, "selector") && text_trim(task_text(task, "selector")).size == 0)
        return task_refuse(task, REFUSAL_INVALID,
                           "the selector is empty; leave it out if you mean to purge everything");
    struct scan scan = {.order = WALK_BY_DELIVERY};
    return !is_filtered(task) || plan_matches(task, &scan, MATCHES_PER_STEP);
}

static uint64_t purge_matches(struct fsm *fsm, struct queue *queue, struct reader *in)
{
    uint64_t purged = 0;
    for (uint64_t sort_key, ttl_ms; next_match(in, &sort_key, &ttl_ms);) {
        struct copy copy;
        if (queue_remove(fsm, queue, sort_key, &copy)) {
            copy_history_release(copy.history);
            purged++;
        }
    }
    return purged;
}

bool change_purge(struct task *task, const struct change *change)
{
    struct reader in;
    bool filtered = is_filtered(task);
    struct queue *queue = filtered ? open_plan(task, change, &in) : change_queue(task, change);
    if (queue == NULL)
        return false;
    task_put_count(task, "purged",
                   filtered ? purge_matches(change->fsm, queue, &in)
                            : queue_purge(change->fsm, queue));
    task_end_row(task);
    return true;
}

/* A redrive goes in order of arrival, so that a group keeps its order whatever its priorities. */
bool plan_redrive(struct task *task)
{
    struct scan scan = {
        .order = WALK_BY_ARRIVAL, .dead_only = true, .wants_messages = !task_flag(task, "dry_run")};
    return plan_matches(task, &scan, task_count(task, "limit", MATCHES_PER_STEP));
}

struct redrive {
    const struct task *task;
    struct fsm *fsm;
    struct queue *from;
    struct slice to; /* Empty for each copy's origin. */
    bool dry_run;
    uint64_t stamp;
};

/* Counts the copy against the queue's limits without moving it. */
static bool would_fit(const struct redrive *redrive, struct queue *queue, const struct copy *copy)
{
    if (queue->local.plan_stamp != redrive->stamp) {
        queue->local.plan_stamp = redrive->stamp;
        queue->local.planned_count = queue->local.planned_bytes = 0;
    }
    if (!queue_has_room(redrive->fsm, queue, queue->local.planned_count + 1,
                        queue->local.planned_bytes + copy->size))
        return false;
    queue->local.planned_count++;
    queue->local.planned_bytes += copy->size;
    return true;
}

static bool redrive_copy(const struct redrive *redrive, const struct copy *copy, uint64_t ttl_ms)
{
    struct fsm *fsm = redrive->fsm;
    if (copy->state == COPY_HELD)
        return false;
    struct slice origin = copy_is_dead(copy) ? copy->history->origin : redrive->from->base.name;
    if (redrive->to.size == 0 && !task_can_access(redrive->task, RIGHT_SEND, origin))
        return false;
    struct queue *to = queue_find(fsm, redrive->to.size > 0 ? redrive->to : origin);
    if (to == NULL && (redrive->to.size == 0 || redrive->dry_run))
        return redrive->to.size > 0;
    if (to == NULL)
        to = queue_create(fsm, redrive->to, NULL);
    if (redrive->dry_run)
        return to == redrive->from || would_fit(redrive, to, copy);
    return (to == redrive->from || queue_has_room(fsm, to, 1, copy->size)) &&
           queue_redrive(fsm, redrive->from, copy->sort_key, to, ttl_ms);
}

bool change_redrive(struct task *task, const struct change *change)
{
    struct fsm *fsm = change->fsm;
    struct reader in;
    struct redrive redrive = {task,
                              fsm,
                              open_plan(task, change, &in),
                              task_text(task, "to"),
                              task_flag(task, "dry_run"),
                              ++fsm->local.stamp};
    if (redrive.from == NULL ||
        (redrive.to.size > 0 && !task_may_queue(task, RIGHT_SEND, redrive.to)))
        return false;
    if (redrive.to.size > 0 && queue_find(fsm, redrive.to) == NULL &&
        !task_passed(task, queue_check_new(fsm, redrive.to, true, &task->problem)))
        return false;
    uint64_t redriven = 0, stayed = 0;
    for (uint64_t sort_key, ttl_ms; next_match(&in, &sort_key, &ttl_ms);) {
        struct copy copy;
        if (!message_index_find(&redrive.from->messages, sort_key, &copy))
            continue;
        if (redrive_copy(&redrive, &copy, ttl_ms))
            redriven++;
        else
            stayed++;
    }
    task_put_count(task, "redriven", redriven);
    task_put_count(task, "stayed", stayed);
    task_end_row(task);
    return true;
}
