/* STOMP's spellings of destinations. `own` is the reader's gateway_temporary_prefix. */
#ifndef NODE_GATEWAY_STOMP_DESTINATION_H
#define NODE_GATEWAY_STOMP_DESTINATION_H

#include "node/gateway/destination.h"
#include "node/gateway/stomp/frame.h"

#define STOMP_SHORT_NAME "stomp"

enum { STOMP_REPLY_TO_SIZE = LIMIT_NAME + 32, STOMP_LIMIT_COMPOSITE = 32 };

/* The names of a `destination`, which are several if it is composite. None is there twice. */
struct stomp_destinations {
    size_t count;
    struct gateway_destination items[STOMP_LIMIT_COMPOSITE];
};

/* Reads the kind and the name, and takes the name as it is. */
bool stomp_destination_parse(const char *text, const char *own,
                             struct gateway_destination *destination, struct problem *problem);
/* Reads the `destination` of a SEND, SUBSCRIBE or UNSUBSCRIBE, with Artemis's routing type. A form
 * that means more to another broker than a name is translated or refused. `queue` is NULL for a
 * SEND; otherwise it gets the QUEUE of TOPIC::QUEUE, or is empty. */
bool stomp_destinations_read(const struct stomp_frame *frame, const char *own,
                             struct stomp_destinations *destinations, char *queue,
                             struct problem *problem);
/* As stored in a message: a queue by its bare name, which is what other clients expect. */
void stomp_destination_as_reply_to(const struct gateway_destination *destination,
                                   char text[STOMP_REPLY_TO_SIZE]);

/* Writes a header that names a queue or topic as this connection must spell it. */
void stomp_put_destination(struct stomp_writer *out, const char *header, const char *own,
                           bool is_topic, const char *name);
void stomp_put_reply_to(struct stomp_writer *out, const char *own, const char *stored);

#endif
