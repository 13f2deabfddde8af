/* A consumer, with the messages that have arrived and that the application has not seen. */
#ifndef CLIENT_SESSION_CONSUMER_H
#define CLIENT_SESSION_CONSUMER_H

#include "client/core.h"
#include "client/message/message.h"

enum consumer_phase {
    CONSUMER_NEW,
    CONSUMER_UNOPENED, /* Started, and the session does not know it yet. */
    CONSUMER_OPENING,
    CONSUMER_OPEN,
    CONSUMER_OVER,
};

struct qc_consumer {
    qc_client *client;
    uint64_t id;
    qc_mode mode;
    enum consumer_phase phase;
    char *queue, *selector;
    uint8_t flags;
    uint32_t prefetch;
    uint64_t limit; /* With CONSUME_LIMITED, how many more the application may see. */

    qc_message *first, *last;
    size_t buffered;
    uint64_t seen_tag;
    uint64_t unsettled_tag; /* What the library settles unless the application does, or 0. */

    bool was_open;
    bool awaits_answer; /* To its CONSUME. */
    bool needs_credit;  /* To wake it, and to make up for `credit_to_return`. */
    bool withdraws_credit;
    uint64_t credit_to_return; /* Deliveries taken away unseen, and what a gateway has added. */
    uint64_t credit_serial;    /* Of its last CREDIT. */
    uint64_t poll_epoch;       /* Counts the events that make a poll under way prove nothing. */
    bool is_awaited;           /* Inside qc_receive. */
    bool in_listener;
    bool close_later; /* Once that receive or listener has returned. */

    qc_listener *listener;
    qc_done *ended;
    /* For a gateway, which keeps messages of its own: the cluster holds only these tags for the
     * consumer now, as rising varints. May be NULL. */
    void (*on_notice)(void *context, struct reader held_tags);
    void *context;

    struct list asking_link, listening_link, unsettled_link;
    struct failure end;
};

/* Whether the cluster knows the consumer, or is about to. */
static inline bool consumer_is_known(const qc_consumer *consumer)
{
    return consumer && (consumer->phase == CONSUMER_OPENING || consumer->phase == CONSUMER_OPEN);
}

/* NULL if it has been closed. */
qc_consumer *consumer_find(const qc_client *client, uint64_t id);
/* Starts it, if it has not started; otherwise says whether it can still be used. */
qc_status consumer_start(qc_consumer *consumer);
/* The application wants messages: sees to the credit of a stalled consumer. */
void consumer_wake(qc_consumer *consumer);
/* Hands the first buffered message to the application. */
qc_message *consumer_take(qc_consumer *consumer);
/* Acks the last message of a QC_AUTO consumer. False when out of memory. */
bool consumer_ack_unsettled(qc_consumer *consumer);
void consumer_drop_buffered(qc_consumer *consumer);
void consumer_end(qc_consumer *consumer, const struct failure *failure);
/* For a gateway, before it closes the consumer: the deliveries up to this tag are rolled back, and
 * the rest return uncounted. */
void consumer_set_seen(qc_consumer *consumer, uint64_t tag);
/* For a consumer with a limit. The second takes away all that is left of it, and needs a cluster of
 * 1.1.0; deliveries that are under way still arrive. */
void consumer_add_credit(qc_consumer *consumer, uint64_t credit);
void consumer_withdraw_credit(qc_consumer *consumer);
/* Cancels and frees it. False if there was no memory to tell the cluster. */
bool consumer_close(qc_consumer *consumer);

enum decoded consumer_delivery(qc_client *client, struct slice payload);
enum decoded consumer_notice(qc_client *client, struct slice payload);

/* Queues the CONSUME and CREDIT requests that are due. */
void consumers_ask(qc_client *client);
/* The application has settled this delivery itself. */
void consumers_settled(qc_client *client, uint64_t tag);
void consumers_restart(qc_client *client);
void consumers_end(qc_client *client, const struct failure *failure);
void consumers_cancel(qc_client *client);
void consumers_free(qc_client *client);

/* The `done` of what the library settles for the application. Its context is the client. */
void settle_report(void *context, const qc_result *result);
/* Runs listeners for a moment, and returns the time after that. */
uint64_t listeners_run(qc_client *client, uint64_t now_ms);

#endif
