/* Subscriptions across the raise of the cluster's version. The fixture checks after every entry
 * that a replica loaded from a snapshot follows the one that replayed. */
#include "tests/unit/support/steps.h"

#include "wire/annotation.h"
#include "wire/field.h"

/* Returns how many subscriptions took an untyped amount and a property that poses as a header. */
static uint64_t publish(struct fixture_client *client)
{
    struct buffer properties = {0};
    field_put_string(&properties, "amount", slice_of("5000"));
    field_put_string(&properties, ANNOTATION_PROPERTY, slice_of(""));
    field_put_string(&properties, "JMSType", slice_of("paid"));
    field_put_string(&properties, "JMSXUserID", slice_of("ann"));
    struct message message = message_with("m");
    message.properties = buffer_slice(&properties);
    uint64_t copies = step_publish(client, "t", message).copies;
    buffer_release(&properties);
    return copies;
}

static enum refusal try_subscribe(struct fixture_client *client, const char *selector)
{
    return fixture_call(client, "subscribe", "topic", "t", "queue", "new", "selector", selector,
                        NULL);
}

static void stored_selectors_survive_the_raise_and_take_the_new_rules_with_it(void **state)
{
    struct fsm_fixture *fixture = *state = fixture_new_at(VERSION_1_0);
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_subscribe(client, "t", "large", "amount > 1000");
    step_subscribe(client, "t", "paid", "JMSType = 'paid'");
    step_subscribe(client, "t", "anns", "JMSXUserID = 'ann'");
    assert_int_equal(try_subscribe(client, "\"amount\" = '5000'"), REFUSAL_INVALID);
    assert_int_equal(publish(client), 2);
    assert_int_equal(depth_of(fixture, "large"), 0);

    fixture->common_version = VERSION_NEWEST;
    fixture_run(fixture);
    assert_int_equal(try_subscribe(client, "JMSXUserID = 'ann'"), REFUSAL_INVALID);
    assert_says(client, "JMSXUserID is not supported");
    assert_int_equal(try_subscribe(client, "\"amount\" = '5000'"), REFUSAL_NONE);
    fixture_fail_over(fixture);
    assert_int_equal(publish(fixture_connect(fixture, "app")), 3);
    assert_int_equal(depth_of(fixture, "large"), 1);
    assert_int_equal(depth_of(fixture, "paid"), 1);
    assert_int_equal(depth_of(fixture, "anns"), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(stored_selectors_survive_the_raise_and_take_the_new_rules_with_it,
                                  fixture_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
