/* The verbs that take copies out of a queue: queue.purge, redrive and move. Their plan is the
 * queue's id, the next cursor, and each copy's sort key with its message's own time to live. A sort
 * key is never used twice but by an edit, for which plans wait. So apply has only to see whether
 * the copy is still there and not held. */
#include "fsm/admin/handlers.h"
#include "fsm/admin/scan.h"

#include "fsm/queue/move_edit.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/retention.h"
#include "wire/name.h"

enum { MATCHES_PER_STEP = 2048 };

static bool plan_matches(struct task *task, struct scan *scan, uint64_t limit)
{
    scan->takes_copies = true;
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
    return task_has(task, "selector") || task_has(task, "id") || task_has(task, "reason") ||
           task_has(task, "count");
}

bool plan_purge(struct task *task)
{
    if (!scan_filter_check(task, "purge"))
        return false;
    struct scan scan = {.order = WALK_BY_DELIVERY};
    /* A queue that retains has to look at each copy, and keeps its groups in order for a replay. */
    const struct queue *queue = queue_find(task->fsm, task_text(task, "queue"));
    bool retains = queue != NULL && queue_retain_ms(task->fsm, queue) > 0;
    if (!is_filtered(task))
        scan.order = WALK_BY_ARRIVAL;
    return !(is_filtered(task) || retains || task->resumed) ||
           plan_matches(task, &scan, MATCHES_PER_STEP);
}

/* How many copies a purge would take. `in` is NULL if it has no filter. */
static uint64_t count_purgeable(const struct queue *queue, struct reader *in)
{
    if (in == NULL)
        return queue->messages.count - queue->messages.counts[COPY_HELD];
    uint64_t count = 0;
    struct copy copy;
    for (uint64_t sort_key, ttl_ms; next_match(in, &sort_key, &ttl_ms);)
        count += message_index_find(&queue->messages, sort_key, &copy) && copy.state != COPY_HELD;
    return count;
}

static uint64_t purge_matches(const struct change *change, struct queue *queue, struct reader *in)
{
    struct fsm *fsm = change->fsm;
    struct copy_end end = {END_PURGED, DEAD_NOT, change->session->name, change->session->user};
    uint64_t purged = 0;
    for (uint64_t sort_key, ttl_ms; next_match(in, &sort_key, &ttl_ms);) {
        struct copy copy;
        if (queue_remove(fsm, queue, sort_key, &copy)) {
            retention_end_copy(fsm, queue, &copy, &end);
            purged++;
        }
    }
    return purged;
}

bool change_purge(struct task *task, const struct change *change)
{
    struct reader in;
    bool filtered = change->plan.size > 0;
    struct queue *queue = filtered ? open_plan(task, change, &in) : change_queue(task, change);
    if (queue == NULL)
        return false;
    task_put_count(task, "purged",
                   task_flag(task, "dry_run") ? count_purgeable(queue, filtered ? &in : NULL)
                   : filtered                 ? purge_matches(change, queue, &in)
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

static bool check_target(struct task *task, struct slice name)
{
    return task_may_queue(task, RIGHT_SEND, name) &&
           (queue_find(task->fsm, name) != NULL ||
            task_passed(task, queue_check_new(task->fsm, name, true, &task->problem)));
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
    if (redrive.from == NULL || (redrive.to.size > 0 && !check_target(task, redrive.to)))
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

bool plan_move(struct task *task)
{
    if (slice_equal(task_text(task, "queue"), task_text(task, "to")))
        return task_refuse(task, REFUSAL_INVALID,
                           "a queue cannot be moved onto itself; name another queue, or use qctl "
                           "redrive to send dead letters back");
    struct scan scan = {.order = WALK_BY_ARRIVAL,
                        .wants_messages = !task_flag(task, "dry_run"),
                        .finds_damaged = true};
    return scan_filter_check(task, "move") &&
           plan_matches(task, &scan, task_count(task, "limit", MATCHES_PER_STEP));
}

struct move {
    struct fsm *fsm;
    struct queue *from;
    struct slice to;
    bool dry_run;
    struct policy policy;  /* Of the target. */
    uint64_t count, bytes; /* What a dry run would have moved in all of its steps. */
};

/* False if the target has no room. */
static bool move_copy(struct move *move, const struct copy *copy, uint64_t ttl_ms)
{
    struct queue *to = queue_find(move->fsm, move->to);
    uint64_t count = move->count + (to != NULL ? to->messages.count : 0);
    uint64_t bytes = move->bytes + (to != NULL ? to->messages.bytes : 0);
    if (count >= move->policy.values[POLICY_MAX_LENGTH] ||
        bytes + copy->size > move->policy.values[POLICY_MAX_BYTES])
        return false;
    if (move->dry_run) {
        move->count++;
        move->bytes += copy->size;
    } else {
        queue_move(move->fsm, move->from, copy->sort_key,
                   to != NULL ? to : queue_create(move->fsm, move->to, NULL), ttl_ms);
    }
    return true;
}

/* The text of a dry run's cursor is its count and its bytes, so that it knows when the target would
 * be full. */
static void resume_dry_run(struct move *move, struct slice text)
{
    if (!id_parse(name_take_segment(&text), &move->count) || !id_parse(text, &move->bytes))
        move->count = move->bytes = 0;
}

static void continue_dry_run(const struct move *move, struct buffer *cursor)
{
    char digits[ID_TEXT_SIZE];
    put_raw(cursor, digits, id_format(move->count, digits));
    put_u8(cursor, '.');
    put_raw(cursor, digits, id_format(move->bytes, digits));
}

bool change_move(struct task *task, const struct change *change)
{
    struct reader in;
    struct move move = {.fsm = change->fsm,
                        .from = open_plan(task, change, &in),
                        .to = task_text(task, "to"),
                        .dry_run = task_flag(task, "dry_run")};
    if (move.from == NULL || !check_target(task, move.to))
        return false;
    policies_resolve(move.fsm->policies, move.to, &move.policy);
    if (move.dry_run)
        resume_dry_run(&move, task->cursor.text);
    uint64_t moved = 0, held = 0, full = 0;
    for (uint64_t sort_key, ttl_ms; next_match(&in, &sort_key, &ttl_ms);) {
        struct copy copy;
        if (!message_index_find(&move.from->messages, sort_key, &copy))
            continue;
        if (copy.state == COPY_HELD)
            held++;
        else if (move_copy(&move, &copy, ttl_ms))
            moved++;
        else
            full++;
    }
    if (move.dry_run && task->next_cursor.size > 0)
        continue_dry_run(&move, &task->next_cursor);
    task_put_count(task, "moved", moved);
    task_put_count(task, "stayed", held + full);
    task_put_count(task, "held", held);
    task_end_row(task);
    return true;
}
