/* What the compared workloads need from a broker's own C client. The queue is named "bench", and
 * `servers` is 127.0.0.1:PORT. One thread uses a handle at a time. */
#ifndef TESTS_BENCH_LOAD_BROKER_H
#define TESTS_BENCH_LOAD_BROKER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WINDOW = 1000, /* Most sends unconfirmed, and most deliveries unacknowledged. */
    POLL_MS = 100,
};

struct producer;
struct consumer;

typedef void on_message_fn(void *context, const void *body, size_t size);

struct broker {
    const char *name;
    bool fails_over; /* The client takes a list of addresses, and finds a new leader by itself. */

    /* NULL if the node cannot be reached in time. */
    struct producer *(*producer_open)(const char *servers, int timeout_ms);
    /* Does not wait. The bytes may stay buffered until producer_wait. */
    bool (*producer_send)(struct producer *producer, const void *body, size_t size);
    /* How many more sends are confirmed: 0 on timeout, -1 on failure. */
    int64_t (*producer_wait)(struct producer *producer, int timeout_ms);
    /* Sends at once and waits for the confirm. Nothing else may be in flight. */
    bool (*producer_send_confirmed)(struct producer *producer, const void *body, size_t size,
                                    int timeout_ms);
    void (*producer_close)(struct producer *producer);

    /* NULL if the node cannot be reached in time. */
    struct consumer *(*consumer_open)(const char *servers, int timeout_ms);
    /* Waits up to POLL_MS for messages, passes each to `on_message` and acks it. Finding nothing is
     * no failure. */
    bool (*consumer_poll)(struct consumer *consumer, on_message_fn *on_message, void *context);
    /* Returns once the broker has taken in every ack, or after a timeout. */
    void (*consumer_close)(struct consumer *consumer);
};

extern const struct broker raftq_broker, rabbitmq_broker, nats_broker;

#endif
