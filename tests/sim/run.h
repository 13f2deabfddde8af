/* The run of a seed: a cluster, its clients and a mix of faults, from bootstrap to the verdict. */
#ifndef TESTS_SIM_RUN_H
#define TESTS_SIM_RUN_H

#include "tests/sim/world/world.h"
#include "wire/base/problem.h"

struct run_options {
    uint64_t seed;
    bool verbose;
    /* Called at the end with each of the world's counts. May be NULL. */
    void (*counted)(void *context, const char *name, uint64_t times);
    void *context;
};

struct run_verdict {
    bool passed;
    struct problem failure;
    uint64_t trace; /* The same whenever the seed is. */
    uint64_t simulated_ms;
};

struct run_verdict run_seed(const struct run_options *options);

#endif
