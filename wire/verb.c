#include "wire/verb.h"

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
#define TEXT(name) {name, ARGUMENT_TEXT, OPTIONAL}
#define TO {"to", ARGUMENT_QUEUE, OPTIONAL}
#define XID {"xid", ARGUMENT_TEXT, REQUIRED}
#define NEWER(name, kind) {name, kind, OPTIONAL_FROM_1_1}
/* What fsm/admin/scan.h filters by. */
#define FILTERS SELECTOR, ID, REASON, NEWER("count", ARGUMENT_COUNT)
#define NONE {{NULL, ARGUMENT_TEXT, OPTIONAL}}
#define OF_CLUSTER (VERB_WHILE_RESTORING | VERB_AUDITED | VERB_WAITS)

const struct verb verbs[VERB_COUNT] = {
    [VERB_QUEUE_LIST] = {"queue.list", VERB_IS_QUERY, CHECKS_ITSELF,
        VERB_LOCAL | VERB_WHILE_RESTORING, {{"pattern", ARGUMENT_PATTERN, OPTIONAL}}},
    [VERB_QUEUE_SHOW] = {"queue.show", VERB_IS_QUERY, NEEDS_ANY_RIGHT, 0, {QUEUE}},
    [VERB_PEEK] = {"peek", VERB_IS_QUERY, NEEDS_BROWSE, 0,
        {QUEUE, FILTERS, COUNT("limit")}},
    [VERB_FIND] = {"find", VERB_IS_QUERY, CHECKS_ITSELF, VERB_FROM_1_1 | VERB_AUDITED,
        {{"pattern", ARGUMENT_PATTERN, OPTIONAL}, FILTERS}},
    [VERB_WHY] = {"why", VERB_IS_QUERY, CHECKS_ITSELF, 0, {{"id", ARGUMENT_ID, REQUIRED}}},
    [VERB_REASONS] = {"reasons", VERB_IS_QUERY, NEEDS_BROWSE, 0, {QUEUE}},
    [VERB_SUBSCRIPTIONS] = {"subscriptions", VERB_IS_QUERY, CHECKS_ITSELF, 0, NONE},
    [VERB_POLICY_LIST] = {"policy.list", VERB_IS_QUERY, CHECKS_ITSELF, 0, NONE},
    [VERB_POLICY_SHOW] = {"policy.show", VERB_IS_QUERY, NEEDS_ANY_RIGHT, 0, {QUEUE}},
    [VERB_USER_LIST] = {"user.list", VERB_IS_QUERY, CHECKS_ITSELF, 0, NONE},
    [VERB_BACKUP] = {"backup", VERB_IS_QUERY, NEEDS_CLUSTER_ADMIN, VERB_AUDITED,
        {FLAG("cancel")}},
    [VERB_CONSUMER_POLL] = {"consumer.poll", VERB_IS_QUERY, CHECKS_ITSELF, VERB_WHILE_RESTORING,
        {TEXT("consumer")}},
    [VERB_QUEUE_CREATE] = {"queue.create", VERB_IS_NUMBERED, CHECKS_ITSELF, 0,
        {QUEUE, FLAG("temporary")}},
    [VERB_QUEUE_PAUSE] = {"queue.pause", VERB_IS_NUMBERED, NEEDS_ADMIN, 0, {QUEUE}},
    [VERB_QUEUE_RESUME] = {"queue.resume", VERB_IS_NUMBERED, NEEDS_ADMIN, 0, {QUEUE}},
    [VERB_QUEUE_DELETE] = {"queue.delete", VERB_IS_NUMBERED, NEEDS_ADMIN, 0,
        {QUEUE, NEWER("if_unused", ARGUMENT_FLAG)}},
    [VERB_QUEUE_PURGE] = {"queue.purge", VERB_IS_NUMBERED, NEEDS_ADMIN, 0,
        {QUEUE, SELECTOR, ID, NEWER("reason", ARGUMENT_TEXT), NEWER("count", ARGUMENT_COUNT),
         NEWER("dry_run", ARGUMENT_FLAG)}},
    [VERB_REDRIVE] = {"redrive", VERB_IS_NUMBERED, NEEDS_ADMIN, 0,
        {QUEUE, FILTERS, TO, COUNT("limit"), FLAG("dry_run")}},
    [VERB_MOVE] = {"move", VERB_IS_NUMBERED, NEEDS_ADMIN, VERB_FROM_1_1,
        {QUEUE, {"to", ARGUMENT_QUEUE, REQUIRED}, FILTERS, COUNT("limit"), FLAG("dry_run")}},
    [VERB_EDIT] = {"edit", VERB_IS_NUMBERED, NEEDS_ADMIN, VERB_FROM_1_1,
        {QUEUE, {"id", ARGUMENT_ID, REQUIRED}, SELECTOR, {"changes", ARGUMENT_BINARY, OPTIONAL},
         {"unset", ARGUMENT_TEXT, REPEATED}, FLAG("dry_run")}},
    [VERB_REPLAY] = {"replay", VERB_IS_NUMBERED, NEEDS_ADMIN, VERB_FROM_1_1,
        {QUEUE, TEXT("since"), TEXT("until"), FILTERS, FLAG("dry_run")}},
    [VERB_SUBSCRIBE] = {"subscribe", VERB_IS_NUMBERED, NEEDS_ADMIN, 0,
        {TOPIC, QUEUE, SELECTOR, FLAG("text_numbers"), NEWER("no_local", ARGUMENT_FLAG)}},
    [VERB_UNSUBSCRIBE] = {"unsubscribe", VERB_IS_NUMBERED, NEEDS_ADMIN, VERB_REMOVES,
        {TOPIC, QUEUE}},
    [VERB_POLICY_SET] = {"policy.set", VERB_IS_NUMBERED, CHECKS_ITSELF, VERB_TAKES_POLICY_KEYS,
        {{"pattern", ARGUMENT_PATTERN, REPEATED}, FLAG("replace"), FLAG("dry_run")}},
    [VERB_POLICY_UNSET] = {"policy.unset", VERB_IS_NUMBERED, CHECKS_ITSELF, VERB_REMOVES,
        {{"pattern", ARGUMENT_PATTERN, REQUIRED}, {"key", ARGUMENT_TEXT, REPEATED}}},
    [VERB_USER_ADD] = {"user.add", VERB_IS_NUMBERED, NEEDS_CLUSTER_ADMIN, VERB_TAKES_PASSWORD,
        {USER, HASH}},
    [VERB_USER_PASSWD] = {"user.passwd", VERB_IS_NUMBERED, CHECKS_ITSELF, VERB_TAKES_PASSWORD,
        {USER, HASH}},
    [VERB_USER_REMOVE] = {"user.remove", VERB_IS_NUMBERED, NEEDS_CLUSTER_ADMIN, 0, {USER}},
    [VERB_USER_GRANT] = {"user.grant", VERB_IS_NUMBERED, NEEDS_CLUSTER_ADMIN, 0, {USER, GRANT}},
    [VERB_USER_REVOKE] = {"user.revoke", VERB_IS_NUMBERED, NEEDS_CLUSTER_ADMIN, VERB_REMOVES,
        {USER, GRANT}},
    [VERB_RESTORE] = {"restore", VERB_IS_NUMBERED, NEEDS_CLUSTER_ADMIN, VERB_WHILE_RESTORING,
        {{"data", ARGUMENT_BINARY, OPTIONAL}, FLAG("finish"), FLAG("cancel")}},
    [VERB_CLIENT_CLAIM] = {"client.claim", VERB_IS_NUMBERED, CHECKS_ITSELF,
        VERB_FROM_1_1 | VERB_ROUTINE | VERB_WHILE_RESTORING,
        {{"client_id", ARGUMENT_TEXT, REQUIRED}, {"instance", ARGUMENT_TEXT, REQUIRED}}},
    [VERB_XA_LIST] = {"xa.list", VERB_IS_QUERY, CHECKS_ITSELF, VERB_FROM_1_1, {TEXT("xid")}},
    [VERB_XA_COMMIT] = {"xa.commit", VERB_IS_NUMBERED, CHECKS_ITSELF, VERB_FROM_1_1 | VERB_ROUTINE,
        {XID}},
    [VERB_XA_ROLLBACK] = {"xa.rollback", VERB_IS_NUMBERED, CHECKS_ITSELF,
        VERB_FROM_1_1 | VERB_ROUTINE, {XID, REASON, FLAG("keep")}},
    [VERB_CLIENTS] = {"clients", VERB_IS_QUERY, CHECKS_ITSELF,
        VERB_FROM_1_1 | VERB_WHILE_RESTORING, NONE},
    [VERB_CONSUMERS] = {"consumers", VERB_IS_QUERY, CHECKS_ITSELF, VERB_FROM_1_1,
        {{"queue", ARGUMENT_QUEUE, OPTIONAL}}},
    [VERB_KICK] = {"kick", VERB_IS_NUMBERED, NEEDS_CLUSTER_ADMIN, VERB_FROM_1_1,
        {{"client", ARGUMENT_TEXT, REQUIRED}}},
    [VERB_STATUS] = {"status", VERB_IS_QUERY, CHECKS_ITSELF, VERB_LOCAL | VERB_WHILE_RESTORING,
        NONE},
    [VERB_CLUSTER_CHECK] = {"cluster.check", VERB_IS_QUERY, NEEDS_CLUSTER_ADMIN, OF_CLUSTER,
        NONE},
    [VERB_CLUSTER_ADD] = {"cluster.add", VERB_IS_GOAL, NEEDS_CLUSTER_ADMIN, OF_CLUSTER,
        {TEXT("id"), TEXT("address")}},
    [VERB_CLUSTER_REMOVE] = {"cluster.remove", VERB_IS_GOAL, NEEDS_CLUSTER_ADMIN, OF_CLUSTER,
        {TEXT("id")}},
    [VERB_CLUSTER_TRANSFER] = {"cluster.transfer", VERB_IS_GOAL, NEEDS_CLUSTER_ADMIN, OF_CLUSTER,
        {TEXT("id")}},
};
/* clang-format on */

const struct verb *verb_named(struct slice name)
{
    for (const struct verb *verb = verbs; verb < verbs + VERB_COUNT; verb++)
        if (slice_is(name, verb->name))
            return verb;
    return NULL;
}

enum verb_kind verb_kind_of(struct slice name)
{
    const struct verb *verb = verb_named(name);
    return verb != NULL ? verb->kind : VERB_IS_QUERY;
}

bool verb_has_flag(struct slice name, enum verb_flags flag)
{
    const struct verb *verb = verb_named(name);
    return verb != NULL && verb->flags & flag;
}
