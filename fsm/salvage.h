/* Applying a log that has a gap, for `qnode --salvage`. After a gap, deliveries get other tags than
 * they had, so a logged acknowledgement could destroy the wrong message. From there on only what
 * adds to the state is applied: a message may come back, but none that is readable is lost. */
#ifndef FSM_SALVAGE_H
#define FSM_SALVAGE_H

#include "fsm/fsm.h"

#define SALVAGE_QUEUE "salvaged"

/* Zero at first, except for `lacks_start`. */
struct fsm_salvage {
    bool lacks_start; /* The gap is at the start, so users and subscriptions are unknown. */
    uint64_t session;
    uint64_t sends, unplaced, skipped_verbs; /* The unplaced messages went to SALVAGE_QUEUE. */
};

/* In place of fsm_apply. `positions` is NULL unless the entry has lost records to compaction. */
void fsm_salvage_entry(struct fsm *fsm, struct fsm_salvage *salvage, uint64_t index,
                       uint64_t time_ms, const struct slice *records, const uint16_t *positions,
                       size_t count);
/* Keeps what an unfinished restore has loaded, so that a backup can be taken. */
void fsm_salvage_finish(struct fsm *fsm);
/* The id that a message in this record would have. */
uint64_t fsm_salvage_id(const struct fsm *fsm, uint64_t ref);

#endif
