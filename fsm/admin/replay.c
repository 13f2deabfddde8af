/* The verb replay, which puts retained copies back in their queue. A copy that goes back is
 * retained no longer, so no repeat can put it back twice.
 *
 * The plan is the queue's id, the next cursor, the period in wall time, and each copy's number with
 * its message's own time to live. Numbers rise, and none is used twice. */
#include "fsm/admin/handlers.h"
#include "fsm/admin/scan.h"

#include "fsm/queue/queue.h"
#include "fsm/queue/retention.h"
#include "wire/base/text.h"
#include "wire/base/timestamp.h"
#include "wire/base/units.h"
#include "wire/name.h"

enum { MATCHES_PER_STEP = 2048, QUOTED_MAX = 64 };

/* Leaves `*wall_ms` alone if the argument is absent. */
static bool parse_time(struct task *task, const char *name, uint64_t now_ms, uint64_t *wall_ms)
{
    struct slice text = task_text(task, name);
    struct problem problem;
    uint64_t age_ms;
    if (!task_has(task, name) || timestamp_parse(text, false, wall_ms))
        return true;
    if (!units_parse_duration(text, &age_ms, &problem))
        return task_refuse(task, REFUSAL_INVALID,
                           "%s must be an age such as 30m, or a time such as "
                           "2026-12-29T07:30:00Z, not '%.*s'",
                           name, SLICE_ARGS(text_cut(text, QUOTED_MAX)));
    *wall_ms = now_ms - lesser(age_ms, now_ms);
    return true;
}

struct replay_period {
    uint64_t since_ms, until_ms;
};

static bool parse_period(struct task *task, struct replay_period *period)
{
    uint64_t now_ms = time_shift(task->now_ms, task->fsm->wall_offset_ms);
    *period = (struct replay_period){0, now_ms};
    if (!task_has(task, "since") && !task_has(task, "id"))
        return task_refuse(task, REFUSAL_INVALID, "replay needs 'since', such as 30m, or an 'id'");
    if (!parse_time(task, "since", now_ms, &period->since_ms) ||
        !parse_time(task, "until", now_ms, &period->until_ms))
        return false;
    period->until_ms = lesser(period->until_ms, now_ms);
    return period->since_ms <= period->until_ms ||
           task_refuse(task, REFUSAL_INVALID, "'since' lies %s; give an earlier time",
                       period->since_ms > now_ms ? "in the future" : "after 'until'");
}

static bool check_replay(struct task *task, const struct queue *queue)
{
    if (queue_retain_ms(task->fsm, queue) == 0)
        return task_refuse(task, REFUSAL_CONFLICT,
                           "'%.*s' retains nothing; for next time, give it the policy retain=1d",
                           SLICE_ARGS(queue->base.name));
    if (!scan_filter_check(task, "replay"))
        return false;
    /* A copy takes more memory in its queue than it does while it is retained. */
    return task_flag(task, "dry_run") || task->log->room(task->log->context).memory_excess == 0 ||
           task_refuse(task, REFUSAL_DISK_FULL,
                       "memory is nearly full; consume messages, and replay the rest then");
}

/* Turns the scan to the retained copies. The first step fixes which of them the period takes in. */
static bool start_walk(struct scan *scan, struct replay_period *period)
{
    struct task *task = scan->task;
    const struct retained *retained = &scan->queue->retained;
    uint64_t position = task->cursor.numbers[SCAN_POSITION];
    if (!task->resumed) {
        if (!parse_period(task, period))
            return false;
        int64_t offset_ms = -task->fsm->wall_offset_ms;
        position = retained_number_at(
            retained, greater(time_shift(period->since_ms, offset_ms),
                              queue_retains_since_ms(task->fsm, scan->queue, task->now_ms)));
        scan->walk.last_arrival =
            retained_number_at(retained, time_shift(period->until_ms, offset_ms) + 1) - 1;
    }
    scan->walk.retained = retained;
    walk_start(&scan->walk, position);
    return true;
}

bool plan_replay(struct task *task)
{
    struct scan scan = {.wants_messages = !task_flag(task, "dry_run")};
    struct replay_period period = {0};
    struct buffer matches = {0};
    if (!scan_open(&scan, task))
        return false;
    bool valid = check_replay(task, scan.queue) && start_walk(&scan, &period);
    for (size_t count = 0; valid && count < MATCHES_PER_STEP && scan_next(&scan); count++) {
        const struct message *message = &scan.send.message;
        put_varint(&matches, sort_key_arrival(scan.copy.sort_key));
        put_varint(&matches, scan.wants_messages && message->has_ttl ? message->ttl_ms + 1 : 0);
    }
    scan_close(&scan, !valid);
    put_varint(&task->plan, scan.queue->base.id);
    put_bytes(&task->plan, buffer_slice(&task->next_cursor));
    put_varint(&task->plan, period.since_ms);
    put_varint(&task->plan, period.until_ms);
    put_raw(&task->plan, matches.data, matches.size);
    buffer_release(&matches);
    return valid;
}

struct replay {
    struct fsm *fsm;
    struct queue *queue;
    bool dry_run;
    struct reader matches;
    uint64_t number, ttl_ms; /* The next match; NEVER after the last. */
    uint64_t replayed, stayed;
    uint64_t planned_count, planned_bytes; /* What a dry run would have added, in all its steps. */
};

static void next_match(struct replay *replay)
{
    replay->number = replay->matches.left > 0 ? get_varint(&replay->matches) : NEVER;
    replay->ttl_ms = get_varint(&replay->matches) - 1;
}

/* A dead letter stays one, and a delay that has not run out goes on. */
static void put_back(const struct replay *replay, const struct retained_copy *row)
{
    struct fsm *fsm = replay->fsm;
    struct copy_history parts;
    struct copy old = retained_unpack(row, &parts), copy = copy_afresh(&old);
    struct message lifetime = {.has_ttl = replay->ttl_ms != POLICY_NONE,
                               .ttl_ms = replay->ttl_ms,
                               .delay_ms = old.until_ms - lesser(old.until_ms, fsm->now_ms)};
    bool dead = copy_is_dead(&old);
    copy.history = old.history != NULL ? copy_history_new(old.history) : NULL;
    copy.dead_ms = old.dead_ms;
    copy.state = old.state;
    copy.until_ms = old.until_ms;
    if (copy.state != COPY_PARKED)
        copy.expires_ms = queue_expiry_ms(fsm, replay->queue, dead ? NULL : &lifetime, dead);
    queue_enqueue(fsm, replay->queue, copy);
}

static bool replays(void *context, const struct retained_copy *row)
{
    struct replay *replay = context;
    while (replay->number < row->number)
        next_match(replay);
    if (replay->number != row->number)
        return false;
    bool fits = queue_has_room(replay->fsm, replay->queue, replay->planned_count + 1,
                               replay->planned_bytes + row->copy.size);
    ++*(fits ? &replay->replayed : &replay->stayed);
    if (fits && replay->dry_run) {
        replay->planned_count++;
        replay->planned_bytes += row->copy.size;
    } else if (fits) {
        put_back(replay, row);
    }
    next_match(replay);
    return fits && !replay->dry_run;
}

/* A dry run's cursor carries its totals as its text, so that it knows when the queue would be full.
 */
static void carry_totals(const struct replay *replay, struct buffer *cursor)
{
    char digits[ID_TEXT_SIZE];
    put_raw(cursor, digits, id_format(replay->planned_count, digits));
    put_u8(cursor, '.');
    put_raw(cursor, digits, id_format(replay->planned_bytes, digits));
}

bool change_replay(struct task *task, const struct change *change)
{
    struct reader in = reader_of(change->plan);
    struct replay replay = {.fsm = change->fsm,
                            .queue = queue_by_id(change->fsm, get_varint(&in)),
                            .dry_run = task_flag(task, "dry_run")};
    if (replay.queue == NULL)
        return task_refuse(task, REFUSAL_NOT_FOUND, "the queue '%.*s' has just been deleted",
                           SLICE_ARGS(task_text(task, "queue")));
    struct slice cursor = get_bytes(&in), totals = task->cursor.text;
    uint64_t since_ms = get_varint(&in);
    uint64_t until_ms = get_varint(&in);
    if (!replay.dry_run || !id_parse(name_take_segment(&totals), &replay.planned_count) ||
        !id_parse(totals, &replay.planned_bytes))
        replay.planned_count = replay.planned_bytes = 0;
    replay.matches = in;
    for (next_match(&replay); replay.number != NEVER;) {
        uint64_t number = replay.number;
        retention_remove(change->fsm, replay.queue, number, replays, &replay);
        /* The copy may have expired or been replayed since the plan. */
        if (replay.number == number)
            next_match(&replay);
    }
    put_raw(&task->next_cursor, cursor.data, cursor.size);
    if (replay.dry_run && cursor.size > 0)
        carry_totals(&replay, &task->next_cursor);
    task_put_count(task, "replayed", replay.replayed);
    task_put_count(task, "stayed", replay.stayed);
    if (!task->resumed) {
        task_put_count(task, "since_ms", since_ms);
        task_put_count(task, "until_ms", until_ms);
    }
    task_end_row(task);
    return true;
}
