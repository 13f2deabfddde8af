/* Exclusive consumers. While a queue has any, only one of them is served, and no other consumer.
 * It keeps that place until it closes, is lost or lets a lease lapse. Then the oldest of the others
 * takes over. */
#ifndef FSM_QUEUE_EXCLUSIVE_H
#define FSM_QUEUE_EXCLUSIVE_H

#include "fsm/view.h"

/* Call it after consumer_refresh of one of the queue's exclusive consumers. */
void exclusive_review(struct fsm *fsm, struct queue *queue);

#endif
