/* What queues and topics have in common: a name, and the dedupe ids that they remember. */
#ifndef FSM_QUEUE_DESTINATION_H
#define FSM_QUEUE_DESTINATION_H

#include "fsm/view.h"

/* Enters a destination in `array` under its name, and takes it out again. */
void destination_open(struct destination *destination, struct sorted_array *array,
                      struct slice name, uint64_t id);
void destination_close(struct destination *destination, struct sorted_array *array);
/* Its cache of ids, made on first use. Afterwards call queue_changed or topic_changed. */
struct dedupe *destination_dedupe(struct fsm *fsm, struct destination *destination);

/* Finds or makes a topic. It goes when the entry ends, unless it then remembers ids. */
struct destination *topic_use(struct fsm *fsm, struct slice name);
/* Makes a topic with a given id, for a snapshot. */
struct destination *topic_open(struct fsm *fsm, struct slice name, uint64_t id);
/* Marks the topic for the next review_changes. */
void topic_changed(struct fsm *fsm, struct destination *topic);
void topic_delete(struct fsm *fsm, struct destination *topic);

#endif
