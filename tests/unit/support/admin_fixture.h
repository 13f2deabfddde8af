/* The fixture of the tests of verbs: a rig, an operator's client and its latest report. */
#ifndef TESTS_UNIT_SUPPORT_ADMIN_FIXTURE_H
#define TESTS_UNIT_SUPPORT_ADMIN_FIXTURE_H

#include "tests/unit/support/report.h"

struct desk {
    struct rig *rig;
    struct rig_client *client;
    struct report report;
};

int desk_setup(void **state);
int desk_teardown(void **state);
#define DESK_TEST(name) cmocka_unit_test_setup_teardown(name, desk_setup, desk_teardown)

/* Runs a verb to its end, and returns how many rows it gave. */
size_t desk_run(struct desk *desk, const char *verb, const char *const *arguments);
struct slice desk_row(const struct desk *desk, size_t index);
/* That the queue holds these bodies, parted by spaces, in this order. */
void desk_expect(struct desk *desk, const char *queue, const char *bodies);

/* Sends messages whose body and property n count from 0, a hundred to an entry. */
void desk_fill(struct desk *desk, const char *queue, int64_t count);
/* Rejects all that is ready in the queue. */
void desk_reject_all(struct desk *desk, const char *queue, const char *reason);

#endif
