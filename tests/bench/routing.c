/* Measures the CPU that the leader's planner and apply spend on routing, on selectors and on the
 * largest losses, with a log in memory. Exits 1 if a target is missed. */
#include "tests/unit/support/steps.h"

#include <stdio.h>
#include <time.h>

enum { MESSAGES = 20000, BATCH = 50, TURN_MAX_MS = 50, RATIO_MAX = 2, ROUNDS = 3 };

static double longest_turn_ms;
static bool missed;

static double cpu_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void run(struct fsm_fixture *fixture)
{
    for (bool busy = true; busy;) {
        double start_ms = cpu_ms();
        busy = fixture_turn(fixture);
        double turn_ms = cpu_ms() - start_ms;
        longest_turn_ms = turn_ms > longest_turn_ms ? turn_ms : longest_turn_ms;
    }
}

static struct fixture_client *start(void)
{
    struct fsm_fixture *fixture = fixture_new();
    fixture->unmirrored = true;
    return fixture_connect(fixture, "bench");
}

static void submit(struct fixture_client *client, enum frame_type type, const char *destination,
                   int key)
{
    char id[16];
    snprintf(id, sizeof id, "k%d", key);
    step_submit(client, type, destination, message_with_header("m", HEADER_CORRELATION_ID, id));
}

static void fill(struct fixture_client *client, int count)
{
    for (int i = 0; i < count; i++) {
        submit(client, FRAME_SEND, "q", -1 - i);
        if (i % 4096 == 0)
            fixture_run(client->fixture);
    }
    fixture_run(client->fixture);
}

static uint64_t consume_key(struct fixture_client *client, int key)
{
    char selector[48];
    snprintf(selector, sizeof selector, "JMSCorrelationID = 'k%d'", key);
    return step_consume_with(client, (struct consume){.queue = slice_of("q"),
                                                      .prefetch = BATCH,
                                                      .selector = slice_of(selector)});
}

static void ack_all(struct fixture_client *client)
{
    for (const struct fixture_delivery *delivery; (delivery = fixture_take(client)) != NULL;) {
        struct buffer operation = {0};
        settle_put(&operation, &(struct settle){.how = SETTLE_ACK, .tag = delivery->tag});
        fixture_submit(client, FRAME_SETTLE, &operation);
    }
    run(client->fixture);
}

/* Each of these returns the microseconds for a message, among `count` of its kind. Ten of them get
 * the messages, so that only the number of the others differs. */

static double among_subscribers(int count)
{
    struct fixture_client *client = start();
    for (int i = 0; i < count; i++) {
        char queue[16], selector[48];
        snprintf(queue, sizeof queue, "s%d", i);
        snprintf(selector, sizeof selector, "JMSCorrelationID = 'k%d'", i);
        step_subscribe(client, "t", queue, selector);
    }
    double start_ms = cpu_ms();
    for (int i = 0; i < MESSAGES; i++) {
        submit(client, FRAME_PUBLISH, "t", i % 10 * (count / 10));
        if (i % BATCH == 0)
            run(client->fixture);
    }
    double spent_ms = cpu_ms() - start_ms;
    fixture_free(client->fixture);
    return spent_ms * 1000 / MESSAGES;
}

static double among_repliers(int count)
{
    struct fixture_client *client = start();
    for (int i = 0; i < count; i++)
        consume_key(client, i);
    double start_ms = cpu_ms();
    for (int i = 0; i < MESSAGES; i++) {
        submit(client, FRAME_SEND, "q", i % 10 * (count / 10));
        if (i % BATCH == 0) {
            run(client->fixture);
            ack_all(client);
        }
    }
    double spent_ms = cpu_ms() - start_ms;
    fixture_free(client->fixture);
    return spent_ms * 1000 / MESSAGES;
}

/* The first consumer has the backlog indexed, which is timed as turns and not as a message. */
static double among_unclaimed(int count)
{
    struct fixture_client *client = start();
    fill(client, count);
    struct buffer operation = {0};
    consume_put(&operation, &(struct consume){UINT32_MAX, 0, 1, 0, slice_of("q"),
                                              slice_of("JMSCorrelationID = 'none'")});
    fixture_submit(client, FRAME_CONSUME, &operation);
    run(client->fixture);
    step_consumer(client, FRAME_CANCEL, UINT32_MAX, 0);
    double start_ms = cpu_ms();
    for (int i = 0; i < MESSAGES; i++) {
        uint64_t consumer = consume_key(client, i);
        submit(client, FRAME_SEND, "q", i);
        fixture_run(client->fixture);
        step_ack(client, step_expect(client, "m"));
        step_consumer(client, FRAME_CANCEL, consumer, 0);
    }
    double spent_ms = cpu_ms() - start_ms;
    fixture_free(client->fixture);
    return spent_ms * 1000 / MESSAGES;
}

static const char *verdict(bool met)
{
    missed = missed || !met;
    return met ? "met" : "MISSED";
}

static void compare(const char *name, double (*measure)(int count), int many)
{
    double few_us = 1e9, many_us = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        double few = measure(10), lots = measure(many);
        few_us = few < few_us ? few : few_us;
        many_us = lots < many_us ? lots : many_us;
    }
    printf("%-44s %5.2f us, and %5.2f with ten: %.2f times; at most %d: %s\n", name, many_us,
           few_us, many_us / few_us, RATIO_MAX, verdict(many_us <= RATIO_MAX * few_us));
}

static void report_turn(const char *name)
{
    printf("%-44s longest turn %4.1f ms; at most %d: %s\n", name, longest_turn_ms, TURN_MAX_MS,
           verdict(longest_turn_ms <= TURN_MAX_MS));
    longest_turn_ms = 0;
}

/* With FRAME_SKIP the consumer's socket closes. */
static void end_full_consumer(const char *name, enum frame_type how, uint64_t last_seen)
{
    struct fixture_client *client = start();
    fill(client, LIMIT_PREFETCH);
    client->deaf = true;
    uint64_t consumer = step_consume(client, "q", LIMIT_PREFETCH);
    struct buffer operation = {0};
    if (how == FRAME_CANCEL) {
        put_varint(&operation, consumer);
        put_varint(&operation, last_seen);
    }
    if (how == FRAME_SKIP) {
        fixture_disconnect(client, true);
        client->fixture->now_ms += SECOND;
    } else {
        fixture_submit(client, how, &operation);
    }
    run(client->fixture);
    assert_int_equal(queue_named(client->fixture, "q")->messages.counts[COPY_HELD], 0);
    report_turn(name);
    fixture_free(client->fixture);
}

static void elect_over_many_sessions(void)
{
    struct fsm_fixture *fixture = start()->fixture;
    for (uint64_t i = 1; i < LIMIT_SESSIONS; i++) {
        planner_attach(fixture->planner, &(struct caller){.connection = 1000 + i},
                       &(struct attach){.token = i, .name = slice_of("app")});
        if (i % 4096 == 0)
            fixture_run(fixture);
    }
    fixture_run(fixture);
    struct log_host log = fixture->planner->log;
    planner_free(fixture->planner);
    fixture->planner = planner_new(fixture->fsm, &log);
    run(fixture);
    report_turn("A new leader with 100,000 sessions");
    fixture_free(fixture);
}

int main(void)
{
    compare("10,000 selective subscribers", among_subscribers, 10000);
    compare("10,000 waiting repliers", among_repliers, 10000);
    compare("1,000,000 unclaimed replies", among_unclaimed, 1000000);
    report_turn("These three");
    end_full_consumer("Losing a consumer that holds 65,535", FRAME_SKIP, 0);
    end_full_consumer("The same behind a gateway", FRAME_BYE, 0);
    end_full_consumer("Closing it, with all unseen", FRAME_CANCEL, 0);
    end_full_consumer("Closing it, with all seen", FRAME_CANCEL, UINT64_MAX);
    elect_over_many_sessions();
    return missed;
}
