/* The load of the benchmarks, on the nodes of $QCTL_SERVERS.
 *
 *     load WORKLOAD [NAME=VALUE]...
 *
 * workloads.h has the workloads, and the names in its struct plan. */
#include "cli/core/call.h"
#include "cli/core/support.h"
#include "tests/bench/load/broker.h"
#include "tests/bench/load/report.h"
#include "tests/bench/load/workloads.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define SEE "see tests/bench/load/workloads.h"

static const struct broker *const brokers[] = {&raftq_broker, &rabbitmq_broker, &nats_broker};

static const struct {
    const char *name;
    void (*run)(const struct plan *plan);
} workloads[] = {
    {"stream", run_stream},   {"senders", run_senders},   {"fill", run_fill}, {"drain", run_drain},
    {"latency", run_latency}, {"failover", run_failover}, {"flow", run_flow}, {"idle", run_idle},
};

static bool read_setting(struct plan *plan, const char *name, const char *value)
{
    const struct {
        const char *name;
        int64_t *number;
    } numbers[] = {
        {"size", &plan->size},
        {"count", &plan->count},
        {"duration_ms", &plan->duration_ms},
        {"producers", &plan->producers},
        {"patience_ms", &plan->patience_ms},
        {"warm_up_ms", &plan->warm_up_ms},
        {"consumers", &plan->consumers},
        {"window", &plan->window},
        {"rate", &plan->rate},
        {"delay_ms", &plan->delay_ms},
        {"dedupe", &plan->dedupe},
        {"json", &plan->json},
        {"transact", &plan->transact},
    };
    for (size_t i = 0; i < LENGTH(numbers); i++)
        if (strcmp(name, numbers[i].name) == 0)
            return parse_integer(value, numbers[i].number) && *numbers[i].number >= 0;
    for (size_t i = 0; i < LENGTH(brokers); i++) {
        if (strcmp(name, "broker") == 0 && strcmp(value, brokers[i]->name) == 0) {
            plan->broker = brokers[i];
            return true;
        }
    }
    plan->queue = value;
    return strcmp(name, "queue") == 0;
}

int main(int argc, char **argv)
{
    struct plan plan = {.servers = getenv("QCTL_SERVERS"),
                        .size = 1024,
                        .count = INT64_MAX,
                        .duration_ms = 10000,
                        .producers = 1,
                        .patience_ms = 30000,
                        .broker = &raftq_broker,
                        .queue = "load",
                        .consumers = 1,
                        .window = WINDOW};
    for (int i = 2; i < argc; i++) {
        char *value = argv[i], *name = strsep(&value, "=");
        if (!value || !read_setting(&plan, name, value))
            give_up("cannot read the setting '%s'; " SEE, name);
    }
    if (!plan.servers)
        give_up("set QCTL_SERVERS");
    if (plan.size < 8 || plan.size > BODY_LIMIT || plan.window < 1 || plan.producers < 1)
        give_up("size must be 8 bytes to 16 MiB, and window and producers at least 1");
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; argc > 1 && i < LENGTH(workloads); i++) {
        if (strcmp(argv[1], workloads[i].name) == 0) {
            workloads[i].run(&plan);
            return 0;
        }
    }
    give_up("name a workload; " SEE);
}
