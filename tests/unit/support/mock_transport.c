#include "tests/unit/support/mock_transport.h"

#include "client/core.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_SIZE = 1 << 16, TURNS_AT_ONE_TIME_MAX = 100 };

static uint64_t now_ms(void *context)
{
    return ((struct mock_transport *)context)->now_ms;
}

static uint64_t next_random(void *context)
{
    return ((struct mock_transport *)context)->random += 0x9e3779b97f4a7c15;
}

static void connect_to(void *context, const char *address)
{
    struct mock_transport *mock = context;
    assert_int_equal(mock->node, 0);
    mock->node = (uint64_t)address[0] - 'a' + 1;
    mock->connects++;
    mock->written.size = 0;
    mock->read = PROTOCOL_MAGIC_SIZE;
}

static size_t take_bytes(void *context, struct slice bytes)
{
    struct mock_transport *mock = context;
    size_t size = bytes.size < mock->room ? bytes.size : mock->room;
    assert_int_not_equal(mock->node, 0);
    put_raw(&mock->written, bytes.data, size);
    mock->room -= size;
    return size;
}

static void disconnect(void *context)
{
    ((struct mock_transport *)context)->node = 0;
}

static void wake(void *context, uint64_t at_ms)
{
    ((struct mock_transport *)context)->wake_ms = at_ms;
}

static void block(void *context, uint64_t duration_ms)
{
    struct mock_transport *mock = context;
    if (mock->meanwhile)
        mock->meanwhile(mock);
    if (!mock->client->turn_requested)
        mock->now_ms += duration_ms;
}

static void forget_client(void *context)
{
    ((struct mock_transport *)context)->client = NULL;
}

void mock_open(struct mock_transport *mock, const char *servers, const qc_options *options)
{
    static const struct transport transport = {now_ms,     next_random, connect_to,   take_bytes,
                                               disconnect, wake,        forget_client};
    qc_free(mock->client);
    mock->wake_ms = UINT64_MAX;
    mock->client = client_new(servers, options, &transport, mock);
    if (mock->client)
        mock->client->wait = block;
}

int mock_set_up(void **state)
{
    struct mock_transport *mock = must_alloc(sizeof *mock);
    *mock = (struct mock_transport){.now_ms = 1000000, .room = SIZE_MAX};
    buffer_reserve(&mock->written, BUFFER_SIZE);
    buffer_reserve(&mock->reply, BUFFER_SIZE);
    mock_open(mock, "a:1,b:1,c:1", NULL);
    *state = mock;
    return 0;
}

int mock_tear_down(void **state)
{
    struct mock_transport *mock = *state;
    qc_free(mock->client);
    buffer_release(&mock->written);
    buffer_release(&mock->reply);
    free(mock);
    return 0;
}

void mock_record_completion(void *context, const qc_result *result)
{
    struct mock_completion *completion = context;
    completion->count++;
    completion->status = qc_result_status(result);
    completion->refusal = qc_result_refusal(result);
    snprintf(completion->text, sizeof completion->text, "%s", qc_result_text(result));
    const char *id = qc_result_id(result, 0);
    snprintf(completion->id, sizeof completion->id, "%s", id ? id : "");
}

void mock_assert_completed(const struct mock_completion *completion, qc_status status)
{
    assert_int_equal(completion->count, 1);
    assert_int_equal(completion->status, status);
}

void mock_advance(struct mock_transport *mock, uint64_t ms)
{
    uint64_t end_ms = mock->now_ms + ms;
    for (unsigned turns = 0; mock->wake_ms <= end_ms && !mock->meanwhile; turns++) {
        if (mock->wake_ms > mock->now_ms) {
            mock->now_ms = mock->wake_ms;
            turns = 0;
        }
        assert_true(turns < TURNS_AT_ONE_TIME_MAX);
        client_turn(mock->client);
    }
    if (mock->now_ms < end_ms)
        mock->now_ms = end_ms;
}

void mock_disconnect(struct mock_transport *mock)
{
    mock_advance(mock, 0);
    client_disconnected(mock->client);
    mock_advance(mock, 0);
}

bool mock_next(struct mock_transport *mock, struct frame *frame)
{
    mock_advance(mock, 0);
    if (mock->node == 0 || mock->written.size < mock->read)
        return false;
    struct slice rest = {mock->written.data + mock->read, mock->written.size - mock->read};
    if (frame_find(rest, frame) != FRAME_WHOLE)
        return false;
    mock->read += frame->size;
    return true;
}

struct slice mock_expect(struct mock_transport *mock, enum frame_type type)
{
    struct frame frame = {0};
    assert_true(mock_next(mock, &frame));
    assert_int_equal(frame.type, type);
    /* The analyser does not know that a failed assertion ends the test. */
    INVARIANT(frame.payload.data != NULL);
    return frame.payload;
}

struct request mock_expect_request(struct mock_transport *mock, enum frame_type type)
{
    struct request request;
    assert_true(request_decode(type, mock_expect(mock, type), &request));
    mock->last_number = request.number;
    return request;
}

struct attach mock_expect_attach(struct mock_transport *mock)
{
    struct attach attach;
    assert_true(attach_decode(mock_expect(mock, FRAME_ATTACH), &attach));
    return attach;
}

uint64_t mock_expect_query(struct mock_transport *mock, const char *verb)
{
    struct reader in = reader_of(mock_expect(mock, FRAME_QUERY));
    uint64_t id = get_varint(&in);
    assert_true(slice_is(get_bytes(&in), verb));
    return id;
}

void mock_expect_nothing(struct mock_transport *mock)
{
    struct frame frame;
    assert_false(mock_next(mock, &frame));
}

struct buffer *mock_begin(struct mock_transport *mock, enum frame_type type)
{
    frame_begin(&mock->reply, type);
    return &mock->reply;
}

void mock_send_frame(struct mock_transport *mock)
{
    frame_end(&mock->reply, 0);
    struct slice frame = buffer_slice(&mock->reply);
    mock->reply.size = 0;
    assert_int_equal(client_received(mock->client, (struct slice){frame.data, frame.size - 1}),
                     mock->node ? 0 : frame.size - 1);
    assert_int_equal(client_received(mock->client, frame), frame.size);
}

void mock_welcome(struct mock_transport *mock, uint64_t leader)
{
    const char *addresses[] = {"", "a:1", "b:1", "c:1", "elsewhere:1"};
    welcome_put(&mock->reply,
                &(struct welcome){
                    PROTOCOL_VERSION, 1, mock->node, leader, slice_of(addresses[leader]), {0}});
    mock_send_frame(mock);
}

void mock_attached(struct mock_transport *mock, uint64_t session, uint64_t next_number)
{
    attached_put(&mock->reply, &(struct attached){session, next_number});
    mock_send_frame(mock);
}

static struct buffer *begin_reply(struct mock_transport *mock, enum frame_type type,
                                  uint64_t number, enum refusal refusal)
{
    struct buffer *out = mock_begin(mock, type);
    put_varint(out, number);
    put_u8(out, (uint8_t)refusal);
    return out;
}

void mock_answer(struct mock_transport *mock, uint64_t number)
{
    mock_refuse(mock, number, REFUSAL_NONE, "");
}

void mock_confirm(struct mock_transport *mock, uint64_t number)
{
    sent_put(begin_reply(mock, FRAME_ANSWER, number, REFUSAL_NONE),
             &(struct sent){.id = number, .copies = 1});
    mock_send_frame(mock);
}

void mock_refuse(struct mock_transport *mock, uint64_t number, enum refusal refusal,
                 const char *text)
{
    put_raw(begin_reply(mock, FRAME_ANSWER, number, refusal), text, strlen(text));
    mock_send_frame(mock);
}

void mock_result(struct mock_transport *mock, uint64_t id, const char *cursor, struct slice row)
{
    struct buffer *out = begin_reply(mock, FRAME_RESULT, id, REFUSAL_NONE);
    put_bytes(out, slice_of(cursor));
    if (row.size > 0)
        put_bytes(out, row);
    mock_send_frame(mock);
}

void mock_deliver(struct mock_transport *mock, uint64_t consumer, uint64_t tag, const char *body)
{
    struct buffer *out = mock_begin(mock, FRAME_DELIVERY);
    put_varint(out, consumer);
    put_varint(out, tag);
    envelope_put(out, &(struct envelope){.id = tag + 0x100, .deliveries = 1});
    put_bytes(out, (struct slice){0});
    message_put(out,
                &(struct message){.priority = MESSAGE_DEFAULT_PRIORITY, .body = slice_of(body)});
    mock_send_frame(mock);
}

void mock_notice(struct mock_transport *mock, uint64_t consumer, enum consumer_state state,
                 const uint64_t *tags)
{
    bool ended = state == CONSUMER_ENDED;
    struct buffer *out = mock_begin(mock, FRAME_NOTICE);
    put_varint(out, consumer);
    put_u8(out, (uint8_t)state);
    put_u8(out, ended ? REFUSAL_NOT_FOUND : REFUSAL_NONE);
    put_bytes(out, slice_of(ended ? "the queue was deleted" : ""));
    for (; *tags; tags++)
        put_varint(out, *tags);
    mock_send_frame(mock);
}

void mock_accept(struct mock_transport *mock)
{
    mock_expect(mock, FRAME_HELLO);
    mock_welcome(mock, mock->node);
    mock_expect(mock, FRAME_LOGIN);
    mock_begin(mock, FRAME_ACCEPTED);
    mock_send_frame(mock);
}

struct attach mock_serve(struct mock_transport *mock, uint64_t next_number)
{
    mock_accept(mock);
    struct attach attach = mock_expect_attach(mock);
    mock_attached(mock, MOCK_SESSION, next_number);
    return attach;
}

void mock_send(struct mock_transport *mock, const char *body, struct mock_completion *completion)
{
    qc_message *message = qc_message_new(body, strlen(body));
    qc_status status = qc_send_async(mock->client, "q", message,
                                     completion ? mock_record_completion : NULL, completion);
    qc_message_free(message);
    assert_int_equal(status, QC_OK);
}
