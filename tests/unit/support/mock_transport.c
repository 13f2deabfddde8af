#include "tests/unit/support/mock_transport.h"

#include "client/core.h"
#include "wire/base/alloc.h"

#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_SIZE = 1 << 16, TURNS_AT_ONE_TIME_MAX = 100 };

static uint64_t now_ms(void *context)
{
    return ((struct stage *)context)->now_ms;
}

static uint64_t next_random(void *context)
{
    return ((struct stage *)context)->random += 0x9e3779b97f4a7c15;
}

static void connect_to(void *context, const char *address)
{
    struct stage *stage = context;
    assert_int_equal(stage->node, 0);
    stage->node = (uint64_t)address[0] - 'a' + 1;
    stage->connects++;
    stage->written.size = 0;
    stage->read = PROTOCOL_MAGIC_SIZE;
}

static size_t take_bytes(void *context, struct slice bytes)
{
    struct stage *stage = context;
    size_t size = bytes.size < stage->room ? bytes.size : stage->room;
    assert_int_not_equal(stage->node, 0);
    put_raw(&stage->written, bytes.data, size);
    stage->room -= size;
    return size;
}

static void disconnect(void *context)
{
    ((struct stage *)context)->node = 0;
}

static void wake(void *context, uint64_t at_ms)
{
    ((struct stage *)context)->wake_ms = at_ms;
}

static void block(void *context, uint64_t duration_ms)
{
    struct stage *stage = context;
    if (stage->meanwhile)
        stage->meanwhile(stage);
    if (!stage->client->hurried)
        stage->now_ms += duration_ms;
}

static void forget_client(void *context)
{
    ((struct stage *)context)->client = NULL;
}

void stage_open(struct stage *stage, const char *servers, const qc_options *options)
{
    static const struct transport transport = {now_ms,     next_random, connect_to,   take_bytes,
                                               disconnect, wake,        forget_client};
    qc_free(stage->client);
    stage->wake_ms = UINT64_MAX;
    stage->client = client_new(servers, options, &transport, stage);
    if (stage->client)
        stage->client->wait = block;
}

int stage_set_up(void **state)
{
    struct stage *stage = must_alloc(sizeof *stage);
    *stage = (struct stage){.now_ms = 1000000, .room = SIZE_MAX};
    buffer_reserve(&stage->written, BUFFER_SIZE);
    buffer_reserve(&stage->reply, BUFFER_SIZE);
    stage_open(stage, "a:1,b:1,c:1", NULL);
    *state = stage;
    return 0;
}

int stage_tear_down(void **state)
{
    struct stage *stage = *state;
    qc_free(stage->client);
    buffer_release(&stage->written);
    buffer_release(&stage->reply);
    free(stage);
    return 0;
}

void stage_hear(void *context, const qc_result *result)
{
    struct heard *heard = context;
    heard->count++;
    heard->status = qc_result_status(result);
    heard->refusal = qc_result_refusal(result);
    snprintf(heard->text, sizeof heard->text, "%s", qc_result_text(result));
    const char *id = qc_result_id(result, 0);
    snprintf(heard->id, sizeof heard->id, "%s", id ? id : "");
}

void stage_assert_heard(const struct heard *heard, qc_status status)
{
    assert_int_equal(heard->count, 1);
    assert_int_equal(heard->status, status);
}

void stage_pass(struct stage *stage, uint64_t ms)
{
    uint64_t end_ms = stage->now_ms + ms;
    for (unsigned turns = 0; stage->wake_ms <= end_ms && !stage->meanwhile; turns++) {
        if (stage->wake_ms > stage->now_ms) {
            stage->now_ms = stage->wake_ms;
            turns = 0;
        }
        assert_true(turns < TURNS_AT_ONE_TIME_MAX);
        client_turn(stage->client);
    }
    if (stage->now_ms < end_ms)
        stage->now_ms = end_ms;
}

void stage_break(struct stage *stage)
{
    stage_pass(stage, 0);
    client_disconnected(stage->client);
    stage_pass(stage, 0);
}

bool stage_next(struct stage *stage, struct frame *frame)
{
    stage_pass(stage, 0);
    if (stage->node == 0 || stage->written.size < stage->read)
        return false;
    struct slice rest = {stage->written.data + stage->read, stage->written.size - stage->read};
    if (frame_find(rest, frame) != FRAME_WHOLE)
        return false;
    stage->read += frame->size;
    return true;
}

struct slice stage_expect(struct stage *stage, enum frame_type type)
{
    struct frame frame = {0};
    assert_true(stage_next(stage, &frame));
    assert_int_equal(frame.type, type);
    return frame.payload;
}

struct request stage_expect_request(struct stage *stage, enum frame_type type)
{
    struct request request;
    assert_true(request_decode(type, stage_expect(stage, type), &request));
    stage->last_number = request.number;
    return request;
}

struct attach stage_expect_attach(struct stage *stage)
{
    struct attach attach;
    assert_true(attach_decode(stage_expect(stage, FRAME_ATTACH), &attach));
    return attach;
}

uint64_t stage_expect_query(struct stage *stage, const char *verb)
{
    struct reader in = reader_of(stage_expect(stage, FRAME_QUERY));
    uint64_t id = get_varint(&in);
    assert_true(slice_is(get_bytes(&in), verb));
    return id;
}

void stage_expect_nothing(struct stage *stage)
{
    struct frame frame;
    assert_false(stage_next(stage, &frame));
}

struct buffer *stage_begin(struct stage *stage, enum frame_type type)
{
    frame_begin(&stage->reply, type);
    return &stage->reply;
}

void stage_say(struct stage *stage)
{
    frame_end(&stage->reply, 0);
    struct slice frame = buffer_slice(&stage->reply);
    stage->reply.size = 0;
    assert_int_equal(client_received(stage->client, (struct slice){frame.data, frame.size - 1}),
                     stage->node ? 0 : frame.size - 1);
    assert_int_equal(client_received(stage->client, frame), frame.size);
}

void stage_welcome(struct stage *stage, uint64_t leader)
{
    const char *addresses[] = {"", "a:1", "b:1", "c:1", "elsewhere:1"};
    welcome_put(&stage->reply,
                &(struct welcome){
                    PROTOCOL_VERSION, 1, stage->node, leader, slice_of(addresses[leader]), {0}});
    stage_say(stage);
}

void stage_attached(struct stage *stage, uint64_t session, uint64_t next_number)
{
    attached_put(&stage->reply, &(struct attached){session, next_number});
    stage_say(stage);
}

static struct buffer *begin_reply(struct stage *stage, enum frame_type type, uint64_t number,
                                  enum refusal refusal)
{
    struct buffer *out = stage_begin(stage, type);
    put_varint(out, number);
    put_u8(out, (uint8_t)refusal);
    return out;
}

void stage_answer(struct stage *stage, uint64_t number)
{
    stage_refuse(stage, number, REFUSAL_NONE, "");
}

void stage_confirm(struct stage *stage, uint64_t number)
{
    sent_put(begin_reply(stage, FRAME_ANSWER, number, REFUSAL_NONE),
             &(struct sent){.id = number, .copies = 1});
    stage_say(stage);
}

void stage_refuse(struct stage *stage, uint64_t number, enum refusal refusal, const char *text)
{
    put_raw(begin_reply(stage, FRAME_ANSWER, number, refusal), text, strlen(text));
    stage_say(stage);
}

void stage_result(struct stage *stage, uint64_t id, const char *cursor, struct slice row)
{
    struct buffer *out = begin_reply(stage, FRAME_RESULT, id, REFUSAL_NONE);
    put_bytes(out, slice_of(cursor));
    if (row.size > 0)
        put_bytes(out, row);
    stage_say(stage);
}

void stage_deliver(struct stage *stage, uint64_t consumer, uint64_t tag, const char *body)
{
    struct buffer *out = stage_begin(stage, FRAME_DELIVERY);
    put_varint(out, consumer);
    put_varint(out, tag);
    envelope_put(out, &(struct envelope){.id = tag + 0x100, .deliveries = 1});
    put_bytes(out, (struct slice){0});
    message_put(out,
                &(struct message){.priority = MESSAGE_DEFAULT_PRIORITY, .body = slice_of(body)});
    stage_say(stage);
}

void stage_notice(struct stage *stage, uint64_t consumer, enum consumer_state state,
                  const uint64_t *tags)
{
    bool ended = state == CONSUMER_ENDED;
    struct buffer *out = stage_begin(stage, FRAME_NOTICE);
    put_varint(out, consumer);
    put_u8(out, (uint8_t)state);
    put_u8(out, ended ? REFUSAL_NOT_FOUND : REFUSAL_NONE);
    put_bytes(out, slice_of(ended ? "the queue was deleted" : ""));
    for (; *tags; tags++)
        put_varint(out, *tags);
    stage_say(stage);
}

void stage_accept(struct stage *stage)
{
    stage_expect(stage, FRAME_HELLO);
    stage_welcome(stage, stage->node);
    stage_expect(stage, FRAME_LOGIN);
    stage_begin(stage, FRAME_ACCEPTED);
    stage_say(stage);
}

struct attach stage_serve(struct stage *stage, uint64_t next_number)
{
    stage_accept(stage);
    struct attach attach = stage_expect_attach(stage);
    stage_attached(stage, STAGE_SESSION, next_number);
    return attach;
}

void stage_send(struct stage *stage, const char *body, struct heard *heard)
{
    qc_message *message = qc_message_new(body, strlen(body));
    qc_status status = qc_send_async(stage->client, "q", message, heard ? stage_hear : NULL, heard);
    qc_message_free(message);
    assert_int_equal(status, QC_OK);
}
