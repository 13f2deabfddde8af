/* The queues and topics that every run uses, and what may happen in each. */
#ifndef TESTS_SIM_DESTINATIONS_H
#define TESTS_SIM_DESTINATIONS_H

#include <stdbool.h>

enum place {
    WORK,     /* Its dedupe cache is tiny. */
    REDRIVEN, /* Its dead letters are sent back. */
    ORDERED,  /* One consumer, and nothing that may reorder but priority. */
    GROUPED,
    BOUNDED, /* Often full. */
    PURGED,  /* And deleted. */
    COLD,    /* Unread until the end, so that its messages outlive the log. */
    SUB_ALL,
    SUB_ODD,
    VIRTUAL,
    QUEUES,
    EVENTS = QUEUES, /* Topics. This one feeds SUB_ALL and SUB_ODD. */
    VIRTUAL_TOPIC,
    PLACES,
};

struct place_traits {
    const char *name, *dead_letters;
    bool takes_sends, redriven;
};

const struct place_traits *traits(enum place place);
/* PLACES for any other name. */
enum place place_named(const char *name);
/* Whether a message sent to `target` gets a copy in `queue`. */
bool place_feeds(enum place target, enum place queue, bool odd);

#endif
