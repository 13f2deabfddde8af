/* The mapping between a JMS message and ours. What ours has no place for goes into annotations, so
 * that JMS gets a message back as it was sent. */
#ifndef NODE_GATEWAY_OPENWIRE_MESSAGE_H
#define NODE_GATEWAY_OPENWIRE_MESSAGE_H

#include "node/gateway/gateway.h"
#include "node/gateway/openwire/codec.h"

enum openwire_mapped {
    OPENWIRE_MAPPED,
    OPENWIRE_REFUSED,
    OPENWIRE_BROKEN, /* No sound client sends this, so its connection is closed. */
};

/* Fills in the message of `send` and its times. The cluster's limits are checked when it is sent.
 */
enum openwire_mapped openwire_message_read(const struct openwire_message *sent,
                                           struct gateway_send *send, struct problem *problem);

/* What the slices of a mapped message borrow. Zero is empty. */
struct openwire_message_room {
    struct buffer content, properties, id, group, correlation_id, jms_type, reply_to, origin;
};

/* Fills in all but the destination, and of the id only its text. `now_ms` is since 1970. */
void openwire_message_write(const qc_message *message, uint64_t now_ms,
                            struct openwire_message *shown, struct openwire_message_room *room);
void openwire_message_room_release(struct openwire_message_room *room);

/* ---- Shared by the two directions ---- */

/* A stored reply-to names a topic by this prefix, as in STOMP. */
#define OPENWIRE_TOPIC_PREFIX "/topic/"
/* Headers of ours that JMS sees as properties, under their names in STOMP. */
#define OPENWIRE_CONTENT_TYPE "content-type"
#define OPENWIRE_DEDUPE_ID "dedupe-id"
#define OPENWIRE_DEAD_ID "dead_id"
#define OPENWIRE_DEAD_REASON "dlqDeliveryFailureCause"
#define OPENWIRE_DEAD_EXPIRATION "originalExpiration"
/* The property by which ActiveMQ's redelivery plugin marks its retries. Ours is a long of 0. */
#define OPENWIRE_RETRY_MARK "redeliveryDelay"

/* The content type that a body of this type of message is stored with, or NULL. */
const char *openwire_content_type(uint8_t type);
/* The type of message that JMS gets unless an annotation says otherwise. */
uint8_t openwire_type_for(struct slice content_type, struct slice body);

#endif
