/* The simulator's checker must object to each broken promise, and a seed must replay. */
#include "tests/sim/checker.h"
#include "tests/sim/run.h"
#include "wire/base/alloc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { LEASE_MS = 1000, LIBRARY = 0, GATEWAY = 1, MESSAGES = 4 };

static struct history *history;
static uint64_t last_tag;
/* Of the two clients, by their numbers. */
static struct sim_subscription *subscriptions[2];
/* What each message's next delivery will show, by its serial number. */
static struct buffer attempts[MESSAGES];

static int set_up(void **state)
{
    (void)state;
    history = history_new(world_new(1));
    history->max_deliveries = 3;
    history->shortest_lease_ms = LEASE_MS;
    history->upgraded_ms = 0;
    for (size_t i = 0; i < COUNT_OF(subscriptions); i++) {
        struct machine *machine =
            machine_new(history->world, i == GATEWAY ? "stomp" : "worker", NULL, NULL);
        subscriptions[i] =
            history_add_subscription(history, history_add_client(history, machine), "work");
    }
    subscriptions[GATEWAY]->keeps_leases = true;
    subscriptions[GATEWAY]->client->uses_gateway = subscriptions[GATEWAY]->client->settles = true;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    world_free(history->world);
    history_free(history);
    for (size_t i = 0; i < MESSAGES; i++)
        buffer_release(&attempts[i]);
    return 0;
}

static struct sim_request *request_that_is(enum request_outcome outcome)
{
    struct sim_request *request = request_begin(history, subscriptions[LIBRARY]->client);
    request_end(request, outcome);
    return request;
}

static struct sim_message *send_to(enum sim_destination queue, enum request_outcome outcome)
{
    return request_add(request_that_is(outcome), queue);
}

static void wait_ms(uint64_t ms)
{
    world_run_for(history->world, ms);
}

static struct sim_delivery *give(size_t client, struct sim_message *message, uint64_t count)
{
    const struct buffer *shown = &attempts[message->serial];
    struct sim_delivery **end = &message->deliveries;
    while (*end)
        end = &(*end)->next;
    *end = must_alloc(sizeof **end);
    **end = (struct sim_delivery){.message = message,
                                  .subscription = subscriptions[client],
                                  .home = message->target,
                                  .redelivered = message->seen,
                                  .tag = ++last_tag,
                                  .count = count,
                                  .moment = ++history->moment,
                                  .at_ms = history_now_ms(history),
                                  .lease_ms = LEASE_MS};
    if (client == LIBRARY && shown->size > 0) {
        (*end)->attempts = memcpy(must_alloc(shown->size), shown->data, shown->size);
        (*end)->attempt_count = shown->size / sizeof(struct sim_attempt);
    }
    if (subscriptions[client]->first_tag == 0)
        subscriptions[client]->first_tag = last_tag;
    message->seen = true;
    message->id = message->serial + 1;
    history->delivery_count++;
    return *end;
}

/* The cluster records a failed attempt. */
static struct sim_attempt *charge(const struct sim_message *message, size_t client,
                                  enum outcome outcome)
{
    struct buffer *shown = &attempts[message->serial];
    struct sim_attempt attempt = {history_now_ms(history), client, .outcome = outcome};
    put_raw(shown, &attempt, sizeof attempt);
    return (struct sim_attempt *)(void *)(shown->data + shown->size) - 1;
}

static void settle(struct sim_delivery *delivery, qc_settlement how)
{
    delivery_settle(delivery, request_that_is(REQUEST_DONE), how, QC_BY_POLICY);
}

static void deliver(struct sim_message *message, uint64_t count, qc_settlement how)
{
    settle(give(LIBRARY, message, count), how);
    if (how == QC_ROLLBACK)
        charge(message, LIBRARY, OUTCOME_ROLLED_BACK);
    wait_ms(1);
}

static void deliver_dead(struct sim_message *message)
{
    struct sim_delivery *delivery = give(LIBRARY, message, 1);
    delivery->dead = true;
    delivery->cause = 'm';
    settle(delivery, QC_ACK);
}

/* A message that a client has been given once, and has not settled. */
static struct sim_delivery *held_by(size_t client)
{
    return give(client, send_to(WORK, REQUEST_DONE), 1);
}

/* The delivery is charged to its message, which then comes again and is acked. */
static void fail_once(const struct sim_delivery *delivery, enum outcome outcome)
{
    charge(delivery->message, delivery->subscription == subscriptions[GATEWAY], outcome);
    deliver(delivery->message, 2, QC_ACK);
}

static void fail_by_close(const struct sim_delivery *delivery)
{
    charge(delivery->message, GATEWAY, OUTCOME_ROLLED_BACK)->by_close = true;
    deliver(delivery->message, 2, QC_ACK);
}

static void refuse_commit_of(struct sim_delivery *delivery)
{
    struct sim_request *commit = request_that_is(REQUEST_NOT_DONE);
    commit->commits = commit->answered = true;
    delivery_settle(delivery, commit, QC_ACK, QC_BY_POLICY);
}

/* The client rolls back one transaction that holds both. */
static void roll_back_together(struct sim_message *a, struct sim_message *b)
{
    struct sim_request *request = request_that_is(REQUEST_NOT_DONE);
    request->aborts = true;
    struct sim_message *both[] = {a, b};
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        delivery_settle(give(LIBRARY, both[i], 1), request, QC_ACK, QC_BY_POLICY);
        charge(both[i], LIBRARY, OUTCOME_ROLLED_BACK);
    }
    wait_ms(1);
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

static void a_rollback_that_nobody_made_must_not_count(void **state)
{
    (void)state;
    fail_once(held_by(LIBRARY), OUTCOME_ROLLED_BACK);
    assert_verdict("message 0 in work was charged with 'rolled back' for no fault of worker#0");
}

static void a_refused_commit_must_not_count(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(LIBRARY);
    refuse_commit_of(delivery);
    fail_once(delivery, OUTCOME_ROLLED_BACK);
    assert_verdict("message 0 in work was charged with 'rolled back' for no fault of worker#0");
}

static void a_refused_commit_may_bring_its_message_again_uncounted(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(LIBRARY);
    refuse_commit_of(delivery);
    deliver(delivery->message, 1, QC_ACK);
    assert_verdict("");
}

static void an_uncounted_message_must_be_marked_as_redelivered(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(LIBRARY);
    refuse_commit_of(delivery);
    deliver(delivery->message, 1, QC_ACK);
    delivery->next->redelivered = false;
    assert_verdict("message 0 in work came again without being marked as redelivered");
}

static void a_hang_may_count(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(LIBRARY);
    wait_ms(LEASE_MS);
    fail_once(delivery, OUTCOME_LEASE_LAPSED);
    assert_verdict("");
}

static void a_hang_must_count(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(LIBRARY);
    wait_ms(LEASE_MS);
    deliver(delivery->message, 1, QC_ACK);
    assert_verdict("message 0 in work had a delivery that was not counted");
}

static void a_lease_must_not_end_early(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(LIBRARY);
    wait_ms(LEASE_MS / 2);
    fail_once(delivery, OUTCOME_LEASE_LAPSED);
    assert_verdict("message 0 in work was charged with 'lease lapsed' for no fault of worker#0");
}

static void a_lease_must_not_run_while_the_cluster_sits_on_the_ack(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(LIBRARY);
    refuse_commit_of(delivery);
    wait_ms(LEASE_MS);
    fail_once(delivery, OUTCOME_LEASE_LAPSED);
    assert_verdict("message 0 in work was charged with 'lease lapsed' for no fault of worker#0");
}

static void a_kept_lease_must_not_end(void **state)
{
    (void)state;
    subscriptions[LIBRARY]->keeps_leases = true;
    struct sim_delivery *delivery = held_by(LIBRARY);
    wait_ms(LEASE_MS);
    fail_once(delivery, OUTCOME_LEASE_LAPSED);
    assert_verdict("message 0 in work was charged with 'lease lapsed' for no fault of worker#0");
}

static void a_gateways_lease_must_not_end_whatever_the_faults(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(GATEWAY);
    history_disturb(history, DISTURBANCE_NETWORK, NULL, LEASE_MS);
    wait_ms(LEASE_MS);
    fail_once(delivery, OUTCOME_LEASE_LAPSED);
    assert_verdict("message 0 in work was charged with 'lease lapsed' for no fault of stomp#1");
}

static void max_hold_must_not_end_early(void **state)
{
    (void)state;
    history->max_hold_ms = LEASE_MS;
    struct sim_message *message = held_by(GATEWAY)->message;
    wait_ms(LEASE_MS / 2);
    charge(message, GATEWAY, OUTCOME_LEASE_LAPSED)->max_hold = true;
    deliver(message, 2, QC_ACK);
    assert_verdict("message 0 in work was charged with 'lease lapsed' for no fault of stomp#1");
}

static void a_death_may_count(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(GATEWAY);
    subscriptions[GATEWAY]->client->died_ms = 0;
    fail_once(delivery, OUTCOME_CONSUMER_LOST);
    assert_verdict("");
}

static void a_cut_connection_may_count(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(GATEWAY);
    history_disturb(history, DISTURBANCE_NETWORK, NULL, 0);
    fail_once(delivery, OUTCOME_CONSUMER_LOST);
    assert_verdict("");
}

static void a_fault_explains_nothing_once_the_client_is_served_again(void **state)
{
    (void)state;
    history_disturb(history, DISTURBANCE_NETWORK, NULL, 0);
    wait_ms(1);
    struct sim_message *message = send_to(WORK, REQUEST_DONE);
    message->request->answered = true;
    wait_ms(LEASE_MS);
    fail_once(give(LIBRARY, message, 1), OUTCOME_CONSUMER_LOST);
    assert_verdict("message 0 in work was charged with 'consumer lost' for no fault of worker#0");
}

static void a_stopping_node_must_not_count(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(GATEWAY);
    history_disturb(history, DISTURBANCE_OUTAGE, NULL, 0);
    fail_once(delivery, OUTCOME_CONSUMER_LOST);
    assert_verdict("message 0 in work was charged with 'consumer lost' for no fault of stomp#1");
}

static void a_clean_close_may_count_against_the_oldest_message_alone(void **state)
{
    (void)state;
    struct sim_delivery *oldest = held_by(GATEWAY), *next = held_by(GATEWAY);
    subscription_leave(history, subscriptions[GATEWAY]);
    fail_by_close(oldest);
    fail_by_close(next);
    assert_verdict("message 1 in work was charged with 'rolled back' for no fault of stomp#1");
}

static void a_clean_close_after_an_ack_must_not_count(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(GATEWAY);
    subscriptions[GATEWAY]->has_settled = true;
    subscription_leave(history, subscriptions[GATEWAY]);
    fail_by_close(delivery);
    assert_verdict("message 0 in work was charged with 'rolled back' for no fault of stomp#1");
}

static void a_close_must_not_count_before_it_has_happened(void **state)
{
    (void)state;
    struct sim_delivery *delivery = held_by(GATEWAY);
    delivery->reported_seen = true;
    fail_once(delivery, OUTCOME_ROLLED_BACK);
    assert_verdict("message 0 in work was charged with 'rolled back' for no fault of stomp#1");
}

static void retries_in_the_cluster_must_end_at_the_limit(void **state)
{
    (void)state;
    struct sim_message *message = send_to(WORK, REQUEST_DONE);
    for (uint64_t count = 1; count <= 3; count++) {
        deliver(message, count, QC_GIVE_UP);
        charge(message, LIBRARY, OUTCOME_REJECTED);
    }
    deliver(message, 4, QC_ACK);
    assert_verdict("message 0 in work was delivered beyond its limit");
}

static void version_1_is_not_held_to_it(void **state)
{
    (void)state;
    history->upgraded_ms = SIM_NEVER;
    fail_once(held_by(GATEWAY), OUTCOME_LEASE_LAPSED);
    assert_verdict("");
}

static void a_count_must_follow_from_the_attempts(void **state)
{
    (void)state;
    deliver(send_to(WORK, REQUEST_DONE), 2, QC_ACK);
    assert_verdict("message 0 in work was charged with a delivery that did not fail");
}

static void own_failures_must_end_at_the_limit(void **state)
{
    (void)state;
    struct sim_message *message = send_to(WORK, REQUEST_DONE);
    for (uint64_t count = 1; count <= 3; count++)
        deliver(message, count, QC_ROLLBACK);
    deliver(message, 4, QC_ACK);
    assert_verdict("message 0 in work was delivered beyond its limit");
}

static void a_death_must_wait_for_the_limit(void **state)
{
    (void)state;
    struct sim_message *message = send_to(WORK, REQUEST_DONE);
    deliver(message, 1, QC_ROLLBACK);
    deliver(message, 2, QC_ROLLBACK);
    deliver_dead(message);
    assert_verdict("message 0 in work was dead-lettered before it had used up its deliveries");
}

static void a_shared_failure_earns_a_delivery_alone(void **state)
{
    (void)state;
    history->max_deliveries = 1;
    struct sim_message *poison = send_to(WORK, REQUEST_DONE), *good = send_to(WORK, REQUEST_DONE);
    roll_back_together(poison, good);
    deliver(poison, 2, QC_ROLLBACK);
    deliver_dead(poison);
    deliver(good, 2, QC_ACK);
    assert_verdict("");
}

static void a_shared_failure_must_not_kill(void **state)
{
    (void)state;
    history->max_deliveries = 1;
    struct sim_message *good = send_to(WORK, REQUEST_DONE), *poison = send_to(WORK, REQUEST_DONE);
    roll_back_together(good, poison);
    deliver_dead(good);
    deliver_dead(poison);
    assert_verdict("message 0 in work was dead-lettered for a neighbour's failure");
}

static void a_neighbours_crash_must_not_use_up_a_delivery(void **state)
{
    (void)state;
    history->max_deliveries = 2;
    struct sim_delivery *good = held_by(GATEWAY), *poison = held_by(GATEWAY);
    subscriptions[GATEWAY]->client->died_ms = 0;
    charge(good->message, GATEWAY, OUTCOME_CONSUMER_LOST);
    fail_once(poison, OUTCOME_CONSUMER_LOST);
    deliver(good->message, 2, QC_ROLLBACK);
    deliver_dead(good->message);
    assert_verdict("message 0 in work was dead-lettered for a neighbour's failure");
}

static void a_message_that_is_sent_on_must_be_stored(void **state)
{
    (void)state;
    struct sim_message *message = send_to(WORK, REQUEST_DONE);
    message->resent = true;
    message_confirm(message, true);
    assert_verdict("message 0 was sent on, and was dropped as a duplicate");
}

static void a_message_that_a_gateway_acks_must_have_reached_its_client(void **state)
{
    (void)state;
    struct sim_message *taken = held_by(GATEWAY)->message;
    taken->untagged = taken->deliveries;
    taken->deliveries = NULL;
    send_to(WORK, REQUEST_DONE);
    assert_verdict("message 1 in work was lost");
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
        CHECKER_TEST(a_rollback_that_nobody_made_must_not_count),
        CHECKER_TEST(a_refused_commit_must_not_count),
        CHECKER_TEST(a_refused_commit_may_bring_its_message_again_uncounted),
        CHECKER_TEST(an_uncounted_message_must_be_marked_as_redelivered),
        CHECKER_TEST(a_hang_may_count),
        CHECKER_TEST(a_hang_must_count),
        CHECKER_TEST(a_lease_must_not_end_early),
        CHECKER_TEST(a_lease_must_not_run_while_the_cluster_sits_on_the_ack),
        CHECKER_TEST(a_kept_lease_must_not_end),
        CHECKER_TEST(a_gateways_lease_must_not_end_whatever_the_faults),
        CHECKER_TEST(max_hold_must_not_end_early),
        CHECKER_TEST(a_death_may_count),
        CHECKER_TEST(a_cut_connection_may_count),
        CHECKER_TEST(a_fault_explains_nothing_once_the_client_is_served_again),
        CHECKER_TEST(a_stopping_node_must_not_count),
        CHECKER_TEST(a_clean_close_may_count_against_the_oldest_message_alone),
        CHECKER_TEST(a_clean_close_after_an_ack_must_not_count),
        CHECKER_TEST(a_close_must_not_count_before_it_has_happened),
        CHECKER_TEST(retries_in_the_cluster_must_end_at_the_limit),
        CHECKER_TEST(version_1_is_not_held_to_it),
        CHECKER_TEST(a_count_must_follow_from_the_attempts),
        CHECKER_TEST(own_failures_must_end_at_the_limit),
        CHECKER_TEST(a_death_must_wait_for_the_limit),
        CHECKER_TEST(a_shared_failure_earns_a_delivery_alone),
        CHECKER_TEST(a_shared_failure_must_not_kill),
        CHECKER_TEST(a_neighbours_crash_must_not_use_up_a_delivery),
        CHECKER_TEST(a_message_that_is_sent_on_must_be_stored),
        CHECKER_TEST(a_message_that_a_gateway_acks_must_have_reached_its_client),
        cmocka_unit_test(a_seed_replays_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
