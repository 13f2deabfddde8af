/* Users, and their rights on every route to a message. */
#include "fsm/auth/account.h"
#include "tests/unit/support/admin_fixture.h"
#include "wire/base/units.h"

#define assert_done(client, ...) assert_int_equal(rig_call(client, __VA_ARGS__, NULL), REFUSAL_NONE)
#define assert_denied(client, ...)                                                                 \
    assert_int_equal(rig_call(client, __VA_ARGS__, NULL), REFUSAL_DENIED)

static enum refusal call_with_bytes(struct rig_client *client, const char *verb, const char *user,
                                    const char *name, struct slice bytes)
{
    struct buffer fields = {0};
    if (user)
        field_put_string(&fields, "user", slice_of(user));
    field_put_bytes(&fields, name, FIELD_BYTES, bytes);
    enum refusal refusal =
        rig_call_encoded(client, &(struct call){slice_of(verb), buffer_slice(&fields)});
    buffer_release(&fields);
    return refusal;
}

static enum refusal set_hash(struct rig_client *client, const char *verb, const char *user,
                             uint8_t log_cost)
{
    struct password_hash hash = {PASSWORD_SCRYPT, log_cost, 8, 1, {0}, {0}};
    return call_with_bytes(client, verb, user, "hash", password_hash_slice(&hash));
}

static struct rig_client *log_in(struct rig *rig, const char *user)
{
    struct rig_client *client = rig_connect(rig, user);
    client->caller = (struct caller){.user = slice_of(user)};
    assert_true(rig_resume(client));
    return client;
}

static void grant(struct desk *desk, const char *user, const char *rights, const char *pattern)
{
    assert_done(desk->client, "user.grant", "user", user, "rights", rights, "pattern", pattern);
}

static struct rig_client *enrol(struct desk *desk, const char *user, const char *rights,
                                const char *pattern)
{
    assert_int_equal(set_hash(desk->client, "user.add", user, 15), REFUSAL_NONE);
    grant(desk, user, rights, pattern);
    return log_in(desk->rig, user);
}

static enum refusal try_send(struct rig_client *client, const char *queue)
{
    return step_try(client, FRAME_SEND, queue, message_with("x"));
}

static enum refusal try_consume(struct rig_client *client, const char *queue)
{
    struct buffer operation = {0};
    consume_put(&operation, &(struct consume){.consumer = ++client->last_consumer,
                                              .prefetch = 1,
                                              .queue = slice_of(queue)});
    return rig_request(client, FRAME_CONSUME, &operation);
}

static size_t rows_for(struct desk *desk, struct rig_client *client, const char *verb,
                       const char *const *arguments)
{
    report_run(&desk->report, client, verb, arguments);
    return desk->report.count;
}

static void each_verb_of_a_queue_needs_its_right(void **state)
{
    static const struct {
        const char *verb, *allowed;
    } table[] = {{"queue.show", "sra"}, {"policy.show", "sra"}, {"peek", "ra"},
                 {"reasons", "ra"},     {"queue.create", "a"},  {"queue.pause", "a"},
                 {"queue.resume", "a"}, {"queue.purge", "a"},   {"redrive", "a"},
                 {"queue.delete", "a"}};
    struct desk *desk = *state;
    struct rig_client *clients[] = {
        enrol(desk, "s", "send", "a.>"), enrol(desk, "r", "Receive", "a.*"),
        enrol(desk, "o", "send, receive,admin", "b.>"), enrol(desk, "a", "admin", "a.>")};
    step_send(desk->client, "a.q", "x");
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        for (size_t j = 0; j < sizeof clients / sizeof(void *); j++)
            assert_int_equal(rig_call(clients[j], table[i].verb, "queue", "a.q", NULL),
                             strchr(table[i].allowed, clients[j]->name[0]) ? REFUSAL_NONE
                                                                           : REFUSAL_DENIED);
    assert_denied(clients[3], "backup");
    assert_denied(clients[3], "restore", "cancel", "true");
    assert_denied(clients[3], "user.remove", "user", "s");
    assert_int_equal(set_hash(clients[3], "user.add", "n", 15), REFUSAL_DENIED);
    assert_int_equal(set_hash(clients[3], "user.passwd", "s", 15), REFUSAL_DENIED);
}

static void lists_leave_out_what_is_not_the_users(void **state)
{
    struct desk *desk = *state;
    struct rig_client *user = enrol(desk, "u", "admin", "a.>"),
                      *sender = enrol(desk, "s", "send", ">");
    step_subscribe(desk->client, "t", "a.q", NULL);
    step_subscribe(desk->client, "t", "b.q", NULL);
    step_policy(desk->client, "a.q", "lease", "1m");
    step_policy(desk->client, "*.q", "lease", "1m");
    char id[ID_TEXT_SIZE];
    id_format(step_publish(sender, "t", message_with("x")).id, id);
    const char *const why[] = {"id", id, NULL}, *const none[] = {NULL};
    assert_int_equal(rows_for(desk, user, "why", why), 1);
    assert_int_equal(rows_for(desk, sender, "why", why), 0);
    const char *const lists[] = {"queue.list", "subscriptions", "policy.list", "user.list"};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        assert_int_equal(rows_for(desk, user, lists[i], none), 1);
        assert_int_equal(rows_for(desk, desk->client, lists[i], none), 2);
    }
}

static void a_transaction_with_one_part_denied_does_nothing(void **state)
{
    struct desk *desk = *state;
    struct rig_client *user = enrol(desk, "u", "send", "a.>");
    struct buffer parts = {0};
    part_send(&parts, FRAME_SEND, "a.q", message_with("x"));
    part_send(&parts, FRAME_PUBLISH, "b", message_with("x"));
    assert_int_equal(rig_request(user, FRAME_COMMIT, &parts), REFUSAL_DENIED);
    assert_int_equal(depth_of(desk->rig, "a.q"), 0);

    step_send(desk->client, "b", "held");
    step_consume(desk->client, "b", 1);
    const struct rig_delivery *held = step_expect(desk->client, "held");
    struct settle receipt = {.how = SETTLE_ACK, .tag = held->tag, .id = held->envelope.id};
    assert_int_equal(step_settle(user, receipt), REFUSAL_DENIED);
    size_t start = part_begin(&parts, FRAME_SETTLE);
    settle_put(&parts, &receipt);
    part_end(&parts, start);
    assert_int_equal(rig_request(user, FRAME_COMMIT, &parts), REFUSAL_DENIED);
    step_ack(desk->client, held);
}

static void a_topic_is_read_only_with_the_right_to_it(void **state)
{
    struct desk *desk = *state;
    struct rig_client *user = enrol(desk, "u", "admin", "Consumer.u.>");
    grant(desk, "u", "receive", "VirtualTopic.*");
    assert_done(user, "subscribe", "topic", "VirtualTopic.*", "queue", "Consumer.u.q");
    assert_denied(user, "subscribe", "topic", "VirtualTopic.>", "queue", "Consumer.u.q");
    assert_denied(user, "subscribe", "topic", "VirtualTopic.a", "queue", "other");
    assert_int_equal(try_consume(user, "Consumer.u.VirtualTopic.a"), REFUSAL_NONE);
    const char *closed = "Consumer.u.VirtualTopic.a.b";
    assert_int_equal(try_consume(user, closed), REFUSAL_DENIED);
    assert_int_equal(try_send(user, closed), REFUSAL_DENIED);
    assert_denied(user, "queue.create", "queue", closed, "temporary", "true");
    assert_denied(user, "redrive", "queue", "Consumer.u.q", "to", closed);
    assert_denied(user, "policy.set", "pattern", "Consumer.u.q", "dead-letter", closed);
    assert_denied(user, "policy.set", "pattern", "Consumer.u.>", "dead-letter", "{queue}.a.b");
}

static void a_temporary_queue_is_its_makers_but_takes_nobodys_name(void **state)
{
    struct desk *desk = *state;
    struct rig_client *user = enrol(desk, "u", "receive", "news"), *other = log_in(desk->rig, "u");
    assert_denied(user, "queue.create", "queue", "news", "temporary", "true");
    assert_denied(user, "queue.create", "queue", "temp.r");
    assert_done(user, "queue.create", "queue", "temp.r", "temporary", "true");
    assert_done(user, "subscribe", "topic", "news", "queue", "temp.r");
    assert_int_equal(try_consume(user, "temp.r"), REFUSAL_NONE);
    assert_int_equal(try_consume(other, "temp.r"), REFUSAL_DENIED);
    assert_int_equal(try_send(other, "temp.r"), REFUSAL_DENIED);
    assert_denied(user, "policy.set", "pattern", "temp.r", "lease", "1m");
    assert_done(desk->client, "user.revoke", "user", "u", "rights", "receive", "pattern", "news");
    assert_int_equal(user->state, CONSUMER_ENDED);
    assert_int_equal(step_publish(desk->client, "news", message_with("x")).copies, 0);
}

static void policies_and_redrives_send_only_where_the_user_may(void **state)
{
    struct desk *desk = *state;
    struct rig_client *user = enrol(desk, "u", "admin", "a.>");
    assert_done(user, "policy.set", "pattern", "a.>", "dead-letter", "{queue}.dead");
    assert_denied(user, "policy.set", "pattern", "a.>", "dead-letter", "{queue}-dead");
    assert_denied(user, "policy.set", "pattern", "a.q", "expiry", "b");
    assert_denied(user, "policy.set", "pattern", "*.q", "lease", "1m");
    assert_denied(user, "policy.set", "replace", "true");
    assert_denied(user, "policy.unset", "pattern", ">");

    step_policy(desk->client, "b", "dead-letter", "a.dead");
    step_send(desk->client, "b", "x");
    desk_reject_all(desk, "b", "bad");
    assert_denied(user, "redrive", "queue", "a.dead", "to", "b");
    assert_done(user, "redrive", "queue", "a.dead");
    assert_int_equal(depth_of(desk->rig, "b"), 0);
    grant(desk, "u", "send", "b");
    assert_done(user, "redrive", "queue", "a.dead");
    assert_int_equal(depth_of(desk->rig, "b"), 1);
}

static void revoking_reaches_a_session_that_is_away_and_returns_its_messages(void **state)
{
    struct desk *desk = *state;
    struct rig_client *user = enrol(desk, "u", "send,receive", "q");
    step_send(user, "q", "x");
    step_consume(user, "q", 1);
    step_expect(user, "x");
    rig_disconnect(user, false);
    assert_done(desk->client, "user.revoke", "user", "u", "rights", "send,receive", "pattern", "q");
    step_consume(desk->client, "q", 1);
    assert_int_equal(step_expect(desk->client, "x")->envelope.deliveries, 1);
    assert_true(rig_resume(user));
    assert_int_equal(user->state, CONSUMER_ENDED);
    assert_int_equal(try_send(user, "q"), REFUSAL_DENIED);
    user->caller.user = (struct slice){0};
    assert_false(rig_resume(user));
}

static void a_new_password_or_removal_ends_sessions_and_logs_no_hash(void **state)
{
    struct desk *desk = *state;
    struct rig_client *user = enrol(desk, "u", "admin", ">"), *other = log_in(desk->rig, "u");
    assert_int_equal(set_hash(user, "user.passwd", "u", 1), REFUSAL_INVALID);
    assert_int_equal(set_hash(user, "user.add", "u", 15), REFUSAL_CONFLICT);
    assert_int_equal(set_hash(user, "user.add", "a:b", 15), REFUSAL_INVALID);
    assert_int_equal(rig_call(user, "user.add", "user", "v", "password", "p", NULL),
                     REFUSAL_INVALID);
    assert_int_equal(set_hash(user, "user.passwd", "u", 16), REFUSAL_NONE);
    assert_string_equal(desk->rig->event.text, "user.passwd user=u");
    assert_false(rig_resume(other));
    assert_int_equal(rig_call(user, "user.remove", "user", "u", NULL), REFUSAL_CONFLICT);
    assert_done(desk->client, "user.remove", "user", "u");
    assert_false(rig_resume(user));
    assert_null(fsm_account(desk->rig->fsm, slice_of("u")));
}

static void a_restore_adds_users_when_it_finishes_and_leaves_those_that_are_there(void **state)
{
    struct desk *desk = *state;
    enrol(desk, "u", "send", "q");
    enrol(desk, "keeper", "send", "q");
    assert_int_equal(desk_run(desk, "backup", (const char *const[]){NULL}), 1);
    struct slice data = row_field(desk_row(desk, 0), "data").bytes;
    assert_done(desk->client, "user.remove", "user", "u");
    grant(desk, "keeper", "admin", ">");
    struct rig_client *keeper = log_in(desk->rig, "keeper");
    const char *const endings[] = {"cancel", "finish"};
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(call_with_bytes(keeper, "restore", NULL, "data", data), REFUSAL_NONE);
        assert_null(fsm_account(desk->rig->fsm, slice_of("u")));
        assert_done(keeper, "restore", endings[i], "true");
        assert_int_equal(desk->rig->fsm->users.count, 1 + i);
    }
    rig_fail_over(desk->rig);
    assert_non_null(fsm_account(desk->rig->fsm, slice_of("u")));
    assert_int_equal(try_send(log_in(desk->rig, "u"), "q"), REFUSAL_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DESK_TEST(each_verb_of_a_queue_needs_its_right),
        DESK_TEST(lists_leave_out_what_is_not_the_users),
        DESK_TEST(a_transaction_with_one_part_denied_does_nothing),
        DESK_TEST(a_topic_is_read_only_with_the_right_to_it),
        DESK_TEST(a_temporary_queue_is_its_makers_but_takes_nobodys_name),
        DESK_TEST(policies_and_redrives_send_only_where_the_user_may),
        DESK_TEST(revoking_reaches_a_session_that_is_away_and_returns_its_messages),
        DESK_TEST(a_new_password_or_removal_ends_sessions_and_logs_no_hash),
        DESK_TEST(a_restore_adds_users_when_it_finishes_and_leaves_those_that_are_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
