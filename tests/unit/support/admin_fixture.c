#include "tests/unit/support/admin_fixture.h"

#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int admin_setup(void **state)
{
    struct admin_fixture *admin = *state = must_alloc(sizeof *admin);
    admin->fixture = fixture_new();
    admin->client = fixture_connect(admin->fixture, "operator");
    return 0;
}

int admin_teardown(void **state)
{
    struct admin_fixture *admin = *state;
    report_release(&admin->report);
    fixture_free(admin->fixture);
    free(admin);
    return 0;
}

size_t admin_run(struct admin_fixture *admin, const char *verb, const char *const *arguments)
{
    report_run(&admin->report, admin->client, verb, arguments);
    return admin->report.count;
}

struct slice admin_row(const struct admin_fixture *admin, size_t index)
{
    return report_row(&admin->report, index);
}

void admin_expect(struct admin_fixture *admin, const char *queue, const char *bodies)
{
    struct buffer found = {0};
    size_t count = admin_run(admin, "peek", ARGS("queue", queue));
    for (size_t i = 0; i < count; i++) {
        struct slice body = row_shown(admin_row(admin, i)).message.body;
        put_raw(&found, " ", i > 0);
        put_raw(&found, body.data, body.size);
    }
    put_u8(&found, 0);
    assert_string_equal((const char *)found.data, bodies);
    buffer_release(&found);
}

void admin_fill(struct admin_fixture *admin, const char *queue, int64_t count)
{
    struct buffer properties = {0};
    for (int64_t n = 0; n < count; n++) {
        char body[24];
        snprintf(body, sizeof body, "%" PRId64, n);
        struct message message = message_with(body);
        properties.size = 0;
        field_put_integer(&properties, "n", n);
        message.properties = buffer_slice(&properties);
        step_submit(admin->client, FRAME_SEND, queue, message);
        if (n % 100 == 99)
            fixture_run(admin->fixture);
    }
    fixture_run(admin->fixture);
    buffer_release(&properties);
}

void admin_reject_all(struct admin_fixture *admin, const char *queue, const char *reason)
{
    struct fixture_client *worker = fixture_connect(admin->fixture, "worker");
    uint64_t consumer = step_consume(worker, queue, 1000);
    while (worker->taken * sizeof(void *) < worker->deliveries.size) {
        for (const struct fixture_delivery *delivery; (delivery = fixture_take(worker));) {
            struct buffer operation = {0};
            settle_put(&operation, &(struct settle){.how = SETTLE_REJECT,
                                                    .tag = delivery->tag,
                                                    .reason = slice_of(reason)});
            fixture_submit(worker, FRAME_SETTLE, &operation);
        }
        fixture_run(admin->fixture);
    }
    step_consumer(worker, FRAME_CANCEL, consumer, 0);
}
