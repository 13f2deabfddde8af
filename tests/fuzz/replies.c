/* What a node sends: frames to a client that has requests, a query and a listener waiting. */
#include "tests/fuzz/target.h"
#include "tests/unit/support/mock_transport.h"

#include <stdlib.h>

enum { OPERATIONS = 3, CHILDREN_MAX = 4 };

struct tally {
    unsigned completed, succeeded, delivered;
};

static void read_row(const qc_row *row)
{
    free(qc_row_json(row));
    const char *name;
    for (size_t i = 0; (name = qc_row_name(row, i)) != NULL; i++) {
        const char *text = qc_row_string(row, name);
        REQUIRE(text == NULL || strlen(text) <= LIMIT_FRAME);
        const qc_message *message = qc_row_message(row, name);
        if (message != NULL)
            free(qc_message_json(message));
        const qc_row *child;
        for (size_t j = 0; j < CHILDREN_MAX && (child = qc_row_child(row, name, j)) != NULL; j++)
            free(qc_row_json(child));
    }
}

static void on_done(void *context, const qc_result *result)
{
    struct tally *tally = context;
    tally->completed++;
    tally->succeeded += qc_result_status(result) == QC_OK;
    REQUIRE(strchr(qc_result_text(result), '\n') == NULL);
    for (size_t i = 0; i < qc_result_sent(result); i++)
        REQUIRE(qc_result_id(result, i) != NULL);
    const qc_row *row;
    for (size_t i = 0; (row = qc_result_row(result, i)) != NULL; i++)
        read_row(row);
}

static const char *on_message(void *context, qc_message *message, qc_tx *tx)
{
    (void)tx;
    struct tally *tally = context;
    free(qc_message_json(message));
    read_row(qc_message_properties(message));
    return tally->delivered++ % 2 ? "failed" : NULL;
}

static void ask(qc_client *client, struct tally *tally)
{
    qc_consumer *consumer = qc_consumer_new(client, "q", QC_AUTO);
    qc_message *message = qc_message_new("m", 1);
    qc_tx *tx = qc_tx_begin(client);
    REQUIRE(

        qc_listen(consumer, on_message, NULL, tally) == QC_OK &&
        qc_send_async(client, "q", message, on_done, tally) == QC_OK &&
        qc_tx_send(tx, "q", message) == QC_OK && qc_tx_commit_async(tx, on_done, tally) == QC_OK &&
        qc_admin_step_async(client, "peek", QC_ARGS("queue", "q"), NULL, on_done, tally) == QC_OK);
    qc_message_free(message);
}

/* After the client has dropped a connection, the rest of the input goes to its next. */
static bool run(struct slice input)
{
    void *state;
    mock_set_up(&state);
    struct mock_transport *mock = state;
    struct tally tally = {0};
    ask(mock->client, &tally);
    for (struct reader in = reader_of(input); in.left > 0;) {
        struct frame frame;
        bool whole = frame_find((struct slice){in.at, in.left}, &frame) == FRAME_WHOLE;
        struct slice piece = whole ? get_raw(&in, frame.size) : get_rest(&in);
        mock_advance(mock, mock->node != 0 ? 1 : 500);
        if (mock->node != 0)
            REQUIRE(client_received(mock->client, piece) <= piece.size);
    }
    mock_advance(mock, 1);
    mock_tear_down(&state);
    REQUIRE(tally.completed == OPERATIONS);
    return tally.succeeded == OPERATIONS && tally.delivered > 0;
}

static void put_copy(struct buffer *out)
{
    struct buffer history = {0};
    struct buffer properties = {0};
    attempt_put(&history, &(struct attempt){5, OUTCOME_REJECTED, slice_of("c"), slice_of("why")});
    field_put_string(&properties, "s", slice_of("text"));
    field_put(&properties,
              &(struct field){.name = slice_of("f"), .type = FIELD_FLOAT, .real = 1.5});
    envelope_put(out,
                 &(struct envelope){9, 1800000000000, 2, 1800000009000, DEAD_REJECTED,
                                    slice_of("origin"), 7, buffer_slice(&history), true, true});
    put_bytes(out, slice_of("topic"));
    message_put(out, &(struct message){.priority = 1,
                                       .headers[HEADER_TYPE] = slice_of("t"),
                                       .properties = buffer_slice(&properties),
                                       .body = slice_of("body")});
    buffer_release(&history);
    buffer_release(&properties);
}

static void put_report(struct buffer *out)
{
    struct buffer row = {0};
    struct buffer value = {0};
    put_bytes(&value, slice_of("q"));
    put_copy(&value);
    field_put_bytes(&row, "message", FIELD_MESSAGE, buffer_slice(&value));
    field_put_boolean(&row, "paused", true);
    value.size = 0;
    put_bytes(&value, buffer_slice(&row));
    field_put_bytes(&row, "rows", FIELD_ROWS, buffer_slice(&value));
    put_bytes(out, slice_of("cursor"));
    put_bytes(out, buffer_slice(&row));
    buffer_release(&row);
    buffer_release(&value);
}

/* Each of these frames starts with two small numbers. */
static size_t begin(struct buffer *out, enum frame_type type, uint8_t first, uint8_t second)
{
    size_t start = frame_begin(out, type);
    put_u8(out, first);
    put_u8(out, second);
    return start;
}

static void seed(struct buffer *seeds)
{
    struct buffer out = {0};
    welcome_put(&out, &(struct welcome){PROTOCOL_VERSION, 1, 1, 1, slice_of("a:1"), {0}});
    frame_end(&out, frame_begin(&out, FRAME_ACCEPTED));
    attached_put(&out, &(struct attached){MOCK_SESSION, 1});
    for (uint8_t number = 1; number <= 3; number++) {
        size_t answer = begin(&out, FRAME_ANSWER, number, REFUSAL_NONE);
        if (number > 1)
            sent_put(&out, &(struct sent){.id = number, .copies = 1});
        frame_end(&out, answer);
    }
    size_t start = begin(&out, FRAME_RESULT, 1, REFUSAL_NONE);
    put_report(&out);
    frame_end(&out, start);
    for (uint8_t tag = 1; tag <= 2; tag++) {
        start = begin(&out, FRAME_DELIVERY, 1, tag);
        put_copy(&out);
        frame_end(&out, start);
    }
    start = begin(&out, FRAME_NOTICE, 1, CONSUMER_STALLED);
    put_raw(&out, (uint8_t[]){REFUSAL_NONE, 0, 2}, 3);
    frame_end(&out, start);
    frame_end(&out, begin(&out, FRAME_ERROR, REFUSAL_PROTOCOL, '!'));
    fuzz_seed(seeds, &out);
}

const struct fuzz_target fuzz_replies = {"replies", run, seed};
