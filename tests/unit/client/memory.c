/* The client's allocations: each may fail, and the busy paths make few. rules.mk has the linker
 * send them through the wrappers here. */
#include "client/core.h"
#include "tests/unit/support/mock_transport.h"

#include <stdlib.h>

static struct {
    unsigned long count, first_failure, last_failure;
} allocations;

static bool is_granted(void)
{
    allocations.count++;
    return allocations.count < allocations.first_failure ||
           allocations.count > allocations.last_failure;
}

#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return is_granted() ? __real_##name arguments : NULL;                                      \
    }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *memory, size_t size), (memory, size))
WRAP(char *, strdup, (const char *text), (text))

static uint64_t last_tag;

/* It keeps no answers, and has a resumed client send everything again. */
static void answer_request(struct mock_transport *mock, const struct frame *frame)
{
    struct request request;
    assert_true(request_decode(frame->type, frame->payload, &request));
    struct reader in = reader_of(request.operation);
    uint64_t consumer = frame->type == FRAME_CONSUME ? get_varint(&in) : 0;
    if (frame->type == FRAME_SEND || frame->type == FRAME_COMMIT)
        mock_confirm(mock, request.number);
    else
        mock_answer(mock, request.number);
    if (consumer)
        mock_deliver(mock, consumer, ++last_tag, "hello");
}

static void play_leader(struct mock_transport *mock)
{
    for (struct frame frame; mock_next(mock, &frame);) {
        struct attach attach;
        if (frame.type == FRAME_HELLO) {
            mock_welcome(mock, mock->node);
        } else if (frame.type == FRAME_LOGIN || frame.type == FRAME_PING) {
            mock_begin(mock, frame.type == FRAME_PING ? FRAME_PONG : FRAME_ACCEPTED);
            mock_send_frame(mock);
        } else if (frame.type == FRAME_ATTACH) {
            assert_true(attach_decode(frame.payload, &attach));
            mock_attached(mock, MOCK_SESSION, attach.oldest_unanswered);
        } else if (frame.type == FRAME_QUERY) {
            bool is_first = memmem(frame.payload.data, frame.payload.size, "cursor", 6) == NULL;
            mock_result(mock, frame.payload.data[0], is_first ? "more" : NULL,
                        slice_of("\4name\1\1q"));
        } else {
            answer_request(mock, &frame);
        }
    }
}

static const char *forward(void *context, qc_message *message, qc_tx *tx)
{
    free(qc_message_json(message));
    qc_tx_send(tx, "out", message);
    qc_stop(context);
    return NULL;
}

/* Returns how many calls failed. */
static unsigned use_everything(struct mock_transport *mock)
{
    qc_options *options = qc_options_new();
    unsigned failed = qc_options_set_user(options, "ann", "secret") != QC_OK;
    mock_open(mock, "a:1", options);
    qc_options_free(options);
    qc_client *client = mock->client;

    struct mock_completion completion = {0};
    qc_message *message = qc_message_new("hello", 5), *received;
    qc_message_set_header(message, QC_TYPE, "greeting");
    qc_message_set_integer(message, "n", 1);
    free(qc_row_json(qc_message_properties(message)));
    bool accepted =
        qc_send_async(client, "q", message, mock_record_completion, &completion) == QC_OK;
    qc_status sent = qc_send(client, "q", message);
    failed += sent != QC_OK;
    assert_int_equal(qc_result_sent(qc_last(client)), sent == QC_OK);

    qc_status listed = qc_admin(client, "queue.list", QC_ARGS("pattern", ">"));
    failed += listed != QC_OK;
    if (listed == QC_OK)
        assert_string_equal(qc_row_string(qc_result_row(qc_last(client), 1), "name"), "q");

    qc_consumer *consumer = qc_consumer_new(client, "q", QC_TRANSACTED);
    qc_consumer_set_selector(consumer, "n = 1", false);
    qc_tx *tx = qc_tx_begin(client);
    failed += qc_tx_receive(tx, consumer, 10, &received) != QC_OK;
    qc_tx_send(tx, "out", message);
    failed += qc_tx_commit(tx) != QC_OK;
    failed += qc_consumer_close(consumer) != QC_OK;

    qc_listen(qc_consumer_new(client, "q", QC_TRANSACTED), forward, NULL, client);
    failed += qc_run(client, 1000) != QC_OK;
    failed += qc_close(client) != QC_OK;
    assert_int_equal(completion.count, accepted);
    qc_message_free(received);
    qc_message_free(message);
    return failed;
}

static void any_allocation_may_fail_once_or_from_then_on(void **state)
{
    struct mock_transport *mock = *state;
    mock->meanwhile = play_leader;
    allocations.count = 0;
    assert_int_equal(use_everything(mock), 0);
    unsigned long total = allocations.count;
    assert_true(total > 30);
    for (unsigned long first = 1; first <= total; first++) {
        for (unsigned long run = 0; run <= 1; run++) {
            allocations.count = 0;
            allocations.first_failure = first;
            allocations.last_failure = run ? ~0UL : first;
            use_everything(mock);
        }
    }
    allocations.last_failure = 0;
}

static void steady_traffic_allocates_nothing(void **state)
{
    struct mock_transport *mock = *state;
    mock->meanwhile = play_leader;
    qc_message *message = qc_message_new("hello", 5), *received;
    qc_consumer *consumer = qc_consumer_new(mock->client, "q", QC_MANUAL);
    assert_int_equal(qc_consumer_start(consumer), QC_OK);
    for (unsigned round = 0; round < 100; round++) {
        allocations.count = 0;
        assert_int_equal(qc_send(mock->client, "q", message), QC_OK);
        mock_deliver(mock, 1, ++last_tag, "hello");
        assert_int_equal(qc_receive(consumer, 0, &received), QC_OK);
        assert_int_equal(qc_ack(mock->client, received), QC_OK);
        qc_message_free(received);
        assert_true(round == 0 || allocations.count == 0);
    }
    qc_message_free(message);
}

static void a_kept_message_is_not_reused_and_outlives_its_client(void **state)
{
    struct mock_transport *mock = *state;
    mock->meanwhile = play_leader;
    qc_consumer *consumer = qc_consumer_new(mock->client, "q", QC_MANUAL);
    assert_int_equal(qc_consumer_start(consumer), QC_OK);
    qc_message *kept, *received;
    assert_int_equal(qc_receive(consumer, 0, &kept), QC_OK);
    for (unsigned round = 0; round < 20000; round++) {
        mock_deliver(mock, 1, ++last_tag, "later");
        assert_int_equal(qc_receive(consumer, 0, &received), QC_OK);
        assert_null(qc_message_header(received, QC_TYPE));
        assert_int_equal(qc_message_set_header(received, QC_TYPE, "edited"), QC_OK);
        qc_message_free(received);
    }
    assert_in_range(mock->client->delivered.bytes, 1, 4 << 20);
    assert_string_equal(qc_message_body(kept, NULL), "hello");
    qc_message_free(kept);
    mock_deliver(mock, 1, ++last_tag, "final");
    assert_int_equal(qc_receive(consumer, 0, &kept), QC_OK);
    qc_free(mock->client);
    mock->client = NULL;
    assert_string_equal(qc_message_body(kept, NULL), "final");
    qc_message_free(kept);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(any_allocation_may_fail_once_or_from_then_on),
        MOCK_TEST(steady_traffic_allocates_nothing),
        MOCK_TEST(a_kept_message_is_not_reused_and_outlives_its_client),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
