/* The headers of SEND and MESSAGE frames, and the parts of a message that they stand for. */
#ifndef NODE_GATEWAY_STOMP_HEADERS_H
#define NODE_GATEWAY_STOMP_HEADERS_H

#include "client/qclient.h"
#include "node/gateway/stomp/frame.h"

/* The message of a SEND, to free; NULL with a problem. `reply_to` is as stored, or NULL. */
qc_message *headers_to_message(const struct stomp_frame *frame, const char *reply_to,
                               uint64_t wall_ms, struct problem *problem);
/* Writes the rest of a MESSAGE frame, after the headers that name its subscription. */
void headers_put_message(struct stomp_writer *out, const char *session, const qc_message *message);

#endif
