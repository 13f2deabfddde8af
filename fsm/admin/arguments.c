#include "fsm/admin/arguments.h"

#include "wire/base/text.h"
#include "wire/base/units.h"
#include "wire/name.h"

enum { ARGUMENTS_BYTES_MAX = 2 << 20, QUOTED_MAX = 64 };

/* What such an argument must be, or NULL if it is. */
static const char *value_fault(enum argument_kind kind, struct slice text)
{
    uint64_t number;
    if (kind == ARGUMENT_FLAG && !text_is_any_case(text, "true") &&
        !text_is_any_case(text, "false"))
        return "true or false";
    if (kind == ARGUMENT_COUNT && (!units_parse_count(text, &number) || number == 0))
        return "a whole number from 1 up";
    if (kind == ARGUMENT_ID && !id_parse(text, &number))
        return "a message's id, which is up to 16 hexadecimal digits";
    return NULL;
}

static bool check_value(struct task *task, const struct verb_argument *argument,
                        const struct field *field)
{
    bool binary = argument->kind == ARGUMENT_BINARY;
    if (field->type != (binary ? FIELD_BYTES : FIELD_STRING))
        return task_refuse(task, REFUSAL_INVALID, "give '%.*s' as %s",
                           SLICE_ARGS(text_cut(field->name, QUOTED_MAX)),
                           binary ? "binary, as qc_restore and qc_edit do" : "a string");
    if (argument->kind == ARGUMENT_SELECTOR && task->log != NULL)
        return task_valid(task, selector_check(field->bytes, task->fsm->version, &task->problem));
    if (argument->kind == ARGUMENT_QUEUE)
        return task_valid(task, name_check(field->bytes, "queue name", &task->problem));
    if (argument->kind == ARGUMENT_PATTERN)
        return task_valid(task, pattern_check(field->bytes, "pattern", &task->problem));
    if (argument->kind == ARGUMENT_USER)
        return task_valid(task, user_name_check(field->bytes, &task->problem));
    const char *fault = value_fault(argument->kind, field->bytes);
    return fault == NULL ||
           task_refuse(task, REFUSAL_INVALID, "%s must be %s, not '%.*s'", argument->name, fault,
                       SLICE_ARGS(text_cut(field->bytes, QUOTED_MAX)));
}

static bool refuse_unknown(struct task *task, const struct verb *verb, struct slice name)
{
    struct buffer known = {0};
    for (const struct verb_argument *argument = verb->arguments; argument->name; argument++) {
        put_raw(&known, ", ", known.size > 0 ? 2 : 0);
        put_raw(&known, argument->name, strlen(argument->name));
    }
    struct slice list = known.size > 0 ? buffer_slice(&known) : slice_of("none");
    task_refuse(task, REFUSAL_INVALID, "%s has no argument '%.*s'; it takes %.*s", verb->name,
                SLICE_ARGS(text_cut(name, QUOTED_MAX)), SLICE_ARGS(list));
    buffer_release(&known);
    return false;
}

/* `given` has a bit for each of the verb's arguments so far. */
static bool check_field(struct task *task, const struct verb *verb, const struct field *field,
                        unsigned *given)
{
    static const struct verb_argument any_text = {"", ARGUMENT_TEXT, REPEATED};
    for (unsigned i = 0; verb->arguments[i].name; i++) {
        const struct verb_argument *argument = &verb->arguments[i];
        if (!slice_is(field->name, argument->name))
            continue;
        if (*given >> i & 1 && argument->presence != REPEATED)
            return task_refuse(task, REFUSAL_INVALID, "%s takes '%s' only once", verb->name,
                               argument->name);
        *given |= 1U << i;
        return check_value(task, argument, field);
    }
    if (verb->flags & VERB_TAKES_POLICY_KEYS || slice_is(field->name, "cursor"))
        return check_value(task, &any_text, field);
    return refuse_unknown(task, verb, field->name);
}

bool arguments_check(struct task *task, const struct verb *verb)
{
    struct reader in = reader_of(task->arguments);
    struct field field;
    unsigned given = 0;
    size_t bytes = 0;
    while (field_next(&in, &field)) {
        bytes += field.name.size + (field.type == FIELD_STRING ? field.bytes.size : 0);
        if (bytes > ARGUMENTS_BYTES_MAX)
            return task_refuse(task, REFUSAL_LIMIT,
                               "a verb's arguments may take 2 MiB; split them over several calls");
        if (!check_field(task, verb, &field, &given))
            return false;
    }
    for (unsigned i = 0; verb->arguments[i].name; i++)
        if (verb->arguments[i].presence == REQUIRED && !(given >> i & 1))
            return task_refuse(task, REFUSAL_INVALID, "%s needs the argument '%s'", verb->name,
                               verb->arguments[i].name);
    return true;
}

static bool has_right(struct task *task, enum verb_need need)
{
    static const enum right rights[] = {
        [NEEDS_BROWSE] = RIGHT_BROWSE, [NEEDS_ADMIN] = RIGHT_ADMIN, [NEEDS_ANY_RIGHT] = RIGHTS_ANY};
    if (need == NEEDS_CLUSTER_ADMIN)
        return task_may(task, RIGHT_ADMIN, EVERY_NAME);
    return need == CHECKS_ITSELF || task_may_queue(task, rights[need], task_text(task, "queue"));
}

bool arguments_permit(struct task *task, const struct verb *verb)
{
    return has_right(task, verb->needs) &&
           (verb->flags & VERB_WHILE_RESTORING ||
            task_passed(task, fsm_check_not_restoring(task->fsm, &task->problem)));
}
