/* Thousands of clients on one thread. Any failure ends the program. */
#ifndef TESTS_BENCH_LOAD_CROWD_H
#define TESTS_BENCH_LOAD_CROWD_H

#include "qclient.h"
#include "tests/bench/load/workloads.h"

struct member {
    qc_client *client;
    struct crowd *crowd;
    int fd, events; /* As last told to epoll. */
    int64_t due_ns;
};

struct crowd {
    int epoll;
    struct member *members;
    size_t count;
    int64_t now_ns; /* When the last wait ended. */
};

/* Gives up unless `status` is QC_OK. */
void insist(const qc_client *client, qc_status status);
/* A qc_done that gives up on a failure, and adds one to the int64_t at `context`. */
void count_success(void *context, const qc_result *result);

/* Returns once all are connected. */
void crowd_open(struct crowd *crowd, const struct plan *plan, size_t count);
void crowd_close(struct crowd *crowd);
/* To be called after using a member's client from outside its callbacks. */
void member_touch(struct member *member);
/* Waits until that time of steady_ns at most, and steps the members that have work. */
void crowd_turn(struct crowd *crowd, int64_t until_ns);

#endif
