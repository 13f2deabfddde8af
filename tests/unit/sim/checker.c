/* The simulator's checker must object to each broken promise, and a seed must replay. */
#include "tests/sim/history.h"
#include "tests/sim/run.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static struct history *history;
static uint64_t last_tag;

static int set_up(void **state)
{
    (void)state;
    history = history_new(world_new(1));
    history->max_deliveries = 3;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    world_free(history->world);
    history_free(history);
    return 0;
}

static struct sim_request *request_that_is(enum request_outcome outcome)
{
    struct sim_request *request = request_begin(history, 1);
    request_end(request, outcome);
    return request;
}

static struct sim_message *send_to(enum sim_destination queue, enum request_outcome outcome)
{
    return request_add(request_that_is(outcome), queue);
}

static void deliver(struct sim_message *message, uint64_t count, qc_settlement how)
{
    struct sim_delivery **end = &message->deliveries;
    while (*end)
        end = &(*end)->next;
    *end = calloc(1, sizeof **end);
    **end = (struct sim_delivery){.message = message,
                                  .home = message->target,
                                  .tag = ++last_tag,
                                  .count = count,
                                  .moment = ++history->moment};
    message->seen = true;
    message->id = message->serial + 1;
    history->delivery_count++;
    delivery_settle(*end, request_that_is(REQUEST_DONE), how, QC_BY_POLICY);
}

static void assert_verdict(const char *failure)
{
    history_check(history);
    assert_string_equal(history->failure.text, failure);
}

static void retries_and_unknown_outcomes_pass(void **state)
{
    (void)state;
    struct sim_message *message = send_to(WORK, REQUEST_UNKNOWN);
    send_to(WORK, REQUEST_UNKNOWN);
    send_to(WORK, REQUEST_NOT_DONE);
    deliver(message, 1, QC_RELEASE);
    deliver(message, 1, QC_ROLLBACK);
    deliver(message, 2, QC_ACK);
    assert_verdict("");
}

static void a_confirmed_message_must_end_in_an_ack(void **state)
{
    (void)state;
    deliver(send_to(WORK, REQUEST_DONE), 1, QC_ROLLBACK);
    assert_verdict("message 0 in work was lost");
}

static void an_acked_message_must_not_return(void **state)
{
    (void)state;
    struct sim_message *message = send_to(WORK, REQUEST_DONE);
    deliver(message, 1, QC_ACK);
    deliver(message, 2, QC_ACK);
    assert_verdict("message 0 in work came back after its ack");
}

static void counts_must_rise(void **state)
{
    (void)state;
    struct sim_message *message = send_to(WORK, REQUEST_DONE);
    deliver(message, 1, QC_ROLLBACK);
    deliver(message, 1, QC_ACK);
    assert_verdict("message 0 in work had a delivery that was not counted");
}

static void a_refused_send_must_leave_nothing(void **state)
{
    (void)state;
    deliver(send_to(WORK, REQUEST_NOT_DONE), 1, QC_ACK);
    assert_verdict("message 0 was stored, though its send was not done");
}

static void an_unanswered_transaction_must_be_whole(void **state)
{
    (void)state;
    struct sim_message *first = send_to(WORK, REQUEST_UNKNOWN);
    request_add(first->request, COLD);
    deliver(first, 1, QC_ACK);
    assert_verdict("message 1 in cold was lost");
}

static void order_must_hold(void **state)
{
    (void)state;
    struct sim_message *first = send_to(ORDERED, REQUEST_DONE);
    deliver(send_to(ORDERED, REQUEST_DONE), 1, QC_ACK);
    deliver(first, 1, QC_ACK);
    assert_verdict("message 1 overtook 0 in ordered");
}

static void a_group_must_wait_for_its_retries(void **state)
{
    (void)state;
    struct sim_message *first = send_to(GROUPED, REQUEST_DONE),
                       *second = send_to(GROUPED, REQUEST_DONE);
    first->group = second->group = 1;
    deliver(first, 1, QC_ROLLBACK);
    deliver(second, 1, QC_ACK);
    deliver(first, 2, QC_ACK);
    assert_verdict("message 1 overtook 0 in grouped");
}

static void a_dedupe_id_must_admit_one_message(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        struct sim_message *message = send_to(COLD, REQUEST_DONE);
        message->dedupe_key = 1;
        deliver(message, 1, QC_ACK);
    }
    assert_verdict("messages 0 and 1 were both stored under one dedupe id");
}

static void a_seed_replays_exactly(void **state)
{
    (void)state;
    uint64_t previous = 0;
    for (uint64_t seed = 1; seed <= 3; seed++) {
        struct run_options options = {.seed = seed};
        uint64_t trace = run_seed(&options).trace;
        assert_int_equal(run_seed(&options).trace, trace);
        assert_int_not_equal(trace, previous);
        previous = trace;
    }
}

#define CHECKER_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CHECKER_TEST(retries_and_unknown_outcomes_pass),
        CHECKER_TEST(a_confirmed_message_must_end_in_an_ack),
        CHECKER_TEST(an_acked_message_must_not_return),
        CHECKER_TEST(counts_must_rise),
        CHECKER_TEST(a_refused_send_must_leave_nothing),
        CHECKER_TEST(an_unanswered_transaction_must_be_whole),
        CHECKER_TEST(order_must_hold),
        CHECKER_TEST(a_group_must_wait_for_its_retries),
        CHECKER_TEST(a_dedupe_id_must_admit_one_message),
        cmocka_unit_test(a_seed_replays_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
