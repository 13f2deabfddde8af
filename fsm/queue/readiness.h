/* Keeps track of which consumers can take a copy, which queues can deliver one, and when their
 * timers are due. Code that changes a queue or a consumer ends by telling this layer. */
#ifndef FSM_QUEUE_READINESS_H
#define FSM_QUEUE_READINESS_H

#include "fsm/view.h"

static inline bool queue_has_ready(const struct queue *queue)
{
    return queue->messages.counts[COPY_READY] > 0;
}

static inline bool queue_has_isolated(const struct queue *queue)
{
    return queue->messages.counts[COPY_ISOLATED] > 0;
}

/* Marks the queue for the next review_changes. */
void queue_changed(struct fsm *fsm, struct queue *queue);
/* Brings up to date the timers of the marked queues and topics, and whether they can deliver. */
void review_changes(struct fsm *fsm);
/* Brings up to date how many more copies the queue's messages would make by dying. */
void queue_count_fan_out(struct fsm *fsm, struct queue *queue);
void queue_set_dispatchable(struct fsm *fsm, struct queue *queue, bool dispatchable);
/* Starves the consumer with this id until it holds nothing; 0 ends that. */
void queue_set_isolation_consumer(struct fsm *fsm, struct queue *queue, uint64_t id);
/* Tells the leader's scans of a copy that has become available, perhaps behind where they stand. */
void queue_announce_copy(const struct fsm *fsm, const struct queue *queue, uint64_t sort_key);

/* Brings a consumer's timer and its entries in its queue's indexes up to date, after any change. */
void consumer_refresh(struct fsm *fsm, struct consumer *consumer);
/* Only the entries; with `active` false it takes the consumer out of them. */
void consumer_register(struct fsm *fsm, struct consumer *consumer, struct queue *queue,
                       bool active);

/* When an absent consumer counts as lost, a temporary queue ends, and dedupe ids can be swept. */
uint64_t consumer_loss_ms(const struct fsm *fsm, const struct consumer *consumer);
uint64_t queue_end_ms(const struct fsm *fsm, const struct queue *queue);
uint64_t destination_sweep_ms(const struct fsm *fsm, const struct destination *destination);

#endif
