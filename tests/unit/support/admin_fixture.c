#include "tests/unit/support/admin_fixture.h"

#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int desk_setup(void **state)
{
    struct desk *desk = *state = must_alloc(sizeof *desk);
    desk->rig = rig_new();
    desk->client = rig_connect(desk->rig, "operator");
    return 0;
}

int desk_teardown(void **state)
{
    struct desk *desk = *state;
    report_release(&desk->report);
    rig_free(desk->rig);
    free(desk);
    return 0;
}

size_t desk_run(struct desk *desk, const char *verb, const char *const *arguments)
{
    report_run(&desk->report, desk->client, verb, arguments);
    return desk->report.count;
}

struct slice desk_row(const struct desk *desk, size_t index)
{
    return report_row(&desk->report, index);
}

void desk_expect(struct desk *desk, const char *queue, const char *bodies)
{
    struct buffer found = {0};
    size_t count = desk_run(desk, "peek", ARGS("queue", queue));
    for (size_t i = 0; i < count; i++) {
        struct slice body = row_shown(desk_row(desk, i)).message.body;
        put_raw(&found, " ", i > 0);
        put_raw(&found, body.data, body.size);
    }
    put_u8(&found, 0);
    assert_string_equal((const char *)found.data, bodies);
    buffer_release(&found);
}

void desk_fill(struct desk *desk, const char *queue, int64_t count)
{
    struct buffer properties = {0};
    for (int64_t n = 0; n < count; n++) {
        char body[24];
        snprintf(body, sizeof body, "%" PRId64, n);
        struct message message = message_with(body);
        properties.size = 0;
        field_put_integer(&properties, "n", n);
        message.properties = buffer_slice(&properties);
        step_submit(desk->client, FRAME_SEND, queue, message);
        if (n % 100 == 99)
            rig_run(desk->rig);
    }
    rig_run(desk->rig);
    buffer_release(&properties);
}

void desk_reject_all(struct desk *desk, const char *queue, const char *reason)
{
    struct rig_client *worker = rig_connect(desk->rig, "worker");
    uint64_t consumer = step_consume(worker, queue, 1000);
    while (worker->taken * sizeof(void *) < worker->deliveries.size) {
        for (const struct rig_delivery *delivery; (delivery = rig_take(worker));) {
            struct buffer operation = {0};
            settle_put(&operation, &(struct settle){.how = SETTLE_REJECT,
                                                    .tag = delivery->tag,
                                                    .reason = slice_of(reason)});
            rig_submit(worker, FRAME_SETTLE, &operation);
        }
        rig_run(desk->rig);
    }
    step_consumer(worker, FRAME_CANCEL, consumer, 0);
}
