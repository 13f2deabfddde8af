/* Routing and selector scans cost what matches, and the work of one entry is bounded. */
#include "fsm/selector/index.h"
#include "tests/unit/support/random.h"
#include "tests/unit/support/steps.h"
#include "wire/base/alloc.h"
#include "wire/field.h"
#include "wire/name.h"

#include <stdio.h>

static struct fixture_client *connect_unmirrored(struct fsm_fixture *fixture)
{
    fixture->unmirrored = true;
    return fixture_connect(fixture, "app");
}

static void subscribe_many(struct fixture_client *client, int count, const char *topic_format,
                           const char *selector_format)
{
    for (int i = 0; i < count; i++) {
        char queue[32], topic[32], selector[64];
        snprintf(queue, sizeof queue, "s%d", i);
        snprintf(topic, sizeof topic, topic_format, i);
        snprintf(selector, sizeof selector, selector_format, i);
        step_subscribe(client, topic, queue, selector);
    }
}

static uint64_t work_of_publishing(struct fixture_client *client, const char *topic)
{
    fsm_take_work(client->fixture->fsm);
    assert_int_equal(
        step_publish(client, topic, message_with_header("m", HEADER_TYPE, "c7")).copies, 1);
    return fsm_take_work(client->fixture->fsm);
}

static void a_publication_costs_what_matches(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    subscribe_many(client, 1000, "equal", "JMSPriority = 4 AND JMSType = 'c%d'");
    subscribe_many(client, 1000, "listed", "JMSType IN ('c%d', 'other') OR size = 5");
    subscribe_many(client, 1000, "wild.c%d.>", "");
    subscribe_many(client, 1000, "unindexed", "JMSType LIKE 'c%d'");
    assert_in_range(work_of_publishing(client, "equal"), 1, 15);
    assert_in_range(work_of_publishing(client, "listed"), 1, 15);
    assert_in_range(work_of_publishing(client, "wild.c7.new"), 1, 15);
    assert_true(work_of_publishing(client, "unindexed") >= 1000);
}

static void count_visit(void *context, void *item)
{
    (void)context;
    ++*(int *)item;
}

static void put_condition(struct buffer *out, struct prng *random, int depth)
{
    static const char *const terms[] = {"a = 1",
                                        "a = '1'",
                                        "1.0 = b",
                                        "b = 'x'",
                                        "a = TRUE",
                                        "a = -0.0",
                                        "c IN ('1', 'x', 'true')",
                                        "a > 0",
                                        "NOT b = 1",
                                        "JMSType = 'x'",
                                        "c = 0",
                                        "b = a"};
    const char *text = terms[prng_below(random, COUNT_OF(terms))];
    if (depth > 0 && prng_below(random, 3) > 0) {
        put_u8(out, '(');
        put_condition(out, random, depth - 1);
        const char *join = prng_below(random, 2) ? " AND " : " OR ";
        put_raw(out, join, strlen(join));
        put_condition(out, random, depth - 1);
        text = ")";
    }
    put_raw(out, text, strlen(text));
}

static void put_property(struct buffer *out, struct prng *random, const char *name)
{
    static const char *const texts[] = {"1", "1.0", "x", "TRUE", "-0"};
    uint64_t kind = prng_below(random, 5);
    if (kind == 0)
        field_put_integer(out, name, (int64_t)prng_below(random, 2));
    else if (kind == 1)
        field_put_boolean(out, name, true);
    else if (kind < 4)
        field_put_string(out, name, slice_of(texts[prng_below(random, COUNT_OF(texts))]));
}

static void the_index_finds_every_selector_that_matches(void **state)
{
    (void)state;
    enum { SELECTORS = 300 };
    struct prng random = {1, 0};
    struct selector *selectors[SELECTORS];
    struct selector_index index = {0};
    int visits[SELECTORS], matches = 0, passed_over = 0;
    for (int i = 0; i < SELECTORS; i++) {
        struct buffer text = {0};
        put_condition(&text, &random, 4);
        selectors[i] = selector_parse(buffer_slice(&text), i % 2, VERSION_NEWEST, NULL);
        assert_non_null(selectors[i]);
        selector_index_add(&index, (uint64_t)i, selectors[i], &visits[i]);
        buffer_release(&text);
    }
    for (int round = 0; round < 300; round++) {
        struct buffer properties = {0};
        put_property(&properties, &random, "a");
        put_property(&properties, &random, "b");
        put_property(&properties, &random, "c");
        struct message message = message_with_header("m", HEADER_TYPE, round % 2 ? "x" : "");
        message.properties = buffer_slice(&properties);
        memset(visits, 0, sizeof visits);
        selector_index_visit(&index, &message, &(struct envelope){0}, VERSION_NEWEST, count_visit,
                             NULL);
        for (int i = 0; i < SELECTORS; i++) {
            bool match =
                selector_matches(selectors[i], &message, &(struct envelope){0}, VERSION_NEWEST);
            assert_true(visits[i] > 0 || !match);
            matches += match;
            passed_over += visits[i] == 0;
        }
        buffer_release(&properties);
    }
    assert_true(matches > 1000 && passed_over > 10000);
    for (int i = 0; i < SELECTORS; i++) {
        selector_index_remove(&index, (uint64_t)i, selectors[i]);
        selector_free(selectors[i]);
    }
}

static void wildcard_routes_agree_with_the_patterns(void **state)
{
    static const char *const patterns[] = {">",   "a",   "a.>",   "a.*",
                                           "*.b", "a.b", "*.*.>", "a.b.c.>"};
    static const char *const topics[] = {"a", "b", "a.b", "c.b", "a.c", "a.b.c", "a.b.c.d"};
    struct fixture_client *client = fixture_connect(*state, "app");
    char queue[] = "q0";
    for (size_t p = 0; p < COUNT_OF(patterns); p++, queue[1]++)
        step_subscribe(client, patterns[p], queue, "");
    for (size_t left = COUNT_OF(patterns); left > 0; left--) {
        for (size_t t = 0; t < COUNT_OF(topics); t++) {
            uint64_t expected = 0;
            for (size_t p = 0; p < left; p++)
                expected += pattern_matches(slice_of(patterns[p]), slice_of(topics[t]));
            assert_int_equal(step_publish(client, topics[t], message_with("m")).copies, expected);
        }
        queue[1]--;
        assert_int_equal(fixture_call(client, "queue.delete", "queue", queue, NULL), REFUSAL_NONE);
    }
}

static void a_stream_that_fans_out_is_split_over_entries(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    subscribe_many(client, 1000, "t", "");
    size_t before = fixture_entry_count(*state);
    for (int i = 0; i < 200; i++)
        step_submit(client, FRAME_PUBLISH, "t", message_with("m"));
    fixture_run(*state);
    assert_in_range(fixture_entry_count(*state) - before, 5, 10);
    assert_int_equal(depth_of(*state, "s999"), 200);
}

static void a_transaction_that_would_try_too_many_selectors_is_refused(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    subscribe_many(client, 1000, "t", "size > %d");
    struct buffer parts = {0};
    for (int i = 0; i < 500; i++)
        part_send(&parts, FRAME_PUBLISH, "t", message_with("m"));
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_LIMIT);
    assert_says(client, "publish less in each transaction");
}

static void a_transaction_whose_dead_letters_would_fan_out_too_far_is_refused(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    subscribe_many(client, 1000, "failed", "");
    step_policy(client, "q", "dead-letter", "topic:failed");
    for (int i = 0; i < 101; i++)
        step_submit(client, FRAME_SEND, "q", message_with("m"));
    step_consume(client, "q", 101);
    struct buffer parts = {0};
    for (const struct fixture_delivery *delivery; (delivery = fixture_take(client)) != NULL;) {
        size_t start = part_begin(&parts, FRAME_SETTLE);
        settle_put(&parts, &(struct settle){.how = SETTLE_REJECT, .tag = delivery->tag});
        part_end(&parts, start);
    }
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_LIMIT);
    assert_int_equal(depth_of(*state, "q"), 101);
}

static uint64_t await_reply(struct fixture_client *client, int number)
{
    char selector[64];
    snprintf(selector, sizeof selector, "JMSCorrelationID = 'r%d'", number);
    return step_consume_with(client, (struct consume){.queue = slice_of("replies"),
                                                      .prefetch = 1,
                                                      .selector = slice_of(selector)});
}

static void submit_reply(struct fixture_client *client, int number)
{
    char id[16];
    snprintf(id, sizeof id, "r%d", number);
    step_submit(client, FRAME_SEND, "replies", message_with_header(id, HEADER_CORRELATION_ID, id));
}

static void a_reply_is_read_for_its_own_consumer_alone(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = connect_unmirrored(fixture);
    for (int i = 0; i < 500; i++)
        await_reply(client, i);
    fixture->reads = 0;
    submit_reply(client, 321);
    fixture_run(fixture);
    step_expect(client, "r321");
    assert_in_range(fixture->reads, 1, 2);
}

static void a_backlog_is_read_once_for_all_the_consumers_that_come_and_go(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = connect_unmirrored(fixture);
    for (int i = 0; i < 3000; i++)
        submit_reply(client, i);
    fixture_run(fixture);
    fixture_empty_cache(fixture);
    for (int i = 2990; i < 3010; i++) {
        char body[16];
        snprintf(body, sizeof body, "r%d", i);
        if (i >= 3000)
            submit_reply(client, i);
        uint64_t consumer = await_reply(client, i);
        step_ack(client, step_expect(client, body));
        step_consumer(client, FRAME_CANCEL, consumer, 0);
    }
    assert_in_range(fixture->reads, 3000, 3100);
}

static void an_index_full_of_purged_copies_is_built_again(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    await_reply(client, 0);
    for (int i = 1; i < 3000; i++)
        submit_reply(client, i);
    fixture_run(*state);
    assert_int_equal(fixture_call(client, "queue.purge", "queue", "replies", NULL), REFUSAL_NONE);
    submit_reply(client, 0);
    fixture_run(*state);
    step_expect(client, "r0");
}

static void the_loss_of_a_full_consumer_takes_several_entries(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    for (int i = 0; i < 40000; i++) {
        step_submit(client, FRAME_SEND, "q", message_with("m"));
        if (i % 4096 == 0)
            fixture_run(*state);
    }
    step_consume(client, "q", 40000);
    size_t before = fixture_entry_count(*state);
    step_kill(client);
    assert_true(fixture_entry_count(*state) - before > 4);
    assert_int_equal(queue_named(*state, "q")->messages.counts[COPY_DELAYED], 40000);
}

static void a_temporary_subscriber_that_falls_behind_is_ended_and_told_why(void **state)
{
    static char body[512 << 10];
    struct fsm_fixture *fixture = *state;
    struct fixture_client *publisher = fixture_connect(fixture, "publisher"),
                          *idle = fixture_connect(fixture, "idle");
    step_policy(publisher, "bounded", "max-bytes", "1GiB");
    /* Limits for all queues neither lift the bound nor let it have publications refused. */
    step_policy(publisher, ">", "max-bytes", "1GiB");
    step_policy(publisher, ">", "max-length", "2");
    step_policy(publisher, "durable", "max-length", "none");
    const char *queues[] = {"bounded", "plain"};
    for (size_t i = 0; i < 2; i++) {
        fixture_call(idle, "queue.create", "queue", queues[i], "temporary", "true", NULL);
        step_subscribe(idle, "t", queues[i], "");
    }
    step_subscribe(idle, "t", "durable", "");
    step_consume(idle, "plain", 1);
    fixture->spare_bytes = 12 << 20;
    memset(body, 'x', sizeof body - 1);
    for (int i = 0; i < 10; i++)
        assert_int_equal(step_publish(publisher, "t", message_with(body)).copies, i < 8 ? 3 : 2);
    assert_int_equal(idle->state, CONSUMER_ENDED);
    assert_non_null(strstr(fixture->event.text, "plain of idle is ended with 8 messages unread"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_publication_costs_what_matches),
        FIXTURE_TEST(the_index_finds_every_selector_that_matches),
        FIXTURE_TEST(wildcard_routes_agree_with_the_patterns),
        FIXTURE_TEST(a_stream_that_fans_out_is_split_over_entries),
        FIXTURE_TEST(a_transaction_that_would_try_too_many_selectors_is_refused),
        FIXTURE_TEST(a_transaction_whose_dead_letters_would_fan_out_too_far_is_refused),
        FIXTURE_TEST(a_reply_is_read_for_its_own_consumer_alone),
        FIXTURE_TEST(a_backlog_is_read_once_for_all_the_consumers_that_come_and_go),
        FIXTURE_TEST(an_index_full_of_purged_copies_is_built_again),
        FIXTURE_TEST(the_loss_of_a_full_consumer_takes_several_entries),
        FIXTURE_TEST(a_temporary_subscriber_that_falls_behind_is_ended_and_told_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
