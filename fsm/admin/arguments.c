#include "fsm/admin/handlers.h"

#include "wire/base/alloc.h"
#include "wire/base/suggest.h"
#include "wire/base/text.h"
#include "wire/base/units.h"
#include "wire/name.h"

enum { ARGUMENTS_BYTES_MAX = 2 << 20, QUOTED_MAX = 64 };

/* clang-format off */
#define QUEUE {"queue", ARGUMENT_QUEUE, REQUIRED}
#define TOPIC {"topic", ARGUMENT_PATTERN, REQUIRED}
#define SELECTOR {"selector", ARGUMENT_SELECTOR, OPTIONAL}
#define REASON {"reason", ARGUMENT_TEXT, OPTIONAL}
#define ID {"id", ARGUMENT_ID, OPTIONAL}
#define USER {"user", ARGUMENT_USER, REQUIRED}
#define HASH {"hash", ARGUMENT_BINARY, OPTIONAL}
#define GRANT {"rights", ARGUMENT_TEXT, REQUIRED}, {"pattern", ARGUMENT_PATTERN, REQUIRED}
#define COUNT(name) {name, ARGUMENT_COUNT, OPTIONAL}
#define FLAG(name) {name, ARGUMENT_FLAG, OPTIONAL}
/* clang-format on */

static const struct verb verbs[] = {
    {"queue.list",
     {{"pattern", ARGUMENT_PATTERN, OPTIONAL}},
     .read = read_queue_list,
     .needs = CHECKS_ITSELF,
     .local = true,
     .while_restoring = true},
    {"queue.show", {QUEUE}, .read = read_queue_show, .needs = NEEDS_ANY_RIGHT},
    {"peek",
     {QUEUE, SELECTOR, ID, REASON, COUNT("limit")},
     .read = read_peek,
     .needs = NEEDS_RECEIVE},
    {"why", {{"id", ARGUMENT_ID, REQUIRED}}, .read = read_why, .needs = CHECKS_ITSELF},
    {"reasons", {QUEUE}, .read = read_reasons, .needs = NEEDS_RECEIVE},
    {"subscriptions", .read = read_subscriptions, .needs = CHECKS_ITSELF},
    {"policy.list", .read = read_policy_list, .needs = CHECKS_ITSELF},
    {"policy.show", {QUEUE}, .read = read_policy_show, .needs = NEEDS_ANY_RIGHT},
    {"user.list", .read = read_user_list, .needs = CHECKS_ITSELF},
    {"backup", {FLAG("cancel")}, .read = read_backup},

    {"queue.create",
     {QUEUE, FLAG("temporary")},
     .change = change_queue_create,
     .needs = CHECKS_ITSELF},
    {"queue.pause", {QUEUE}, .change = change_queue_pause, .needs = NEEDS_ADMIN},
    {"queue.resume", {QUEUE}, .change = change_queue_resume, .needs = NEEDS_ADMIN},
    {"queue.delete", {QUEUE}, .change = change_queue_delete, .needs = NEEDS_ADMIN},
    {"queue.purge",
     {QUEUE, SELECTOR, ID},
     .read = plan_purge,
     .change = change_purge,
     .needs = NEEDS_ADMIN},
    {"redrive",
     {QUEUE,
      SELECTOR,
      ID,
      REASON,
      {"to", ARGUMENT_QUEUE, OPTIONAL},
      COUNT("limit"),
      FLAG("dry_run")},
     .read = plan_redrive,
     .change = change_redrive,
     .needs = NEEDS_ADMIN},
    {"subscribe",
     {TOPIC, QUEUE, SELECTOR, FLAG("text_numbers")},
     .change = change_subscribe,
     .needs = NEEDS_ADMIN},
    {"unsubscribe",
     {TOPIC, QUEUE},
     .change = change_unsubscribe,
     .removes = true,
     .needs = NEEDS_ADMIN},
    {"policy.set",
     {{"pattern", ARGUMENT_PATTERN, REPEATED}, FLAG("replace"), FLAG("dry_run")},
     .change = change_policy_set,
     .needs = CHECKS_ITSELF,
     .takes_policy_keys = true},
    {"policy.unset",
     {{"pattern", ARGUMENT_PATTERN, REQUIRED}, {"key", ARGUMENT_TEXT, REPEATED}},
     .change = change_policy_unset,
     .removes = true,
     .needs = CHECKS_ITSELF},
    {"user.add", {USER, HASH}, .read = plan_password, .change = change_user_add},
    {"user.passwd",
     {USER, HASH},
     .read = plan_password,
     .change = change_user_passwd,
     .needs = CHECKS_ITSELF},
    {"user.remove", {USER}, .change = change_user_remove},
    {"user.grant", {USER, GRANT}, .change = change_user_grant},
    {"user.revoke", {USER, GRANT}, .change = change_user_revoke, .removes = true},
    {"restore",
     {{"data", ARGUMENT_BINARY, OPTIONAL}, FLAG("finish"), FLAG("cancel")},
     .read = plan_restore,
     .change = change_restore,
     .while_restoring = true},
};

/* Those that the server or the planner answers, for suggestions alone. */
static const char *const other_verbs[] = {"status", "cluster.check", "cluster.add",
                                          "cluster.remove", "cluster.transfer"};

const struct verb *verb_find(struct task *task, struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (slice_is(name, verbs[i].name))
            return &verbs[i];
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        suggestion_consider(&nearest, verbs[i].name);
    for (size_t i = 0; i < COUNT_OF(other_verbs); i++)
        suggestion_consider(&nearest, other_verbs[i]);
    if (slice_is(name, nearest.best))
        task_refuse(task, REFUSAL_INVALID,
                    "%s cannot be asked for in this way; send it to the leader as a query",
                    nearest.best);
    else
        task_refuse(task, REFUSAL_INVALID, "'%.*s' is no verb; did you mean %s?",
                    SLICE_ARGS(text_cut(name, QUOTED_MAX)), nearest.best);
    return NULL;
}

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

static bool check_value(struct task *task, const struct argument *argument,
                        const struct field *field)
{
    bool binary = argument->kind == ARGUMENT_BINARY;
    if (field->type != (binary ? FIELD_BYTES : FIELD_STRING))
        return task_refuse(task, REFUSAL_INVALID, "give '%.*s' as %s",
                           SLICE_ARGS(text_cut(field->name, QUOTED_MAX)),
                           binary ? "binary, as qc_restore does" : "a string");
    if (argument->kind == ARGUMENT_SELECTOR && task->planner != NULL)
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
    for (const struct argument *argument = verb->arguments; argument->name; argument++) {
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
    static const struct argument any_text = {"", ARGUMENT_TEXT, REPEATED};
    for (unsigned i = 0; verb->arguments[i].name; i++) {
        const struct argument *argument = &verb->arguments[i];
        if (!slice_is(field->name, argument->name))
            continue;
        if (*given >> i & 1 && argument->presence != REPEATED)
            return task_refuse(task, REFUSAL_INVALID, "%s takes '%s' only once", verb->name,
                               argument->name);
        *given |= 1U << i;
        return check_value(task, argument, field);
    }
    if (verb->takes_policy_keys || slice_is(field->name, "cursor"))
        return check_value(task, &any_text, field);
    return refuse_unknown(task, verb, field->name);
}

bool verb_check(struct task *task, const struct verb *verb)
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
