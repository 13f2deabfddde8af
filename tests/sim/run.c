#include "tests/sim/run.h"

#include "tests/sim/checker.h"
#include "tests/sim/faults.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

enum { RECOVERY_LIMIT_MS = 60000 };

struct sim_run {
    struct world *world;
    struct history *history;
    struct cluster cluster;
    struct workload workload;
    struct faults faults;
};

static void compare_replicas(struct sim_run *run)
{
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        cluster_compare(&run->cluster, &run->cluster.nodes[i]);
}

static void step(struct sim_run *run)
{
    faults_advance(&run->faults);
    cluster_advance(&run->cluster);
    workload_advance(&run->workload);
    world_run_for(run->world, SIM_STEP_MS);
    if (world_between(run->world, 0, 150) == 0)
        compare_replicas(run);
}

static void run_with_faults(struct sim_run *run, uint64_t duration_ms)
{
    uint64_t end_ms = history_now_ms(run->history) + duration_ms;
    run->faults.active = true;
    while (!run->history->failed && history_now_ms(run->history) < end_ms)
        step(run);
    faults_heal(&run->faults);
}

/* With no fault left, everything must come right by itself. A drain may last for as long as the
 * queues shrink: bystanders are delivered one at a time, and there can be a thousand. */
static void await(struct sim_run *run, bool (*reached)(struct sim_run *), const char *failure)
{
    uint64_t began_ms = history_now_ms(run->history);
    while (!run->history->failed && !reached(run)) {
        step(run);
        uint64_t limit_ms = greater(began_ms, run->workload.shrank_ms) + RECOVERY_LIMIT_MS;
        if (history_now_ms(run->history) >= limit_ms)
            history_fail(run->history, "a minute after the last fault, %s", failure);
    }
}

static bool founded(struct sim_run *run)
{
    return run->workload.phase == READY &&
           (run->cluster.starts_outdated || history_upgraded(run->history)) &&
           cluster_whole(&run->cluster, 1);
}

static bool whole(struct sim_run *run)
{
    return cluster_whole(&run->cluster, 1);
}

static bool workers_closed(struct sim_run *run)
{
    return workload_workers_closed(&run->workload) && cluster_gateways_idle(&run->cluster);
}

static bool drained(struct sim_run *run)
{
    return run->workload.phase == FINISHED;
}

static bool converged(struct sim_run *run)
{
    return cluster_converged(&run->cluster);
}

static bool time_healed(struct sim_run *run)
{
    return clocks_agree(&run->faults);
}

static void run_phases(struct sim_run *run)
{
    if (world_chance(run->world, 25))
        run_with_faults(run, world_between(run->world, 100, 1000));
    /* Nodes of version 1 supply only entries that they have applied, which after a restart takes a
     * leader. Corruption on a majority then heals with the upgrade, which must not wait for it. */
    if (world_reached(run->world, FAULT_CORRUPTION_EVERYWHERE) > 0)
        cluster_plan_upgrade(&run->cluster, RECOVERY_LIMIT_MS / 3);
    await(run, founded, "the cluster is not founded and set up");
    run->workload.phase = WORKING;
    run->workload.work_began_ms = history_now_ms(run->history);
    cluster_plan_upgrade(&run->cluster, run->workload.mix.work_ms);
    run_with_faults(run, run->workload.mix.work_ms);
    run->workload.phase = CLOSING;
    world_log(run->world, "the faults have stopped");
    await(run, whole, "the cluster has no leader, or a member that has not caught up");
    await(run, workers_closed, "a client has not closed");
    run->workload.phase = DRAINING;
    await(run, drained, "the queues are not empty, and no longer shrink");
    await(run, time_healed, "timestamps are still wrong");
    await(run, converged, "the replicas have not converged");
    if (run->history->failed) {
        cluster_describe(&run->cluster);
        return;
    }
    compare_replicas(run);
    history_check(run->history);
}

struct run_verdict run_seed(const struct run_options *options)
{
    static const size_t sizes[] = {1, 3, 3, 3, 3, 3, 5, 5};
    struct sim_run *run = must_alloc(sizeof *run);
    run->world = world_new(options->seed);
    run->history = history_new(run->world);
    world_settings(run->world)->verbose |= options->verbose;
    cluster_init(&run->cluster, run->history,
                 sizes[world_between(run->world, 0, COUNT_OF(sizes) - 1)]);
    workload_init(&run->workload, &run->cluster);
    faults_init(&run->faults, &run->workload);
    run_phases(run);

    struct run_verdict verdict = {!run->history->failed, run->history->failure,
                                  world_trace(run->world), history_now_ms(run->history)};
    size_t count;
    const struct world_count *counts = world_counts(run->world, &count);
    for (size_t i = 0; options->counted && i < count; i++)
        options->counted(options->context, counts[i].name, counts[i].times);
    world_free(run->world);
    history_free(run->history);
    free(run);
    return verdict;
}
