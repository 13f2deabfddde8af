/* Headers with which clients of ActiveMQ, Artemis and RabbitMQ ask for what RaftQ does not do. To
 * ignore one would lose, share or keep messages against the client's wish. */
#ifndef NODE_GATEWAY_STOMP_REFUSED_HEADERS_H
#define NODE_GATEWAY_STOMP_REFUSED_HEADERS_H

#include "node/gateway/stomp/frame.h"

enum stomp_frames { STOMP_ON_SEND = 1, STOMP_ON_SUBSCRIBE = 2 };

/* False, with a problem that names the header and what to do in its place. */
bool stomp_check_headers(const struct stomp_frame *frame, enum stomp_frames kind,
                         struct problem *problem);

#endif
