/* The count of failed logins by source. */
#include "node/server/login_limit.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static void guess(struct login_limit *limit, const char *source, size_t count, uint64_t now_ms)
{
    for (size_t i = 0; i < count; i++)
        login_limit_count_failure(limit, source, now_ms * 100 + i, now_ms);
}

static void a_source_waits_until_its_oldest_failure_is_a_minute_old(void **state)
{
    (void)state;
    struct login_limit limit = {0};
    struct problem problem;
    guess(&limit, "a", 1, 1000);
    guess(&limit, "a", LOGIN_FAILURES_MAX - 2, 31000);
    assert_true(login_limit_allows(&limit, "a", 31000, NULL));
    guess(&limit, "a", 1, 41000);
    assert_false(login_limit_allows(&limit, "a", 41000, &problem));
    assert_non_null(strstr(problem.text, "in 20 s"));
    assert_true(login_limit_allows(&limit, "b", 41000, NULL));
    assert_true(login_limit_allows(&limit, "a", 61000, NULL));
    guess(&limit, "a", 1, 61000);
    assert_false(login_limit_allows(&limit, "a", 61000, NULL));
    login_limit_release(&limit);
}

static void a_repeated_guess_and_the_empty_source_are_not_limited(void **state)
{
    (void)state;
    struct login_limit limit = {0};
    for (uint64_t now_ms = 1; now_ms < 100; now_ms++)
        login_limit_count_failure(&limit, "a", 7, now_ms);
    guess(&limit, "", 100, 100);
    assert_true(login_limit_allows(&limit, "a", 100, NULL));
    assert_true(login_limit_allows(&limit, "", 100, NULL));
    login_limit_release(&limit);
}

static void a_full_table_forgets_the_quietest_source(void **state)
{
    (void)state;
    struct login_limit limit = {0};
    for (unsigned i = 0; i <= LOGIN_SOURCES_MAX; i++) {
        char source[16];
        snprintf(source, sizeof source, "%u", i);
        guess(&limit, source, LOGIN_FAILURES_MAX, 1 + i);
    }
    assert_true(login_limit_allows(&limit, "0", 2000, NULL));
    assert_false(login_limit_allows(&limit, "1", 2000, NULL));
    assert_false(login_limit_allows(&limit, "1024", 2000, NULL));
    login_limit_release(&limit);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_source_waits_until_its_oldest_failure_is_a_minute_old),
        cmocka_unit_test(a_repeated_guess_and_the_empty_source_are_not_limited),
        cmocka_unit_test(a_full_table_forgets_the_quietest_source),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
