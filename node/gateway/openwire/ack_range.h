/* Which dispatches an ack covers.
 *
 * An ack has the first and the last message that the application received, and their count. A
 * client with `messagePrioritySupported` sorts its prefetch, and does not tell us that it does.
 * After dispatches with the priorities 7, 1, 5 and 6, the ack "from the 7 to the 5, three messages"
 * means 7, 1, 5 from one client and 7, 6, 5 from another. So an ack covers only what it would from
 * both, and the rest stays in doubt until later acks account for it. */
#ifndef NODE_GATEWAY_OPENWIRE_ACK_RANGE_H
#define NODE_GATEWAY_OPENWIRE_ACK_RANGE_H

#include "node/gateway/openwire/consumer.h"

/* How strong the evidence is that an ack means a dispatch. */
enum openwire_evidence {
    EVIDENCE_AGAINST,  /* The dispatch was not received between the first and the last. */
    EVIDENCE_POSSIBLE, /* A client that sorts may have received it there. */
    EVIDENCE_IN_RANGE, /* A client that does not sort has. */
    EVIDENCE_ORDERED,  /* Also, one that sorts has received it before the last. */
    EVIDENCE_NAMED,
};

struct openwire_range {
    struct openwire_consumer *consumer;
    uint8_t kind;
    bool is_transacted;
    bool has_gap; /* Some dispatches between the first and the last are not meant. */
    uint64_t first, last, count;

    /* Set by openwire_range_resolve. Only dispatches from `from` to `to` need a look. */
    uint8_t first_priority, last_priority;
    uint64_t from, to;
    enum openwire_evidence needed; /* For a dispatch to be covered. */
    bool leaves_doubt;             /* Fewer are covered than the client has counted. */
};

/* Call it once for each ack, since it carries what is in doubt over to the next. */
void openwire_range_resolve(struct openwire_range *range);
enum openwire_evidence openwire_range_evidence(const struct openwire_range *range,
                                               const struct openwire_dispatch *dispatch);
/* Notes what the ack may have meant for a dispatch that it does not cover. */
void openwire_range_pass_over(const struct openwire_range *range,
                              struct openwire_dispatch *dispatch, enum openwire_evidence evidence);

#endif
