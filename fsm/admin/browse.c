/* The verbs that look at stored messages: peek, find and why. */
#include "fsm/admin/handlers.h"
#include "fsm/admin/search.h"

#include "fsm/queue/lease.h"
#include "wire/name.h"

static const char *state_name(enum copy_state state)
{
    switch (state) {
    case COPY_DELAYED:
        return "delayed";
    case COPY_PARKED:
        return "parked";
    case COPY_HELD:
        return "held";
    default:
        return "ready";
    }
}

static void put_message(const struct scan *scan)
{
    struct task *task = scan->task;
    const struct copy *copy = &scan->copy;
    const struct send *send = &scan->send;
    struct envelope envelope = copy_envelope(copy, task->fsm->wall_offset_ms);
    struct buffer message = {0};
    put_bytes(&message, scan->queue->base.name);
    envelope_put(&message, &envelope);
    put_bytes(&message, send->destination);
    put_raw(&message, send->encoded.data, send->encoded.size);
    field_put_bytes(&task->row, "message", FIELD_MESSAGE, buffer_slice(&message));
    buffer_release(&message);
    if (scan->damaged)
        field_put_boolean(&task->row, "damaged", true);
}

static void put_state(struct task *task, const struct copy *copy)
{
    field_put_string(&task->row, "state", slice_of(state_name(copy->state)));
    uint64_t until_ms = copy->until_ms;
    if (copy->state == COPY_HELD)
        field_put_string(&task->row, "holder", lease_holder(task->fsm, copy, &until_ms));
    if ((copy->state == COPY_HELD && until_ms != NEVER) || copy->state == COPY_DELAYED)
        task_put_count(task, "until_ms", time_shift(until_ms, task->fsm->wall_offset_ms));
}

bool read_peek(struct task *task)
{
    struct scan scan = {.order = WALK_BY_DELIVERY,
                        .wants_messages = true,
                        .finds_damaged = true,
                        .wants_attempts = true};
    if (!scan_open(&scan, task))
        return false;
    scan.most = lesser(scan.most, task_count(task, "limit", UINT64_MAX));
    while (!task_is_full(task) && scan_next(&scan)) {
        put_message(&scan);
        put_state(task, &scan.copy);
        task_end_row(task);
    }
    scan_close(&scan, false);
    return true;
}

/* A bit for each key that decided the copy's fate, or will. */
static uint32_t deciding_keys(const struct copy *copy, const struct message *message)
{
    uint32_t expiry = 1U << POLICY_EXPIRY | (message->has_ttl ? 0 : 1U << POLICY_TTL);
    uint32_t attempts = 1U << POLICY_MAX_DELIVERIES | 1U << POLICY_DEAD_LETTER;
    switch (copy->history ? copy->history->cause : DEAD_NOT) {
    case DEAD_MAX_DELIVERIES:
        return attempts;
    case DEAD_REJECTED:
        return 1U << POLICY_DEAD_LETTER;
    case DEAD_EXPIRED:
        return expiry;
    default:
        return attempts | 1U << POLICY_RETRY_DELAY | (copy->expires_ms ? expiry : 0);
    }
}

/* Appends a row for each of `keys`, as it was set for the queue at that time. */
static void put_settings_at(struct buffer *rows, const struct fsm *fsm, struct slice queue,
                            uint32_t keys, uint64_t time_ms)
{
    struct policies *then = policies_new(fsm->version);
    struct policy_setting settings[POLICY_KEY_COUNT];
    for (size_t position = 0; policies_next(fsm->policies, &position, settings);)
        if (pattern_matches(settings->pattern, queue))
            policies_set(then, settings);
    policy_changes_undo(&fsm->policy_changes, then, time_ms);
    policies_explain(then, queue, settings);
    struct buffer row = {0};
    for (unsigned key = 0; key < POLICY_KEY_COUNT; key++) {
        if (!(keys >> key & 1))
            continue;
        row.size = 0;
        setting_put(&row, &settings[key]);
        if (fsm->version == VERSION_1_0 ? time_ms != NEVER : time_ms < fsm->policy_changes.since_ms)
            field_put_string(
                &row, "note",
                slice_of("as far back as is on record; it may have been different then"));
        put_bytes(rows, buffer_slice(&row));
    }
    buffer_release(&row);
    policies_free(then);
}

/* The time to live was fixed when the message was sent, and the rest decided when it died. */
static void put_deciding_policy(struct task *task, const struct queue *queue,
                                const struct copy *copy, const struct message *message)
{
    bool dead = copy_is_dead(copy);
    struct slice name = dead ? copy->history->origin : queue->base.name;
    uint32_t keys = deciding_keys(copy, message), ttl = keys & 1U << POLICY_TTL;
    struct buffer rows = {0};
    put_settings_at(&rows, task->fsm, name, keys & ~ttl, dead ? copy->dead_ms : NEVER);
    if (ttl)
        put_settings_at(&rows, task->fsm, name, ttl, copy->timestamp_ms);
    field_put_bytes(&task->row, "policy", FIELD_ROWS, buffer_slice(&rows));
    buffer_release(&rows);
}

static void put_end(struct task *task, const struct queue *queue, const struct retained_copy *ended)
{
    const struct copy_end *end = &ended->end;
    uint64_t ended_ms = time_shift(ended->ended_ms, task->fsm->wall_offset_ms);
    field_put_boolean(&task->row, "retained", true);
    task_put_count(task, "ended_ms", ended_ms);
    if (end->name.size > 0)
        field_put_string(&task->row, "ended_by", end->name);
    if (end->user.size > 0)
        field_put_string(&task->row, "ended_user", end->user);
    if (end->cause != DEAD_NOT)
        field_put_string(&task->row, "ended_cause", slice_of(dead_cause_name(end->cause)));
    task_put_count(task, "retained_until_ms", ended_ms + queue_retain_ms(task->fsm, queue));
}

static void put_match(const struct scan *scan, const struct retained_copy *ended)
{
    static const char *const names[END_KINDS] = {"acked", "purged", "discarded"};
    put_message(scan);
    if (ended == NULL) {
        put_state(scan->task, &scan->copy);
        return;
    }
    field_put_string(&scan->task->row, "state", slice_of(names[ended->end.kind]));
    put_end(scan->task, scan->queue, ended);
}

static void report_found(const struct scan *scan, const struct retained_copy *ended)
{
    put_match(scan, ended);
    task_end_row(scan->task);
}

static void report_explained(const struct scan *scan, const struct retained_copy *ended)
{
    put_match(scan, ended);
    if (ended == NULL)
        put_deciding_policy(scan->task, scan->queue, &scan->copy, &scan->send.message);
    task_end_row(scan->task);
}

bool read_find(struct task *task)
{
    return search_step(task, report_found);
}

bool read_why(struct task *task)
{
    return search_step(task, report_explained);
}
