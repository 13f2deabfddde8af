/* Users, and their rights on every route to a message. */
#include "fsm/auth/account.h"
#include "tests/unit/support/admin_fixture.h"
#include "wire/base/units.h"

#define assert_done(client, ...)                                                                   \
    assert_int_equal(fixture_call(client, __VA_ARGS__, NULL), REFUSAL_NONE)
#define assert_denied(client, ...)                                                                 \
    assert_int_equal(fixture_call(client, __VA_ARGS__, NULL), REFUSAL_DENIED)

static enum refusal call_with_bytes(struct fixture_client *client, const char *verb,
                                    const char *user, const char *name, struct slice bytes)
{
    struct buffer fields = {0};
    if (user)
        field_put_string(&fields, "user", slice_of(user));
    field_put_bytes(&fields, name, FIELD_BYTES, bytes);
    enum refusal refusal =
        fixture_call_encoded(client, &(struct call){slice_of(verb), buffer_slice(&fields)});
    buffer_release(&fields);
    return refusal;
}

static enum refusal set_hash(struct fixture_client *client, const char *verb, const char *user,
                             uint8_t log_cost)
{
    struct password_hash hash = {PASSWORD_SCRYPT, log_cost, 8, 1, {0}, {0}};
    return call_with_bytes(client, verb, user, "hash", password_hash_slice(&hash));
}

static struct fixture_client *log_in(struct fsm_fixture *fixture, const char *user)
{
    struct fixture_client *client = fixture_connect(fixture, user);
    client->caller = (struct caller){.user = slice_of(user)};
    assert_true(fixture_resume(client));
    return client;
}

static void grant(struct admin_fixture *admin, const char *user, const char *rights,
                  const char *pattern)
{
    assert_done(admin->client, "user.grant", "user", user, "rights", rights, "pattern", pattern);
}

static struct fixture_client *add_user(struct admin_fixture *admin, const char *user,
                                       const char *rights, const char *pattern)
{
    assert_int_equal(set_hash(admin->client, "user.add", user, 15), REFUSAL_NONE);
    grant(admin, user, rights, pattern);
    return log_in(admin->fixture, user);
}

static enum refusal try_send(struct fixture_client *client, const char *queue)
{
    return step_try(client, FRAME_SEND, queue, message_with("x"));
}

static enum refusal try_consume(struct fixture_client *client, const char *queue)
{
    struct buffer operation = {0};
    consume_put(&operation, &(struct consume){.consumer = ++client->last_consumer,
                                              .prefetch = 1,
                                              .queue = slice_of(queue)});
    return fixture_request(client, FRAME_CONSUME, &operation);
}

static size_t rows_for(struct admin_fixture *admin, struct fixture_client *client, const char *verb,
                       const char *const *arguments)
{
    report_run(&admin->report, client, verb, arguments);
    return admin->report.count;
}

static void each_verb_of_a_queue_needs_its_right(void **state)
{
    static const struct {
        const char *verb, *allowed;
    } table[] = {{"queue.show", "sra"}, {"policy.show", "sra"}, {"peek", "ra"},
                 {"reasons", "ra"},     {"queue.create", "a"},  {"queue.pause", "a"},
                 {"queue.resume", "a"}, {"queue.purge", "a"},   {"redrive", "a"},
                 {"queue.delete", "a"}};
    struct admin_fixture *admin = *state;
    struct fixture_client *clients[] = {
        add_user(admin, "s", "send", "a.>"), add_user(admin, "r", "Receive", "a.*"),
        add_user(admin, "o", "send, receive,admin", "b.>"), add_user(admin, "a", "admin", "a.>")};
    step_send(admin->client, "a.q", "x");
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        for (size_t j = 0; j < sizeof clients / sizeof(void *); j++)
            assert_int_equal(fixture_call(clients[j], table[i].verb, "queue", "a.q", NULL),
                             strchr(table[i].allowed, clients[j]->name[0]) ? REFUSAL_NONE
                                                                           : REFUSAL_DENIED);
    assert_denied(clients[3], "backup");
    assert_denied(clients[3], "restore", "cancel", "true");
    assert_denied(clients[3], "user.remove", "user", "s");
    assert_int_equal(set_hash(clients[3], "user.add", "n", 15), REFUSAL_DENIED);
    assert_int_equal(set_hash(clients[3], "user.passwd", "s", 15), REFUSAL_DENIED);
}

static void a_move_needs_rights_at_both_ends_and_an_edit_needs_admin(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *user = add_user(admin, "u", "send,receive", "a.>");
    char id[ID_TEXT_SIZE];
    id_format(step_send(admin->client, "a.q", "x"), id);
    assert_denied(user, "move", "queue", "a.q", "to", "a.other");
    assert_denied(user, "edit", "queue", "a.q", "id", id, "unset", "p");
    grant(admin, "u", "admin", "a.q");
    assert_denied(user, "move", "queue", "a.q", "to", "b.q");
    assert_done(user, "move", "queue", "a.q", "to", "a.other");
    assert_int_equal(depth_of(admin->fixture, "a.other"), 1);
}

static void lists_leave_out_what_is_not_the_users(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *user = add_user(admin, "u", "admin", "a.>"),
                          *sender = add_user(admin, "s", "send", ">");
    step_subscribe(admin->client, "t", "a.q", NULL);
    step_subscribe(admin->client, "t", "b.q", NULL);
    step_policy(admin->client, "a.q", "lease", "1m");
    step_policy(admin->client, "*.q", "lease", "1m");
    char id[ID_TEXT_SIZE];
    id_format(step_publish(sender, "t", message_with("x")).id, id);
    const char *const why[] = {"id", id, NULL}, *const none[] = {NULL};
    assert_int_equal(rows_for(admin, user, "why", why), 1);
    assert_denied(sender, "why", "id", id);
    assert_denied(sender, "find", "id", id);
    grant(admin, "s", "browse", "other");
    assert_int_equal(rows_for(admin, sender, "why", why), 0);
    const char *const lists[] = {"queue.list", "subscriptions", "policy.list", "user.list"};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        assert_int_equal(rows_for(admin, user, lists[i], none), 1);
        assert_int_equal(rows_for(admin, admin->client, lists[i], none), 2);
    }
}

static void a_transaction_with_one_part_denied_does_nothing(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *user = add_user(admin, "u", "send", "a.>");
    struct buffer parts = {0};
    part_send(&parts, FRAME_SEND, "a.q", message_with("x"));
    part_send(&parts, FRAME_PUBLISH, "b", message_with("x"));
    assert_int_equal(fixture_request(user, FRAME_COMMIT, &parts), REFUSAL_DENIED);
    assert_int_equal(depth_of(admin->fixture, "a.q"), 0);

    step_send(admin->client, "b", "held");
    step_consume(admin->client, "b", 1);
    const struct fixture_delivery *held = step_expect(admin->client, "held");
    struct settle receipt = {.how = SETTLE_ACK, .tag = held->tag, .id = held->envelope.id};
    assert_int_equal(step_settle(user, receipt), REFUSAL_DENIED);
    size_t start = part_begin(&parts, FRAME_SETTLE);
    settle_put(&parts, &receipt);
    part_end(&parts, start);
    assert_int_equal(fixture_request(user, FRAME_COMMIT, &parts), REFUSAL_DENIED);
    step_ack(admin->client, held);
}

static void a_topic_is_read_only_with_the_right_to_it(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *user = add_user(admin, "u", "admin", "Consumer.u.>");
    grant(admin, "u", "receive", "VirtualTopic.*");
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
    struct admin_fixture *admin = *state;
    struct fixture_client *user = add_user(admin, "u", "receive", "news"),
                          *other = log_in(admin->fixture, "u");
    assert_denied(user, "queue.create", "queue", "news", "temporary", "true");
    assert_denied(user, "queue.create", "queue", "temp.r");
    assert_done(user, "queue.create", "queue", "temp.r", "temporary", "true");
    assert_done(user, "subscribe", "topic", "news", "queue", "temp.r");
    assert_int_equal(try_consume(user, "temp.r"), REFUSAL_NONE);
    assert_int_equal(try_consume(other, "temp.r"), REFUSAL_DENIED);
    assert_int_equal(try_send(other, "temp.r"), REFUSAL_DENIED);
    assert_denied(user, "policy.set", "pattern", "temp.r", "lease", "1m");
    assert_done(admin->client, "user.revoke", "user", "u", "rights", "receive", "pattern", "news");
    assert_int_equal(user->state, CONSUMER_ENDED);
    assert_int_equal(step_publish(admin->client, "news", message_with("x")).copies, 0);
}

static void policies_and_redrives_send_only_where_the_user_may(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *user = add_user(admin, "u", "admin", "a.>");
    assert_done(user, "policy.set", "pattern", "a.>", "dead-letter", "{queue}.dead");
    assert_denied(user, "policy.set", "pattern", "a.>", "dead-letter", "{queue}-dead");
    assert_denied(user, "policy.set", "pattern", "a.q", "expiry", "b");
    assert_denied(user, "policy.set", "pattern", "*.q", "lease", "1m");
    assert_denied(user, "policy.set", "replace", "true");
    assert_denied(user, "policy.unset", "pattern", ">");

    step_policy(admin->client, "b", "dead-letter", "a.dead");
    step_send(admin->client, "b", "x");
    admin_reject_all(admin, "b", "bad");
    assert_denied(user, "redrive", "queue", "a.dead", "to", "b");
    assert_done(user, "redrive", "queue", "a.dead");
    assert_int_equal(depth_of(admin->fixture, "b"), 0);
    grant(admin, "u", "send", "b");
    assert_done(user, "redrive", "queue", "a.dead");
    assert_int_equal(depth_of(admin->fixture, "b"), 1);
}

static void revoking_reaches_a_session_that_is_away_and_returns_its_messages(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *user = add_user(admin, "u", "send,receive", "q");
    step_send(user, "q", "x");
    step_consume(user, "q", 1);
    step_expect(user, "x");
    fixture_disconnect(user, false);
    assert_done(admin->client, "user.revoke", "user", "u", "rights", "send,receive", "pattern",
                "q");
    step_consume(admin->client, "q", 1);
    assert_int_equal(step_expect(admin->client, "x")->envelope.deliveries, 1);
    assert_true(fixture_resume(user));
    assert_int_equal(user->state, CONSUMER_ENDED);
    assert_int_equal(try_send(user, "q"), REFUSAL_DENIED);
    user->caller.user = (struct slice){0};
    assert_false(fixture_resume(user));
}

static void a_new_password_or_removal_ends_sessions_and_logs_no_hash(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *user = add_user(admin, "u", "admin", ">"),
                          *other = log_in(admin->fixture, "u");
    assert_int_equal(set_hash(user, "user.passwd", "u", 1), REFUSAL_INVALID);
    assert_int_equal(set_hash(user, "user.add", "u", 15), REFUSAL_CONFLICT);
    assert_int_equal(set_hash(user, "user.add", "a:b", 15), REFUSAL_INVALID);
    assert_int_equal(fixture_call(user, "user.add", "user", "v", "password", "p", NULL),
                     REFUSAL_INVALID);
    assert_int_equal(set_hash(user, "user.passwd", "u", 16), REFUSAL_NONE);
    assert_string_equal(admin->fixture->event.text, "user.passwd user=u");
    assert_false(fixture_resume(other));
    assert_int_equal(fixture_call(user, "user.remove", "user", "u", NULL), REFUSAL_CONFLICT);
    assert_done(admin->client, "user.remove", "user", "u");
    assert_false(fixture_resume(user));
    assert_null(fsm_account(admin->fixture->fsm, slice_of("u")));
}

static void a_restore_adds_users_when_it_finishes_and_leaves_those_that_are_there(void **state)
{
    struct admin_fixture *admin = *state;
    add_user(admin, "u", "send", "q");
    add_user(admin, "keeper", "send", "q");
    assert_int_equal(admin_run(admin, "backup", (const char *const[]){NULL}), 1);
    struct slice data = row_field(admin_row(admin, 0), "data").bytes;
    assert_done(admin->client, "user.remove", "user", "u");
    grant(admin, "keeper", "admin", ">");
    struct fixture_client *keeper = log_in(admin->fixture, "keeper");
    const char *const endings[] = {"cancel", "finish"};
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(call_with_bytes(keeper, "restore", NULL, "data", data), REFUSAL_NONE);
        assert_null(fsm_account(admin->fixture->fsm, slice_of("u")));
        assert_done(keeper, "restore", endings[i], "true");
        assert_int_equal(admin->fixture->fsm->users.count, 1 + i);
    }
    fixture_fail_over(admin->fixture);
    assert_non_null(fsm_account(admin->fixture->fsm, slice_of("u")));
    assert_int_equal(try_send(log_in(admin->fixture, "u"), "q"), REFUSAL_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ADMIN_TEST(each_verb_of_a_queue_needs_its_right),
        ADMIN_TEST(a_move_needs_rights_at_both_ends_and_an_edit_needs_admin),
        ADMIN_TEST(lists_leave_out_what_is_not_the_users),
        ADMIN_TEST(a_transaction_with_one_part_denied_does_nothing),
        ADMIN_TEST(a_topic_is_read_only_with_the_right_to_it),
        ADMIN_TEST(a_temporary_queue_is_its_makers_but_takes_nobodys_name),
        ADMIN_TEST(policies_and_redrives_send_only_where_the_user_may),
        ADMIN_TEST(revoking_reaches_a_session_that_is_away_and_returns_its_messages),
        ADMIN_TEST(a_new_password_or_removal_ends_sessions_and_logs_no_hash),
        ADMIN_TEST(a_restore_adds_users_when_it_finishes_and_leaves_those_that_are_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
