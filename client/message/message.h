/* A message as users hold it. One allocation has all that it was made or received with. */
#ifndef CLIENT_MESSAGE_MESSAGE_H
#define CLIENT_MESSAGE_MESSAGE_H

#include "client/message/row.h"
#include "wire/annotation.h"
#include "wire/envelope.h"

#include <stdatomic.h>

enum { RECEIPT_TEXT_SIZE = 2 * ID_TEXT_SIZE };

/* Memory of the parts that setters have replaced. */
struct message_edits {
    void *headers[HEADER_COUNT];
    void *properties, *body;
};

struct qc_message {
    atomic_uint references;
    qc_status fault; /* Of the first setter that failed. */
    const char *fault_text;
    struct message parts; /* A NUL follows each header and the body. */
    struct message_edits *edits;

    struct envelope envelope;
    struct slice queue, topic;       /* A message that was made here has no queue. */
    uint64_t tag;                    /* Of the delivery; 0 for a message that was not delivered. */
    uint64_t token;                  /* Of the session that it was delivered to. */
    struct slice received_dedupe_id; /* As it came, whatever has been set since. */
    qc_message *next;                /* In its consumer's buffer. */

    size_t room;         /* The size of `bytes`. */
    qc_message *younger; /* In its pool. */

    /* Made when first asked for. */
    qc_row *properties, *attempts;
    char id[ID_TEXT_SIZE], receipt[RECEIPT_TEXT_SIZE];

    uint8_t bytes[];
};

/* Delivered messages, whose memory is used again once the application has freed them. Otherwise
 * glibc would return a batch's pages to the kernel, and the next batch would fault them in. The
 * pool only holds a reference to each, so a message may outlive it, in any thread. Zero is empty.
 */
struct message_pool {
    qc_message *oldest, *youngest;
    size_t bytes;
};

void message_pool_release(struct message_pool *pool);

/* From a copy as docs/internals/protocol.md describes it. Leaves NULL on failure. */
enum decoded message_from_copy(struct slice queue, struct slice copy, qc_message **message);
/* As message_from_copy, but in the pool's memory, unless `pool` is NULL. */
enum decoded message_from_delivery(struct message_pool *pool, struct slice queue, struct slice copy,
                                   qc_message **message);
/* Replaces all properties and annotations. */
qc_status message_set_properties(qc_message *message, const struct property_sections *sections);
/* Whether a sender's property of this name would pose as a fact of the message's death. */
bool message_hides_property(struct slice name);
void receipt_format(uint64_t tag, uint64_t id, char text[RECEIPT_TEXT_SIZE]);
/* The reason given, or else the outcome. */
struct slice attempt_reason(const struct attempt *attempt);

#endif
