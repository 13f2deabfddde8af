/* Goes through the copies of a stock that does not change meanwhile, and fetches their messages. A
 * walk is a plain value: a copy of it goes on by itself. */
#ifndef FSM_ADMIN_WALK_H
#define FSM_ADMIN_WALK_H

#include "fsm/command.h"
#include "fsm/log_host.h"
#include "fsm/queue/message_index.h"

enum walk_order { WALK_BY_DELIVERY, WALK_BY_ARRIVAL, WALK_ONE_ID };

struct walk {
    const struct message_index *messages;
    enum walk_order order;
    uint64_t id;           /* With WALK_ONE_ID. */
    uint64_t last_arrival; /* Later ones are passed over. */

    /* Its own: the next copy of each rank, or only the first if ranks do not take turns. */
    struct copy heads[PRIORITY_CLASSES];
    uint32_t live_heads;
    unsigned current;
};

/* `position` is 0, or an earlier walk's walk_position. */
void walk_start(struct walk *walk, uint64_t position);
/* The copy that it stands at, or NULL at the end. */
const struct copy *walk_copy(const struct walk *walk);
/* These two are not for a walk that has ended. */
uint64_t walk_position(const struct walk *walk);
void walk_advance(struct walk *walk);

/* False if the message is not in memory; it is then being read. */
bool walk_fetch(const struct log_host *log, const struct copy *copy, struct send *send);
/* Has the next few messages read. */
void walk_read_ahead(const struct log_host *log, const struct walk *walk);

#endif
