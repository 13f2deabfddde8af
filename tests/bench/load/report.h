/* What a benchmark program prints: its start, its figures or its failure. */
#ifndef TESTS_BENCH_LOAD_REPORT_H
#define TESTS_BENCH_LOAD_REPORT_H

#include <stddef.h>
#include <stdint.h>

struct latencies {
    int64_t *each_ns;
    size_t count;
};

struct figures {
    int64_t sent;     /* With those of the warm-up. */
    int64_t messages; /* Those that were moved in `elapsed_ns`. */
    int64_t elapsed_ns;
    struct latencies latencies;
};

__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);
/* Gives up unless a message's number, from bodies_check, is the one that is due. */
void check_number(int64_t number, int64_t due);
void latencies_add(struct latencies *latencies, int64_t took_ns);
void report_start(void);
/* Sorts the latencies. */
void report(const struct figures *figures);

#endif
