/* What the cluster knows of one copy of a message. On the wire a copy is its envelope, then
 * put_bytes of the topic that it was published to (empty for none), then the message. */
#ifndef WIRE_ENVELOPE_H
#define WIRE_ENVELOPE_H

#include "wire/base/bytes.h"

enum dead_cause { DEAD_NOT, DEAD_MAX_DELIVERIES, DEAD_REJECTED, DEAD_EXPIRED };

enum outcome {
    OUTCOME_ROLLED_BACK = 1,
    OUTCOME_REJECTED = 2,
    OUTCOME_CONSUMER_LOST = 3,
    OUTCOME_LEASE_LAPSED = 4,
    OUTCOME_EDITED = 5, /* No failure: the message took the place of another. From 1.1.0. */
};

/* One failed delivery, or an edit. */
struct attempt {
    uint64_t time_ms;
    enum outcome outcome;
    struct slice consumer, reason;
};

struct envelope {
    uint64_t id, timestamp_ms;
    uint64_t deliveries; /* In this queue, the present one included. */
    uint64_t expires_ms; /* 0 for never. */
    enum dead_cause dead_cause;
    struct slice dead_origin;
    uint64_t dead_ms;
    struct slice history; /* Attempts, oldest first. */
    bool returned;        /* An application has seen it in a delivery that was not counted. */
    /* This delivery has given the group to its consumer, which is one that takes whole groups. */
    bool first_of_group;
};

void envelope_put(struct buffer *out, const struct envelope *envelope);
void envelope_get(struct reader *in, struct envelope *envelope);

void attempt_put(struct buffer *out, const struct attempt *attempt);
/* False at the end, and for malformed bytes, which also fail the reader. */
bool attempt_next(struct reader *in, struct attempt *attempt);

/* Why the last delivery in `attempts` failed: the reason given, or else the outcome. Empty if none
 * has. */
struct slice attempts_last_reason(struct slice attempts);

/* "max-deliveries", "rejected" or "expired". */
const char *dead_cause_name(enum dead_cause cause);
/* "rolled back", "rejected", "consumer lost", "lease lapsed" or "edited". */
const char *outcome_name(enum outcome outcome);

enum { ID_TEXT_SIZE = 17 };

/* Users see an id as lower-case hexadecimal. Returns the length. */
size_t id_format(uint64_t id, char text[ID_TEXT_SIZE]);
/* Takes either letter case. */
bool id_parse(struct slice text, uint64_t *id);

#endif
