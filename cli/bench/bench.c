/* bench: runs a workload on a queue of its own, after a warm-up, and prints one line of JSON. */
#include "cli/bench/workload.h"
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum { BENCH_SIZE = 1024, BENCH_MS = 10000, BENCH_COUNT = 20000000, WARM_UP_MS = 2000 };

static int measure(struct load *load, workload *work, const char *name)
{
    const struct qctl_call *call = load->call;
    int64_t count = call_number(call, OPT_COUNT, BENCH_COUNT);
    int64_t duration_ms = call_number(call, OPT_SECONDS, BENCH_MS);
    json_t *report = need(json_pack("{sssssssI}", "peer", "raftq", "version", qc_version(),
                                    "workload", name, "size", (json_int_t)load->bodies.size));
    load->count = larger(count / 5, 1);
    load->duration_ms = smaller(duration_ms / 5, WARM_UP_MS);
    int code = work(load, report);
    load->count = count;
    load->duration_ms = duration_ms;
    if (code == EXIT_DONE)
        code = work(load, report);
    if (code == EXIT_DONE)
        say_json(json_incref(report));
    json_decref(report);
    return code;
}

static int run_bench(const struct qctl_call *call, workload *work, const char *name)
{
    char *queue = format_text("bench.%" PRIx64 "-%d", (uint64_t)wall_ms(), (int)getpid());
    /* Temporary, so that it goes even if we are killed. It is stored like any other. */
    int code = run_verb(call, "queue.create", QC_ARGS("queue", queue, "temporary", "true"));
    if (code == EXIT_DONE) {
        struct load load = {.call = call, .producer = call_new_client(call, NULL), .queue = queue};
        bodies_open(&load.bodies, (size_t)call_number(call, OPT_SIZE, BENCH_SIZE));
        events_catch_stop(call->client);
        code = measure(&load, work, name);
        bodies_close(&load.bodies);
        call_end_client(load.producer, code);
    }
    free(queue);
    return code;
}

static int run_stream(struct qctl_call *call)
{
    return run_bench(call, workload_stream, "stream");
}

static int run_latency(struct qctl_call *call)
{
    return run_bench(call, workload_latency, "latency");
}

static const struct flag bench_flags[] = {
    {OPT_SIZE, "Of each random body; the default is 1024"},
    {OPT_COUNT, "Stop sending after N messages"},
    {OPT_SECONDS, "Stop sending after this long; the default is 10"},
    {0},
};

const struct qctl_command bench_commands[] = {
    {"bench stream", "", 0, 0, run_stream, "Measure messages a second, from send to ack",
     "One producer with 1,000 unconfirmed sends and one consumer with a prefetch of 1,000, on a\n"
     "queue of its own that it removes. It fails on a missing, repeated or damaged message.",
     bench_flags, "qctl bench stream --size 100 --seconds 5"},
    {"bench latency", "", 0, 0, run_latency, "Measure the time from a send to its confirmation",
     "One send in flight, on a queue of its own that it removes.", bench_flags,
     "qctl bench latency --count 1000"},
    {0},
};
