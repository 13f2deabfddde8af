/* Takes copies whose stored body is damaged out of the way of the others. */
#ifndef FSM_QUEUE_SET_ASIDE_H
#define FSM_QUEUE_SET_ASIDE_H

#include "fsm/view.h"

/* COMMAND_SET_ASIDE. A copy is parked if its body is lost, and otherwise delayed. */
void set_aside_apply(struct fsm *fsm, struct slice operation);

#endif
