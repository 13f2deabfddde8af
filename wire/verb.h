/* The table of the verbs of docs/verbs.md. Clients send a verb as this says, and nodes check and
 * dispatch it by the same table. */
#ifndef WIRE_VERB_H
#define WIRE_VERB_H

#include "wire/base/bytes.h"

enum verb_id {
    VERB_QUEUE_LIST,
    VERB_QUEUE_SHOW,
    VERB_PEEK,
    VERB_FIND,
    VERB_WHY,
    VERB_REASONS,
    VERB_SUBSCRIPTIONS,
    VERB_POLICY_LIST,
    VERB_POLICY_SHOW,
    VERB_USER_LIST,
    VERB_BACKUP,
    VERB_CONSUMER_POLL,
    VERB_QUEUE_CREATE,
    VERB_QUEUE_PAUSE,
    VERB_QUEUE_RESUME,
    VERB_QUEUE_DELETE,
    VERB_QUEUE_PURGE,
    VERB_REDRIVE,
    VERB_MOVE,
    VERB_EDIT,
    VERB_REPLAY,
    VERB_SUBSCRIBE,
    VERB_UNSUBSCRIBE,
    VERB_POLICY_SET,
    VERB_POLICY_UNSET,
    VERB_USER_ADD,
    VERB_USER_PASSWD,
    VERB_USER_REMOVE,
    VERB_USER_GRANT,
    VERB_USER_REVOKE,
    VERB_RESTORE,
    VERB_CLIENT_CLAIM,
    VERB_CLIENTS,
    VERB_CONSUMERS,
    VERB_KICK,
    VERB_XA_LIST,
    VERB_XA_COMMIT,
    VERB_XA_ROLLBACK,
    VERB_STATUS,
    VERB_CLUSTER_CHECK,
    VERB_CLUSTER_ADD,
    VERB_CLUSTER_REMOVE,
    VERB_CLUSTER_TRANSFER,
    VERB_COUNT,
};

enum verb_kind {
    VERB_IS_QUERY,    /* Changes nothing, and goes in FRAME_QUERY. */
    VERB_IS_NUMBERED, /* Changes the replicated state once, and goes in FRAME_ADMIN. */
    VERB_IS_GOAL, /* Goes in FRAME_QUERY, starts a change and has a cursor until that is done. */
};

/* What a caller needs. All but the first two are on the argument `queue`. */
enum verb_need {
    NEEDS_CLUSTER_ADMIN,
    CHECKS_ITSELF,

    NEEDS_BROWSE,
    NEEDS_ADMIN,
    NEEDS_ANY_RIGHT
};

enum verb_flags {
    VERB_LOCAL = 1, /* Any node answers it from its own state. */
    VERB_WHILE_RESTORING = 2,
    VERB_TAKES_POLICY_KEYS = 4, /* As further arguments. */
    VERB_TAKES_PASSWORD = 8,    /* The client sends its hash in place of it. */
    VERB_REMOVES = 16,          /* Its pattern names something that exists already. */
    VERB_AUDITED = 32,          /* A query that the leader logs, as it does every numbered verb. */
    VERB_WAITS = 64, /* A step may only report that it waits, so clients pause after it. */
    VERB_FROM_1_1 = 128,
    VERB_ROUTINE = 256, /* Gateways use it all the time, so their calls are not logged. */
};

enum argument_kind {
    ARGUMENT_TEXT,
    ARGUMENT_QUEUE,
    ARGUMENT_PATTERN,
    ARGUMENT_USER,
    ARGUMENT_FLAG,
    ARGUMENT_COUNT,
    ARGUMENT_ID,
    ARGUMENT_SELECTOR,
    ARGUMENT_BINARY, /* Seen by the plan alone, and not logged. */
};

enum { OPTIONAL = 0, REQUIRED = 1, REPEATED = 2, OPTIONAL_FROM_1_1 = 3 };

struct verb_argument {
    const char *name;
    enum argument_kind kind;
    unsigned presence;
};

enum { VERB_ARGUMENTS_MAX = 9 };

struct verb {
    const char *name;
    enum verb_kind kind;
    enum verb_need needs;
    unsigned flags;
    struct verb_argument arguments[VERB_ARGUMENTS_MAX + 1];
};

extern const struct verb verbs[VERB_COUNT];

/* NULL if there is none. */
const struct verb *verb_named(struct slice name);

static inline enum verb_id verb_id(const struct verb *verb)
{
    return (enum verb_id)(verb - verbs);
}

/* Both accept any name. An unknown verb is sent as a query, for the node to refuse. */
enum verb_kind verb_kind_of(struct slice name);
bool verb_has_flag(struct slice name, enum verb_flags flag);

#endif
