/* qsim: runs seeds one after another, and reports what they reached. They run in a child process,
 * so that a seed that crashes or spins is named like any other failure. */
#include "tests/sim/run.h"
#include "wire/base/units.h"

#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { NAMES_MAX = 512, SEED_CPU_LIMIT_S = 30 };

static const char usage[] =
    "usage: qsim [--seed N] [--seeds K] [--seconds S] [--failures F] [--verbose]\n"
    "\n"
    "Simulates a cluster and its clients under faults, once for each seed, and checks what the\n"
    "clients saw. A seed replays exactly.\n"
    "\n"
    "  --seed N      the first seed (1)\n"
    "  --seeds K     how many (1, or no limit with --seconds)\n"
    "  --seconds S   start no seed after this long\n"
    "  --failures F  stop after this many failed seeds (10)\n"
    "  --verbose     print every event\n";

struct qsim_options {
    uint64_t first, seeds, seconds, failures;
    bool verbose;
    time_t began;
};

/* Shared between the processes. */
struct qsim_totals {
    uint64_t finished, failed, simulated_ms;
    bool in_seed;
    size_t name_count;
    struct qsim_count {
        char name[96];
        uint64_t times, seeds;
    } counts[NAMES_MAX];
};

static time_t monotonic_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

static void counted(void *context, const char *name, uint64_t times)
{
    struct qsim_totals *totals = context;
    struct qsim_count *count = totals->counts, *end = count + totals->name_count;
    while (count < end && strncmp(count->name, name, sizeof count->name - 1) != 0)
        count++;
    if (count == totals->counts + NAMES_MAX)
        return;
    if (count == end)
        snprintf(totals->counts[totals->name_count++].name, sizeof count->name, "%s", name);
    count->times += times;
    count->seeds++;
}

static bool more(const struct qsim_options *options, const struct qsim_totals *totals)
{
    return totals->finished < options->seeds && totals->failed < options->failures &&
           (uint64_t)(monotonic_s() - options->began) < options->seconds;
}

static void finish_seed(const struct qsim_options *options, struct qsim_totals *totals,
                        const char *failure)
{
    if (failure) {
        printf("seed %" PRIu64 " FAILED: %s\n", options->first + totals->finished, failure);
        fflush(stdout);
        totals->failed++;
    }
    totals->finished++;
    totals->in_seed = false;
}

static void run_seeds(const struct qsim_options *options, struct qsim_totals *totals)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (more(options, totals)) {
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = SEED_CPU_LIMIT_S}, NULL);
        totals->in_seed = true;
        struct run_verdict verdict = run_seed(&(struct run_options){
            options->first + totals->finished, options->verbose, counted, totals});
        totals->simulated_ms += verdict.simulated_ms;
        finish_seed(options, totals, verdict.passed ? NULL : verdict.failure.text);
    }
}

static void supervise(const struct qsim_options *options, struct qsim_totals *totals)
{
    while (more(options, totals)) {
        pid_t child = fork();
        if (child == 0) {
            run_seeds(options, totals);
            exit(0);
        }
        int status;
        if (child < 0 || waitpid(child, &status, 0) < 0) {
            perror("qsim: cannot run a child process");
            exit(1);
        }
        bool spun = WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF;
        if (totals->in_seed) {
            finish_seed(options, totals, spun ? "it spins without end" : "it crashed");
        } else if (status != 0) {
            puts("FAILED: a sanitizer objected at exit; run fewer seeds to find which one");
            fflush(stdout);
            totals->failed++;
        }
    }
}

static int compare_counts(const void *a, const void *b)
{
    return strcmp(((const struct qsim_count *)a)->name, ((const struct qsim_count *)b)->name);
}

static void report(const struct qsim_options *options, struct qsim_totals *totals)
{
    qsort(totals->counts, totals->name_count, sizeof *totals->counts, compare_counts);
    printf("%12s %8s  %s\n", "times", "seeds", "reached");
    for (const struct qsim_count *count = totals->counts;
         count < totals->counts + totals->name_count; count++)
        printf("%12" PRIu64 " %8" PRIu64 "  %s\n", count->times, count->seeds, count->name);
    printf("%" PRIu64 " seeds from %" PRIu64 ", %" PRIu64 " failed; %" PRIu64
           " s simulated in %ld s\n",
           totals->finished, options->first, totals->failed, totals->simulated_ms / 1000,
           (long)(monotonic_s() - options->began));
    if (totals->failed > 0 && !options->verbose)
        puts("replay one with: qsim --seed N --verbose");
}

/* Exits after --help or a mistake. */
static struct qsim_options read_options(int argc, char **argv)
{
    static const struct option flags[] = {
        {"seed", required_argument, NULL, 0},
        {"seeds", required_argument, NULL, 0},
        {"seconds", required_argument, NULL, 0},
        {"failures", required_argument, NULL, 0},
        {"verbose", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct qsim_options options = {
        .first = 1, .seconds = UINT64_MAX, .failures = 10, .began = monotonic_s()};
    uint64_t *numbers[] = {&options.first, &options.seeds, &options.seconds, &options.failures};
    int option, index;
    while ((option = getopt_long(argc, argv, "", flags, &index)) != -1) {
        if (option == 'v') {
            options.verbose = true;
        } else if (option != 0) {
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? 0 : 2);
        } else if (!units_parse_count(slice_of(optarg), numbers[index]) ||
                   (index > 0 && *numbers[index] == 0)) {
            fprintf(stderr, "qsim: --%s needs a whole number above 0\n", flags[index].name);
            exit(2);
        }
    }
    if (optind < argc) {
        fputs(usage, stderr);
        exit(2);
    }
    if (options.seeds == 0)
        options.seeds = options.seconds == UINT64_MAX ? 1 : UINT64_MAX;
    return options;
}

int main(int argc, char **argv)
{
    struct qsim_options options = read_options(argc, argv);
    struct qsim_totals *totals =
        mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (totals == MAP_FAILED) {
        perror("qsim: cannot map memory");
        return 1;
    }
    supervise(&options, totals);
    report(&options, totals);
    return totals->failed > 0;
}
