/* The verbs of docs/verbs.md, their arguments, and the functions that do their work. */
#ifndef FSM_ADMIN_HANDLERS_H
#define FSM_ADMIN_HANDLERS_H

#include "fsm/admin/task.h"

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

enum { OPTIONAL = 0, REQUIRED = 1, REPEATED = 2 };

struct argument {
    const char *name;
    enum argument_kind kind;
    unsigned presence;
};

enum { VERB_ARGUMENTS_MAX = 7 };

/* What a caller needs. A verb that names nothing is for the cluster's administrators. */
enum need {
    NEEDS_CLUSTER_ADMIN = 0,
    /* On the argument `queue`. */
    NEEDS_RECEIVE = RIGHT_RECEIVE,
    NEEDS_ADMIN = RIGHT_ADMIN,
    NEEDS_ANY_RIGHT = RIGHTS_ANY,
    CHECKS_ITSELF,
};

struct verb {
    const char *name;
    struct argument arguments[VERB_ARGUMENTS_MAX + 1];
    verb_reader *read;    /* Answers a query; or for a change, if need be, plans it. */
    verb_changer *change; /* NULL for a query. */
    enum need needs;
    bool local; /* Any node answers it. */
    bool takes_policy_keys;
    bool while_restoring;
    bool removes; /* Its pattern names something that exists already. */
};

/* NULL after a refusal. */
const struct verb *verb_find(struct task *task, struct slice name);
/* That all arguments are known and well-formed, and none is missing. */
bool verb_check(struct task *task, const struct verb *verb);

/* queues.c */
verb_reader read_queue_list, read_queue_show;
verb_changer change_queue_create, change_queue_pause, change_queue_resume, change_queue_delete;
/* browse.c */
verb_reader read_peek, read_why, read_reasons;
/* removal.c */
verb_reader plan_purge, plan_redrive;
verb_changer change_purge, change_redrive;
/* subscriptions.c */
verb_reader read_subscriptions;
verb_changer change_subscribe, change_unsubscribe;
/* settings.c */
verb_reader read_policy_list, read_policy_show;
verb_changer change_policy_set, change_policy_unset;
/* Appends the fields of a row of policy.show. */
void setting_put(struct buffer *row, const struct policy_setting *setting);
/* users.c */
verb_reader read_user_list, plan_password;
verb_changer change_user_add, change_user_remove, change_user_passwd;
verb_changer change_user_grant, change_user_revoke;
/* backup.c and restore.c */
verb_reader read_backup, plan_restore;
verb_changer change_restore;

#endif
