/* JMS destinations, and the names of the queues and topics that stand for them. */
#ifndef NODE_GATEWAY_OPENWIRE_DESTINATION_H
#define NODE_GATEWAY_OPENWIRE_DESTINATION_H

#include "node/gateway/destination.h"
#include "node/gateway/openwire/codec.h"

/* What the names of these clients start with, in attempts too. */
#define OPENWIRE_SHORT_NAME "openwire"
/* What the names of temporary destinations start with. A temporary topic has an empty temporary
 * queue of its name, by which all nodes know of it. */
#define OPENWIRE_TEMPORARY_PREFIX "temp." OPENWIRE_SHORT_NAME "."

enum { OPENWIRE_LIMIT_COMPOSITE = 256 };

/* Appends a struct gateway_destination for each name of a destination, which may be composite. A
 * name may be a pattern. In that of a virtual topic's queue, the wildcards are escaped. */
bool openwire_destination_split(const struct openwire_destination *destination,
                                struct buffer *parts, struct problem *problem);

/* For the name of a queue such as Consumer.A.VirtualTopic.orders.%3E, which stands for one with a
 * wildcard, gives the pattern of the topics that it collects from. False for any other. */
bool openwire_virtual_pattern(const struct gateway_destination *queue,
                              struct gateway_destination *topics);

/* The destination for a name of ours. It borrows `name`, or else `room`, which must be empty. */
struct openwire_destination openwire_destination_of(bool is_topic, struct slice name,
                                                    struct buffer *room);

/* Text as a string of OpenWire. It borrows `text`, or else `room`, which must be empty. */
struct slice openwire_string(struct slice text, struct buffer *room);
/* A string of OpenWire as text, to be freed. NULL if it is null, malformed or has a NUL. */
char *openwire_copy_string(struct slice string);

#endif
