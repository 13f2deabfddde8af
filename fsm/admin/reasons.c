/* The verb reasons: counts dead letters by origin, cause and kind of reason. */
#include "fsm/admin/handlers.h"
#include "fsm/admin/scan.h"

#include "fsm/selector/reason_kind.h"
#include "wire/base/text.h"

enum { GROUPS_PER_STEP = 128 };

struct reason_group {
    struct slice origin, kind, example;
    enum dead_cause cause;
    bool varies; /* Some reason differs from the example. */
    uint64_t count;
    /* A reason from the log lasts only until the next copy. */
    uint8_t kind_bytes[LIMIT_REASON], example_bytes[LIMIT_REASON];
};

/* `groups` has room for one more. Returns their new number. */
static size_t add_to_group(struct reason_group *groups, size_t count, const struct copy *copy)
{
    struct slice reason = text_cut(attempts_last_reason(copy_attempts(copy)), LIMIT_REASON);
    struct reason_group *fresh = &groups[count];
    *fresh = (struct reason_group){
        .origin = copy->history->origin, .cause = copy->history->cause, .count = 1};
    fresh->kind = reason_kind(reason, fresh->kind_bytes);
    for (struct reason_group *group = groups; group < fresh; group++) {
        if (group->cause == fresh->cause && slice_equal(group->origin, fresh->origin) &&
            slice_equal(group->kind, fresh->kind)) {
            group->varies |= !slice_equal(group->example, reason);
            group->count++;
            return count;
        }
    }
    if (reason.size > 0)
        fresh->example =
            (struct slice){memcpy(fresh->example_bytes, reason.data, reason.size), reason.size};
    return count + 1;
}

static void put_equality(struct buffer *out, const char *start, struct slice text)
{
    put_raw(out, start, strlen(start));
    const char *operator_text = text.size > 0 ? " = '" : " IS NULL";
    put_raw(out, operator_text, strlen(operator_text));
    for (size_t i = 0; i < text.size; i++)
        for (int times = text.data[i] == '\'' ? 2 : 1; times > 0; times--)
            put_u8(out, text.data[i]);
    if (text.size > 0)
        put_u8(out, '\'');
}

static void put_group(struct task *task, const struct reason_group *group)
{
    struct slice cause = slice_of(dead_cause_name(group->cause));
    field_put_string(&task->row, "origin", group->origin);
    field_put_string(&task->row, "cause", cause);
    if (group->kind.size > 0) {
        field_put_string(&task->row, "reason", group->varies ? group->kind : group->example);
        field_put_string(&task->row, "kind", group->kind);
        field_put_string(&task->row, "example", group->example);
    }
    task_put_count(task, "count", group->count);
    struct buffer selector = {0};
    put_equality(&selector, "dead_origin", group->origin);
    put_equality(&selector, " AND dead_cause", cause);
    put_equality(&selector, " AND dead_reason_kind", group->kind);
    field_put_string(&task->row, "selector", buffer_slice(&selector));
    buffer_release(&selector);
    task_end_row(task);
}

bool read_reasons(struct task *task)
{
    struct scan scan = {.order = WALK_BY_DELIVERY, .wants_attempts = true};
    if (!scan_open(&scan, task))
        return false;
    struct reason_group groups[GROUPS_PER_STEP];
    size_t count = 0;
    while (count < GROUPS_PER_STEP && scan_next(&scan))
        if (copy_is_dead(&scan.copy))
            count = add_to_group(groups, count, &scan.copy);
    scan_close(&scan, false);
    for (size_t i = 0; i < count; i++)
        put_group(task, &groups[i]);
    return true;
}
