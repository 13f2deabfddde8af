#include "tests/sim/destinations.h"

#include <string.h>

static const struct place_traits places[PLACES] = {
    [WORK] = {"work", "DLQ.work", true, false},
    [REDRIVEN] = {"redriven", "DLQ.redriven", true, true},
    [ORDERED] = {"ordered", "DLQ.ordered", true, false},
    [GROUPED] = {"grouped", "DLQ.grouped", true, false},
    [BOUNDED] = {"bounded", "DLQ.bounded", true, false},
    [PURGED] = {"purged", "DLQ.purged", true, false},
    [COLD] = {"cold", "DLQ.cold", true, false},
    [SUB_ALL] = {"sub.all", "DLQ.shared", false, true},
    [SUB_ODD] = {"sub.odd", "DLQ.shared", false, true},
    [VIRTUAL] = {"Consumer.a.VirtualTopic.t", "DLQ.Consumer.a.VirtualTopic.t", false, false},
    [EVENTS] = {"events.a", NULL, true, false},
    [VIRTUAL_TOPIC] = {"VirtualTopic.t", NULL, true, false},
};

const struct place_traits *traits(enum place place)
{
    return &places[place];
}

enum place place_named(const char *name)
{
    enum place place = 0;
    while (place < PLACES && (!name || strcmp(places[place].name, name) != 0))
        place++;
    return place;
}

bool place_feeds(enum place target, enum place queue, bool odd)
{
    if (target == EVENTS)
        return queue == SUB_ALL || (queue == SUB_ODD && odd);
    return queue == (target == VIRTUAL_TOPIC ? VIRTUAL : target);
}
