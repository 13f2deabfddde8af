#include "tests/bench/load/report.h"

#include "cli/core/support.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, format_list(format, arguments));
    va_end(arguments);
    _exit(1);
}

void check_number(int64_t number, int64_t due)
{
    if (number < 0)
        give_up("message %" PRId64 " is damaged", due);
    if (number != due)
        give_up("got %" PRId64 " in place of %" PRId64 ": a message %s", number, due,
                number < due ? "came twice" : "is missing");
}

void latencies_add(struct latencies *latencies, int64_t took_ns)
{
    latencies->each_ns = grow_array(latencies->each_ns, latencies->count, sizeof took_ns);
    latencies->each_ns[latencies->count++] = took_ns;
}

void report_start(void)
{
    puts("started");
    fflush(stdout);
}

static int compare_times(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

void report(const struct figures *figures)
{
    printf("{\"sent\":%" PRId64 ",\"messages\":%" PRId64 ",\"msgs_per_s\":%.0f", figures->sent,
           figures->messages, (double)figures->messages * 1e9 / (double)figures->elapsed_ns);
    int64_t *each_ns = figures->latencies.each_ns;
    size_t count = figures->latencies.count;
    if (count > 0) {
        qsort(each_ns, count, sizeof *each_ns, compare_times);
        printf(",\"p50_us\":%" PRId64 ",\"p99_us\":%" PRId64 ",\"max_us\":%" PRId64,
               each_ns[count / 2] / 1000, each_ns[count * 99 / 100] / 1000,
               each_ns[count - 1] / 1000);
    }
    puts("}");
    fflush(stdout);
}
