/* Decides which sends of a request are duplicates. A send is one if its destination remembers its
 * dedupe id, or an earlier send of the transaction has it. Two kinds of send carry a remembered id
 * and are no repeat of the producer's, so they are stored: a dead letter that is sent on, and a
 * message that is sent again in the transaction that acks it. */
#ifndef FSM_QUEUE_DUPLICATES_H
#define FSM_QUEUE_DUPLICATES_H

#include "fsm/view.h"

enum { RESEND_KEY_SIZE = 17 };

/* For one request. Set the first five, and end with duplicate_filter_release. */
struct duplicate_filter {
    struct fsm *fsm;
    const struct session *session;
    const struct slice *parts; /* Of a transaction; none for a single send. */
    size_t part_count;
    bool prepares; /* The transaction commits later. */

    struct btree sends, acks;
    bool acks_counted;
};

/* What the filter found out about one send. It must not move while the filter is in use. */
struct duplicate_verdict {
    struct slice dedupe_id; /* Empty for none. */
    uint64_t first_id;      /* Of the message that it duplicates, or 0. */
    bool provisional; /* A send with the same key before its commit would make it a duplicate. */

    struct destination *destination;
    struct slice key; /* What is to be remembered; empty for nothing. */
    uint8_t resend_key[RESEND_KEY_SIZE];
};

/* For a verdict whose `dedupe_id` is set. Judges by the ids as the request found them. */
void duplicate_filter_judge(struct duplicate_filter *filter, struct destination *destination,
                            const struct message *message, uint64_t message_id,
                            struct duplicate_verdict *verdict);
void duplicate_filter_release(struct duplicate_filter *filter);
/* Remembers a send that was judged to be no duplicate, once it has been stored. */
void duplicate_verdict_remember(struct fsm *fsm, const struct duplicate_verdict *verdict,
                                uint64_t message_id);

#endif
