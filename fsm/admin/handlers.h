/* The functions that do the work of verbs. */
#ifndef FSM_ADMIN_HANDLERS_H
#define FSM_ADMIN_HANDLERS_H

#include "fsm/admin/task.h"

struct verb_handler {
    verb_reader *read;    /* Answers a query; or for a change, if need be, plans it. */
    verb_changer *change; /* NULL for a query. */
};

/* Empty for the verbs that the planner or the server answers. */
extern const struct verb_handler verb_handlers[VERB_COUNT];

/* queues.c */
verb_reader read_queue_list, read_queue_show;
verb_changer change_queue_create, change_queue_pause, change_queue_resume, change_queue_delete;
/* browse.c */
verb_reader read_peek, read_find, read_why;
/* reasons.c */
verb_reader read_reasons;
/* removal.c */
verb_reader plan_purge, plan_redrive, plan_move;
verb_changer change_purge, change_redrive, change_move;
/* edit.c */
verb_reader plan_edit;
verb_changer change_edit;
/* replay.c */
verb_reader plan_replay;
verb_changer change_replay;
/* subscriptions.c */
verb_reader read_subscriptions;
verb_changer change_subscribe, change_unsubscribe;
/* policies.c */
verb_reader read_policy_list, read_policy_show;
verb_changer change_policy_set, change_policy_unset;
/* Appends the fields of a row of policy.show. */
void setting_put(struct buffer *row, const struct policy_setting *setting);
/* users.c */
verb_reader read_user_list, plan_password, plan_grant;
verb_changer change_user_add, change_user_remove, change_user_passwd;
verb_changer change_user_grant, change_user_revoke;
/* clients.c */
verb_reader read_clients, read_consumers;
verb_changer change_kick;
/* claims.c */
verb_changer change_client_claim;
/* xa.c */
verb_reader read_xa_list;
verb_changer change_xa_commit, change_xa_rollback;
/* Refuses the task if a prepared transaction needs the queue for its commit. */
bool task_check_no_branch(struct task *task, const struct queue *queue);
/* restore.c */
verb_reader plan_restore;
verb_changer change_restore;

#endif
