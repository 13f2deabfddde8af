/* The verbs that read and change policies. */
#include "fsm/admin/table.h"

void setting_put(struct buffer *row, const struct policy_setting *setting)
{
    char text[POLICY_TEXT_SIZE];
    if (setting->pattern.size > 0)
        field_put_string(row, "pattern", setting->pattern);
    field_put_string(row, "key", slice_of(policy_key_name(setting->key)));
    field_put_string(row, "value",
                     slice_of(policy_value_format(setting->key, setting->value, text)));
}

/* In one step, so that an export shows one moment. The limit on patterns bounds it. */
bool read_policy_list(struct task *task)
{
    struct policy_setting setting;
    for (size_t position = 0; policies_next(task->fsm->policies, &position, &setting);) {
        if (rights_check(task->fsm, task->caller, RIGHT_ADMIN, setting.pattern, NULL) !=
            REFUSAL_NONE)
            continue;
        setting_put(&task->row, &setting);
        task_end_row(task);
    }
    return true;
}

bool read_policy_show(struct task *task)
{
    struct policy_setting settings[POLICY_KEY_COUNT];
    policies_explain(task->fsm->policies, task_text(task, "queue"), settings);
    for (size_t key = 0; key < POLICY_KEY_COUNT; key++) {
        setting_put(&task->row, &settings[key]);
        task_end_row(task);
    }
    return true;
}

static bool may_set(struct task *task, const struct policy_setting *setting)
{
    if (!task_may(task, RIGHT_ADMIN, setting->pattern))
        return false;
    if (setting->key != POLICY_DEAD_LETTER && setting->key != POLICY_EXPIRY)
        return true;
    struct target target = {(enum target_kind)setting->value.number, setting->value.name};
    return task_passed(task, rights_check_target(task->fsm, task->caller, setting->pattern, target,
                                                 &task->problem));
}

static bool set_one(struct task *task, struct policies *draft, struct slice pattern,
                    const struct field *field)
{
    struct policy_setting setting = {.pattern = pattern};
    struct problem cause;
    if (pattern.size == 0)
        return task_refuse(
            task, REFUSAL_INVALID,
            "policy.set needs the argument 'pattern' before the keys that it is for");
    if (!policy_key_parse(field->name, &setting.key, &cause) ||
        !policy_value_parse(setting.key, field->bytes, &setting.value, &cause))
        return task_refuse(task, REFUSAL_INVALID, "policy for %.*s: %s", SLICE_ARGS(pattern),
                           cause.text);
    if (!may_set(task, &setting))
        return false;
    return policies_set(draft, &setting) ||
           task_refuse(
               task, REFUSAL_LIMIT,
               "policies may have %d patterns; cover several queues with one, such as orders.>",
               POLICIES_PATTERNS_MAX);
}

static bool set_all(struct task *task, struct policies *draft)
{
    struct slice pattern = {0};
    struct field field;
    bool does_something = task_flag(task, "replace");
    for (struct reader in = reader_of(task->arguments); field_next(&in, &field);) {
        if (slice_is(field.name, "pattern")) {
            pattern = field.bytes;
        } else if (!slice_is(field.name, "replace") && !slice_is(field.name, "dry_run")) {
            if (!set_one(task, draft, pattern, &field))
                return false;
            does_something = true;
        }
    }
    return does_something || task_refuse(task, REFUSAL_INVALID,
                                         "policy.set needs a pattern and then a key with its "
                                         "value, such as max-deliveries=3");
}

bool change_policy_set(struct task *task, const struct change *change)
{
    if (task_flag(task, "replace") && !task_may(task, RIGHT_ADMIN, EVERY_NAME))
        return false;
    struct policies *draft = policies_new();
    if (!task_flag(task, "replace"))
        policies_assign(draft, change->fsm->policies);
    bool valid = set_all(task, draft);
    if (valid && !task_flag(task, "dry_run")) {
        policies_assign(change->fsm->policies, draft);
        fsm_policies_changed(change->fsm);
    }
    policies_free(draft);
    return valid;
}

bool change_policy_unset(struct task *task, const struct change *change)
{
    struct slice pattern = task_text(task, "pattern");
    if (!task_may(task, RIGHT_ADMIN, pattern))
        return false;
    uint32_t keys = 0;
    struct field field;
    for (struct reader in = reader_of(task->arguments); field_next(&in, &field);) {
        enum policy_key key;
        if (!slice_is(field.name, "key"))
            continue;
        if (!task_valid(task, policy_key_parse(field.bytes, &key, &task->problem)))
            return false;
        keys |= 1U << key;
    }
    if (!policies_unset(change->fsm->policies, pattern, keys ? keys : UINT32_MAX))
        return task_refuse(task, REFUSAL_NOT_FOUND,
                           "%s is set on '%.*s'; qctl policy list shows what is",
                           keys ? "no such key" : "nothing", SLICE_ARGS(pattern));
    fsm_policies_changed(change->fsm);
    return true;
}
