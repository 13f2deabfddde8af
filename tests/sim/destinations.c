#include "tests/sim/destinations.h"

#include <string.h>

static const struct destination_traits destinations[DESTINATIONS] = {
    [WORK] = {"work", "DLQ.work", true, false},
    [REDRIVEN] = {"redriven", "DLQ.redriven", true, true},
    [ORDERED] = {"ordered", "DLQ.ordered", true, false},
    [GROUPED] = {"grouped", "DLQ.grouped", true, false},
    [BOUNDED] = {"bounded", "DLQ.bounded", true, false},
    [PURGED] = {"purged", "DLQ.purged", true, false},
    [DURABLE] = {"durable.subscriber.news", "DLQ.durable.subscriber.news", true, false},
    [COLD] = {"cold", "DLQ.cold", true, false},
    [SUB_ALL] = {"sub.all", "DLQ.shared", false, true},
    [SUB_ODD] = {"sub.odd", "DLQ.shared", false, true},
    [VIRTUAL] = {"Consumer.a.VirtualTopic.t", "DLQ.Consumer.a.VirtualTopic.t", false, false},
    [EVENTS] = {"events.a", NULL, true, false},
    [VIRTUAL_TOPIC] = {"VirtualTopic.t", NULL, true, false},
};

const struct destination_traits *traits(enum sim_destination destination)
{
    return &destinations[destination];
}

enum sim_destination destination_named(const char *name)
{
    if (name && strcmp(name, ASIDE_QUEUE) == 0)
        return REDRIVEN;
    enum sim_destination destination = 0;
    while (destination < DESTINATIONS &&
           (!name || strcmp(destinations[destination].name, name) != 0))
        destination++;
    return destination;
}

bool destination_routes_to(enum sim_destination target, enum sim_destination queue, bool odd)
{
    if (target == EVENTS)
        return queue == SUB_ALL || (queue == SUB_ODD && odd);
    return queue == (target == VIRTUAL_TOPIC ? VIRTUAL : target);
}
