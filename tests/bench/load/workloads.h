/* The workloads. Messages are numbered, and each must come once, whole and in its sender's order.
 * A workload prints "started" when its clock starts, and one line of JSON at its end. */
#ifndef TESTS_BENCH_LOAD_WORKLOADS_H
#define TESTS_BENCH_LOAD_WORKLOADS_H

#include <stdint.h>

struct plan {
    const char *servers; /* HOST:PORT of each node, with commas. */
    int64_t size;
    int64_t count, duration_ms; /* Sending stops at either. The count is for each producer. */
    int64_t producers;
    int64_t patience_ms; /* Longer without progress is a failure. */

    /* Only for the compared workloads. They use the first of the servers, which should lead. */
    const struct broker *broker;
    int64_t warm_up_ms; /* The same work first, unmeasured. */

    /* Only for a flow. */
    const char *queue; /* Each consumer's is this, a dot and its number. */
    int64_t consumers; /* None; one for each producer; or subscribers of one producer. */
    int64_t window;    /* Each producer's unconfirmed sends, and each prefetch. */
    int64_t rate;      /* Messages a second on a fixed schedule, or 0 for no pause. */
    int64_t delay_ms;
    int64_t dedupe;   /* Each send has an id. */
    int64_t json;     /* Bodies that compress. */
    int64_t transact; /* After one window, each message is sent in a transaction with an ack. */
};

/* The compared workloads, which every broker runs. */

/* A producer with WINDOW sends in flight, and a consumer. */
void run_stream(const struct plan *plan);
/* `producers` threads, each with a connection and one blocking send at a time, and a consumer. */
void run_senders(const struct plan *plan);
/* The producer of a stream alone. */
void run_fill(const struct plan *plan);
/* Consumes the `count` messages that another workload has left. */
void run_drain(const struct plan *plan);
/* One blocking send at a time, each timed, and no consumer. */
void run_latency(const struct plan *plan);
/* The same, while the caller makes the leader fail. It measures the longest gap. */
void run_failover(const struct plan *plan);

/* Only RaftQ runs these. */

void run_flow(const struct plan *plan);
/* Holds `count` idle connections until it is killed. */
void run_idle(const struct plan *plan);

#endif
