/* The verbs that read and change policies. */
#include "fsm/admin/handlers.h"
#include "fsm/queue/dead_letter.h"
#include "fsm/timer.h"

void setting_put(struct buffer *row, const struct policy_setting *setting)
{
    char text[POLICY_TEXT_SIZE];
    if (setting->pattern.size > 0)
        field_put_string(row, "pattern", setting->pattern);
    field_put_string(row, "key", slice_of(policy_key_name(setting->key)));
    field_put_string(row, "value",
                     slice_of(policy_value_format(setting->key, setting->value, text)));
}

/* Lists all policies in one step, so that an export shows one moment. The limit on patterns bounds
 * it. */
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

static bool takes_dead_letters(const struct fsm *fsm, const struct queue *queue, struct slice name)
{
    if ((queue != NULL && queue->counters[COUNTER_DEAD_RECEIVED] > 0) ||
        target_may_be(target_default(), name))
        return true;
    struct policy_setting setting;
    for (size_t position = 0; policies_next(fsm->policies, &position, &setting);)
        if (policy_key_is_target(setting.key) && target_may_be(target_of(setting.value), name))
            return true;
    return false;
}

/* Puts a row with the value that takes effect in the place of `setting`, and a note on why. */
static void put_overridden(struct task *task, const struct policy_setting *setting,
                           struct policy_value value, const char *why)
{
    char text[POLICY_TEXT_SIZE];
    struct problem note;
    setting_put(&task->row, &(struct policy_setting){.key = setting->key, .value = value});
    problem_set(&note, "%s from %.*s %s", policy_value_format(setting->key, setting->value, text),
                SLICE_ARGS(setting->pattern.size > 0 ? setting->pattern : slice_of("the defaults")),
                why);
    field_put_string(&task->row, "note", slice_of(note.text));
}

bool read_policy_show(struct task *task)
{
    const struct fsm *fsm = task->fsm;
    struct slice name = task_text(task, "queue");
    const struct queue *queue = queue_find(fsm, name);
    bool dead_letters = takes_dead_letters(fsm, queue, name);
    struct policy_setting settings[POLICY_KEY_COUNT];
    policies_explain(fsm->policies, name, settings);
    for (enum policy_key key = 0; key < policy_key_count(fsm->version); key++) {
        const struct policy_setting *setting = &settings[key];
        if (dead_letters && (key == POLICY_MAX_DELIVERIES || key == POLICY_TTL) &&
            setting->value.number != POLICY_NONE && !slice_equal(setting->pattern, name))
            put_overridden(
                task, setting, (struct policy_value){.number = POLICY_NONE},
                "is for messages sent here directly; for dead letters, set it on this very queue");
        else if (queue != NULL && policy_key_is_target(key) &&
                 dead_letter_is_discarded_with_queue(fsm, queue, target_of(setting->value)))
            put_overridden(task, setting, (struct policy_value){.number = TARGET_DISCARD},
                           "would outlast this temporary queue; name a target without {queue}");
        else if (queue != NULL && (key == POLICY_MAX_LENGTH || key == POLICY_MAX_BYTES) &&
                 queue_size_limit(fsm, queue, destination_policy(fsm, &queue->base), key) !=
                     setting->value.number)
            put_overridden(task, setting, (struct policy_value){.number = POLICY_NONE},
                           "would let this temporary subscription hold up publishers; set it on a "
                           "narrower pattern");
        else
            setting_put(&task->row, setting);
        task_end_row(task);
    }
    return true;
}

static bool may_set(struct task *task, const struct policy_setting *setting)
{
    if (!task_may(task, RIGHT_ADMIN, setting->pattern))
        return false;
    if (!policy_key_is_target(setting->key))
        return true;
    struct target target = target_of(setting->value);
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
    if (!policy_key_parse(task->fsm->version, field->name, &setting.key, &cause) ||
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

static void adopt(struct fsm *fsm, const struct policies *draft)
{
    if (fsm->version >= VERSION_1_1)
        policy_changes_record(&fsm->policy_changes, fsm->policies, draft, fsm_wall_ms(fsm));
    policies_assign(fsm->policies, draft);
    fsm_policies_changed(fsm);
}

bool change_policy_set(struct task *task, const struct change *change)
{
    if (task_flag(task, "replace") && !task_may(task, RIGHT_ADMIN, EVERY_NAME))
        return false;
    struct policies *draft = policies_new(task->fsm->version);
    if (!task_flag(task, "replace"))
        policies_assign(draft, change->fsm->policies);
    bool valid = set_all(task, draft);
    if (valid && !task_flag(task, "dry_run"))
        adopt(change->fsm, draft);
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
        if (!task_valid(task,
                        policy_key_parse(task->fsm->version, field.bytes, &key, &task->problem)))
            return false;
        keys |= 1U << key;
    }
    struct policies *draft = policies_new(task->fsm->version);
    policies_assign(draft, change->fsm->policies);
    bool was_set = policies_unset(draft, pattern, keys ? keys : UINT32_MAX);
    if (was_set)
        adopt(change->fsm, draft);
    policies_free(draft);
    return was_set || task_refuse(task, REFUSAL_NOT_FOUND,
                                  "%s is set on '%.*s'; qctl policy list shows what is",
                                  keys ? "no such key" : "nothing", SLICE_ARGS(pattern));
}
