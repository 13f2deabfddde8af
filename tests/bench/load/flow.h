/* Numbered messages from producers to consumers, each checked to come once, whole and in order. */
#ifndef TESTS_BENCH_LOAD_FLOW_H
#define TESTS_BENCH_LOAD_FLOW_H

#include <stdint.h>

struct plan {
    const char *queue; /* Each consumer's is this, a dot and its number. */
    int64_t size;
    int64_t count, duration_ms; /* Sending stops at either. The count is for each producer. */
    int64_t producers;          /* With none, `count` messages wait in each queue already. */
    int64_t consumers;          /* None; one for each producer; or subscribers of one producer. */
    int64_t window;             /* Each producer's unconfirmed sends, and each prefetch. */
    int64_t rate;               /* Messages a second on a fixed schedule, or 0 for no pause. */
    int64_t delay_ms;
    int64_t dedupe;   /* Each send has an id. */
    int64_t json;     /* Bodies that compress. */
    int64_t transact; /* After one window, each message is sent in a transaction with an ack. */
};

/* Prints "started" once all are connected, and at the end one line of JSON. */
void flow_run(const struct plan *plan);

#endif
