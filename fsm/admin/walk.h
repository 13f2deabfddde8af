/* Goes through the copies of a message index that does not change meanwhile, and fetches their
 * messages. A walk is a plain value, so a copy of it continues by itself. */
#ifndef FSM_ADMIN_WALK_H
#define FSM_ADMIN_WALK_H

#include "fsm/command.h"
#include "fsm/log_host.h"
#include "fsm/queue/message_index.h"
#include "fsm/queue/retained.h"

enum walk_order { WALK_BY_DELIVERY, WALK_BY_ARRIVAL, WALK_ONE_ID };

struct walk {
    const struct message_index *messages;
    /* If not NULL, these are walked instead, in the order of their ends and with their numbers as
     * arrivals. WALK_ONE_ID then passes over most other messages, but not all. */
    const struct retained *retained;
    enum walk_order order;
    uint64_t id;           /* With WALK_ONE_ID. */
    uint64_t last_arrival; /* Copies that arrived later are passed over. */

    /* Private: the next copy of each priority class, or only the first if the order is not by
     * arrival. */
    struct copy heads[PRIORITY_CLASSES];
    uint32_t live_heads;
    unsigned current;
    struct retained_walk rows;
    struct copy_history histories[2]; /* In turn, so that a copy's outlasts one advance. */
    bool turn;
};

/* `position` is 0, or an earlier walk's walk_position. */
void walk_start(struct walk *walk, uint64_t position);
/* The copy that the walk stands at, or NULL at the end. */
const struct copy *walk_copy(const struct walk *walk);
/* These two are not for a walk that has ended. */
uint64_t walk_position(const struct walk *walk);
void walk_advance(struct walk *walk);

enum walk_fetched { FETCHED, FETCH_PENDING, FETCH_DAMAGED };

/* Finds the message of a copy, or starts to read it. A damaged message is given as an empty one. */
enum walk_fetched walk_fetch(const struct log_host *log, const struct copy *copy,
                             struct send *send);
/* Starts to read the next few messages from disk. */
void walk_read_ahead(const struct log_host *log, const struct walk *walk);

#endif
