/* Bounds the memory that requests other than sends can add: new queues, subscriptions and
 * selectors. They are refused only while a voter is short of memory and their kind already takes a
 * large share of it, so that consumers can start, and drain, on a node that is full of messages. */
#ifndef FSM_LEADER_GROWTH_H
#define FSM_LEADER_GROWTH_H

#include "fsm/leader/records.h"

/* For a consumer of the queue, or with a `topic` for its subscription, or else for its creation.
 * Sets `*work` to what the request is to be charged at admission. */
enum refusal growth_check(const struct planner *planner, struct slice queue, struct slice topic,
                          struct slice selector, uint64_t *work, struct problem *problem);

#endif
