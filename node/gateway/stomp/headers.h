/* The headers of SEND and MESSAGE frames, and the parts of a message that they stand for. */
#ifndef NODE_GATEWAY_STOMP_HEADERS_H
#define NODE_GATEWAY_STOMP_HEADERS_H

#include "node/gateway/gateway.h"
#include "node/gateway/stomp/frame.h"

/* Fills in the message of a SEND, which is to be freed, and its times. False with a problem. */
bool stomp_read_message(const struct stomp_frame *frame, struct gateway_send *send,
                        struct problem *problem);
/* Writes the rest of a MESSAGE frame, after the headers that name the delivery. `own` is the
 * reader's gateway_temporary_prefix. */
void stomp_put_message(struct stomp_writer *out, const char *own, const qc_message *message);

#endif
