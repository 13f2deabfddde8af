/* Sends, publications and transactions. Each is first checked whole, and then cannot fail. */
#ifndef FSM_QUEUE_SEND_H
#define FSM_QUEUE_SEND_H

#include "fsm/command.h"
#include "fsm/view.h"

/* Both append to fsm->answer. */
enum refusal send_one(struct fsm *fsm, struct session *session, const struct record *record,
                      struct problem *problem);
/* For a commit, with or without terms. `parts` are the records that follow fsm->ref. */
enum refusal send_commit(struct fsm *fsm, struct session *session, const struct record *head,
                         const struct slice *parts, size_t count, struct problem *problem);
/* Finds out whether a commit's terms make it a repeat, and if so answers each of its sends. Only
 * the settlements among `parts` matter. */
enum refusal send_check_terms(struct fsm *fsm, const struct session *session,
                              const struct commit_summary *summary, const struct slice *parts,
                              size_t count, bool *repeated, struct problem *problem);

#endif
