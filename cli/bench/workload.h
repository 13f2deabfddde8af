/* The workloads of `qctl bench`. Each returns an exit code, and adds its figures to `report`. */
#ifndef CLI_BENCH_WORKLOAD_H
#define CLI_BENCH_WORKLOAD_H

#include "cli/bench/bodies.h"
#include "cli/core/say.h"

struct load {
    const struct qctl_call *call; /* Its client owns the queue, and consumes. */
    qc_client *producer;
    const char *queue;
    struct bodies bodies;
    int64_t count, duration_ms; /* Sending stops at either. */
};

typedef int workload(struct load *load, json_t *report);

/* One producer with up to 1,000 unconfirmed sends, and one consumer with a prefetch of 1,000 that
 * acks each message. Timed from the first send to the confirmation of the last ack. */
workload workload_stream;
/* One send in flight, timed to its confirmation. */
workload workload_latency;

#endif
