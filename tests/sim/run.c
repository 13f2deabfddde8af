#include "tests/sim/run.h"

#include "tests/sim/faults.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

enum { STEP_MS = 5, RECOVERY_LIMIT_MS = 60000 };

struct run {
    struct world *world;
    struct history *history;
    struct cluster cluster;
    struct cast cast;
    struct faults faults;
};

static void compare_replicas(struct run *run)
{
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        cluster_compare(&run->cluster, &run->cluster.nodes[i]);
}

static void step(struct run *run)
{
    faults_tend(&run->faults);
    cluster_tend(&run->cluster);
    cast_tend(&run->cast);
    world_run_for(run->world, STEP_MS);
    if (world_between(run->world, 0, 150) == 0)
        compare_replicas(run);
}

static void storm(struct run *run, uint64_t duration_ms)
{
    uint64_t end_ms = history_now_ms(run->history) + duration_ms;
    run->faults.active = true;
    while (!run->history->failed && history_now_ms(run->history) < end_ms)
        step(run);
    faults_heal(&run->faults);
}

/* With no fault left, everything must come right by itself. A drain may last for as long as the
 * queues shrink: bystanders are delivered one at a time, and there can be a thousand. */
static void await(struct run *run, bool (*reached)(struct run *), const char *failure)
{
    uint64_t began_ms = history_now_ms(run->history);
    while (!run->history->failed && !reached(run)) {
        step(run);
        uint64_t limit_ms = greater(began_ms, run->cast.shrank_ms) + RECOVERY_LIMIT_MS;
        if (history_now_ms(run->history) >= limit_ms)
            history_fail(run->history, "a minute after the last fault, %s", failure);
    }
}

static bool founded(struct run *run)
{
    return run->cast.stage == READY && cluster_whole(&run->cluster, 1);
}

static bool whole(struct run *run)
{
    return cluster_whole(&run->cluster, 1);
}

static bool workers_retired(struct run *run)
{
    return cast_workers_retired(&run->cast);
}

static bool drained(struct run *run)
{
    return run->cast.stage == FINISHED;
}

static bool converged(struct run *run)
{
    return cluster_converged(&run->cluster);
}

static void play(struct run *run)
{
    if (world_chance(run->world, 25))
        storm(run, world_between(run->world, 100, 1000));
    await(run, founded, "the cluster is not founded and set up");
    run->cast.stage = WORKING;
    run->cast.work_began_ms = history_now_ms(run->history);
    storm(run, run->cast.habits.work_ms);
    run->cast.stage = CLOSING;
    world_log(run->world, "the faults have stopped");
    await(run, whole, "the cluster has no leader, or a member that has not caught up");
    await(run, workers_retired, "a client has not closed");
    run->cast.stage = DRAINING;
    await(run, drained, "the queues are not empty, and no longer shrink");
    await(run, converged, "the replicas have not converged");
    if (run->history->failed) {
        cluster_describe(&run->cluster);
        return;
    }
    compare_replicas(run);
    history_judge(run->history);
}

struct run_verdict run_seed(const struct run_options *options)
{
    static const size_t sizes[] = {1, 3, 3, 3, 3, 3, 5, 5};
    struct run *run = must_alloc(sizeof *run);
    run->world = world_new(options->seed);
    run->history = history_new(run->world);
    world_settings(run->world)->verbose |= options->verbose;
    cluster_init(&run->cluster, run->history,
                 sizes[world_between(run->world, 0, COUNT_OF(sizes) - 1)]);
    cast_init(&run->cast, &run->cluster);
    faults_init(&run->faults, &run->cast);
    play(run);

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
