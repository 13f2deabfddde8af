/* The queues and topics that every run uses, and what may happen in each. */
#ifndef TESTS_SIM_DESTINATIONS_H
#define TESTS_SIM_DESTINATIONS_H

#include <stdbool.h>

enum sim_destination {
    WORK,     /* Its dedupe cache is tiny. */
    REDRIVEN, /* Its dead letters are sent back. */
    ORDERED,  /* Has one consumer, and nothing that may reorder but priority. */
    GROUPED,
    BOUNDED, /* Often full. */
    PURGED,  /* And deleted. */
    DURABLE, /* Of a durable subscription, which is emptied when it changes. */
    COLD,    /* Unread until the end, so that its messages outlive the log. */
    SUB_ALL,
    SUB_ODD,
    VIRTUAL,
    QUEUES,
    EVENTS = QUEUES, /* Topics. This one feeds SUB_ALL and SUB_ODD. */
    VIRTUAL_TOPIC,
    DESTINATIONS,
};

/* The operator moves messages of REDRIVEN to this small queue and back. Nobody consumes from it,
 * and it counts as a part of REDRIVEN. */
#define ASIDE_QUEUE "aside"

#define DURABLE_CLIENT_ID "subscriber"
#define DURABLE_NAME "news"

struct destination_traits {
    const char *name, *dead_letters;
    bool takes_sends, redriven;
};

const struct destination_traits *traits(enum sim_destination destination);
/* PLACES for any other name. */
enum sim_destination destination_named(const char *name);
static inline bool may_be_deleted(enum sim_destination queue)
{
    return queue == PURGED || queue == DURABLE;
}

/* Whether a message sent to `target` gets a copy in `queue`. */
bool destination_routes_to(enum sim_destination target, enum sim_destination queue, bool odd);

#endif
