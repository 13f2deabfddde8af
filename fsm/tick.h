/* The passing of time: leases that lapse, delays that end, expiry, lost clients and sweeps. */
#ifndef FSM_TICK_H
#define FSM_TICK_H

#include "fsm/view.h"

/* Runs a bounded share of the timers that are due. */
void tick_apply(struct fsm *fsm, struct slice operation);

#endif
