/* The workloads that `qctl bench` lacks, on the public client API.
 *
 *     load [NAME=NUMBER]... QUEUE     runs a flow; the names are those of struct plan
 *     load idle=N                     holds N idle connections until it is killed
 */
#include "cli/core/call.h"
#include "cli/core/support.h"
#include "tests/bench/load/crowd.h"
#include "tests/bench/load/flow.h"

#include <stdio.h>
#include <string.h>

static void read_setting(const char *word, struct plan *plan, int64_t *idle)
{
    const struct {
        const char *prefix;
        int64_t *value;
    } settings[] = {
        {"size=", &plan->size},
        {"count=", &plan->count},
        {"duration_ms=", &plan->duration_ms},
        {"producers=", &plan->producers},
        {"consumers=", &plan->consumers},
        {"window=", &plan->window},
        {"rate=", &plan->rate},
        {"delay_ms=", &plan->delay_ms},
        {"dedupe=", &plan->dedupe},
        {"json=", &plan->json},
        {"transact=", &plan->transact},
        {"idle=", idle},
    };
    for (size_t i = 0; i < LENGTH(settings); i++) {
        size_t size = strlen(settings[i].prefix);
        if (strncmp(word, settings[i].prefix, size) == 0 &&
            parse_integer(word + size, settings[i].value) && *settings[i].value >= 0)
            return;
    }
    give_up("cannot read '%s'; see tests/bench/load/flow.h", word);
}

static void stay_idle(size_t count)
{
    struct crowd crowd;
    crowd_open(&crowd, count);
    puts("started");
    fflush(stdout);
    for (;;)
        crowd_turn(&crowd, INT64_MAX);
}

int main(int argc, char **argv)
{
    struct plan plan = {.queue = "load",
                        .size = 1024,
                        .count = INT64_MAX,
                        .duration_ms = 10000,
                        .producers = 1,
                        .consumers = 1,
                        .window = 1000};
    int64_t idle = 0;
    for (int i = 1; i < argc; i++) {
        if (strchr(argv[i], '='))
            read_setting(argv[i], &plan, &idle);
        else
            plan.queue = argv[i];
    }
    if (idle > 0)
        stay_idle((size_t)idle);
    if (plan.size < 8 || plan.size > BODY_LIMIT || plan.window < 1 ||
        (plan.producers > 1 && plan.consumers > 0 && plan.consumers != plan.producers))
        give_up("these settings do not fit together; see tests/bench/load/flow.h");
    flow_run(&plan);
    return 0;
}
