/* The fixture of the tests of verbs: a state machine, an operator's client and its latest report.
 */
#ifndef TESTS_UNIT_SUPPORT_ADMIN_FIXTURE_H
#define TESTS_UNIT_SUPPORT_ADMIN_FIXTURE_H

#include "tests/unit/support/report.h"

struct admin_fixture {
    struct fsm_fixture *fixture;
    struct fixture_client *client;
    struct report report;
};

int admin_setup(void **state);
int admin_teardown(void **state);
#define ADMIN_TEST(name) cmocka_unit_test_setup_teardown(name, admin_setup, admin_teardown)

/* Runs a verb to its end, and returns how many rows it gave. */
size_t admin_run(struct admin_fixture *admin, const char *verb, const char *const *arguments);
struct slice admin_row(const struct admin_fixture *admin, size_t index);
/* That the queue holds these bodies, separated by spaces, in this order. */
void admin_expect(struct admin_fixture *admin, const char *queue, const char *bodies);

/* Sends messages whose body and property n count from 0, a hundred to an entry. */
void admin_fill(struct admin_fixture *admin, const char *queue, int64_t count);
/* Rejects all that is ready in the queue. */
void admin_reject_all(struct admin_fixture *admin, const char *queue, const char *reason);

#endif
