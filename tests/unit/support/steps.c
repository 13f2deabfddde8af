#include "tests/unit/support/steps.h"

#include "fsm/queue/queue.h"

static void require_done(const struct fixture_client *client)
{
    if (client->refusal != REFUSAL_NONE)
        fail_msg("refused: %s", (const char *)client->answer.data);
}

struct message message_with(const char *body)
{
    return (struct message){.priority = MESSAGE_DEFAULT_PRIORITY, .body = slice_of(body)};
}

struct message message_with_header(const char *body, enum message_header header, const char *value)
{
    struct message message = message_with(body);
    message.headers[header] = slice_of(value);
    return message;
}

void step_submit(struct fixture_client *client, enum frame_type type, const char *destination,
                 struct message message)
{
    struct buffer operation = {0};
    send_put(&operation, slice_of(destination), &message);
    fixture_submit(client, type, &operation);
}

enum refusal step_try(struct fixture_client *client, enum frame_type type, const char *destination,
                      struct message message)
{
    step_submit(client, type, destination, message);
    fixture_run(client->fixture);
    return client->refusal;
}

static struct sent confirmed(const struct fixture_client *client)
{
    require_done(client);
    struct reader in = reader_of(buffer_slice(&client->answer));
    struct sent sent = sent_get(&in);
    assert_true(reader_done(&in));
    return sent;
}

struct sent step_send_message(struct fixture_client *client, const char *queue,
                              struct message message)
{
    step_try(client, FRAME_SEND, queue, message);
    return confirmed(client);
}

struct sent step_publish(struct fixture_client *client, const char *topic, struct message message)
{
    step_try(client, FRAME_PUBLISH, topic, message);
    return confirmed(client);
}

uint64_t step_send(struct fixture_client *client, const char *queue, const char *body)
{
    return step_send_message(client, queue, message_with(body)).id;
}

uint64_t step_consume_with(struct fixture_client *client, struct consume consume)
{
    struct buffer operation = {0};
    consume.consumer = ++client->last_consumer;
    consume_put(&operation, &consume);
    fixture_request(client, FRAME_CONSUME, &operation);
    require_done(client);
    return consume.consumer;
}

uint64_t step_consume(struct fixture_client *client, const char *queue, uint64_t prefetch)
{
    return step_consume_with(client,
                             (struct consume){.queue = slice_of(queue), .prefetch = prefetch});
}

void step_consumer(struct fixture_client *client, enum frame_type type, uint64_t consumer,
                   uint64_t value)
{
    struct buffer operation = {0};
    put_varint(&operation, consumer);
    put_varint(&operation, value);
    fixture_request(client, type, &operation);
    require_done(client);
}

const struct fixture_delivery *step_expect(struct fixture_client *client, const char *body)
{
    const struct fixture_delivery *delivery = fixture_take(client);
    if (delivery == NULL)
        fail_msg("'%s' has not come", body);
    else if (!slice_is(delivery->message.body, body))
        fail_msg("'%.*s' came instead of '%s'", SLICE_ARGS(delivery->message.body), body);
    return delivery;
}

const struct fixture_delivery *step_expect_uncounted(struct fixture_client *client,
                                                     const char *body)
{
    const struct fixture_delivery *delivery = step_expect(client, body);
    assert_int_equal(delivery->envelope.deliveries, 1);
    assert_int_equal(delivery->envelope.history.size, 0);
    assert_true(delivery->envelope.returned);
    return delivery;
}

enum refusal step_settle(struct fixture_client *client, struct settle settle)
{
    struct buffer operation = {0};
    settle_put(&operation, &settle);
    return fixture_request(client, FRAME_SETTLE, &operation);
}

void step_ack(struct fixture_client *client, const struct fixture_delivery *delivery)
{
    step_settle(client, (struct settle){.how = SETTLE_ACK, .tag = delivery->tag});
    require_done(client);
}

void step_roll_back(struct fixture_client *client, const struct fixture_delivery *delivery,
                    const char *reason)
{
    step_settle(
        client,
        (struct settle){.how = SETTLE_ROLLBACK, .tag = delivery->tag, .reason = slice_of(reason)});
    require_done(client);
}

void step_reject(struct fixture_client *client, const struct fixture_delivery *delivery)
{
    step_settle(client, (struct settle){.how = SETTLE_REJECT, .tag = delivery->tag});
    require_done(client);
}

void step_abort(struct fixture_client *client, const struct fixture_delivery *const *deliveries,
                size_t count)
{
    struct buffer operation = {0};
    put_bytes(&operation, slice_of("aborted"));
    for (size_t i = 0; i < count; i++) {
        put_varint(&operation, deliveries[i]->tag);
        put_varint(&operation, 0);
    }
    fixture_request(client, FRAME_ABORT, &operation);
    require_done(client);
}

void step_kill(struct fixture_client *client)
{
    fixture_disconnect(client, true);
    fixture_advance(client->fixture, SECOND);
}

void part_send(struct buffer *parts, enum frame_type type, const char *destination,
               struct message message)
{
    size_t start = part_begin(parts, type);
    send_put(parts, slice_of(destination), &message);
    part_end(parts, start);
}

void part_ack(struct buffer *parts, const struct fixture_delivery *delivery)
{
    size_t start = part_begin(parts, FRAME_SETTLE);
    settle_put(parts, &(struct settle){.how = SETTLE_ACK, .tag = delivery->tag});
    part_end(parts, start);
}

void part_sequence(struct buffer *parts, const char *producer, uint64_t number)
{
    size_t start = part_begin(parts, FRAME_SEQUENCE);
    sequence_put(parts, &(struct sequence){number, slice_of(producer)});
    part_end(parts, start);
}

void part_prepare(struct buffer *parts, const char *xid)
{
    size_t start = part_begin(parts, FRAME_PREPARE);
    put_raw(parts, xid, strlen(xid));
    part_end(parts, start);
}

void step_policy(struct fixture_client *client, const char *pattern, const char *key,
                 const char *value)
{
    fixture_call(client, "policy.set", "pattern", pattern, key, value, NULL);
    require_done(client);
}

void step_subscribe(struct fixture_client *client, const char *topic, const char *queue,
                    const char *selector)
{
    fixture_call(client, "subscribe", "topic", topic, "queue", queue, selector ? "selector" : NULL,
                 selector, NULL);
    require_done(client);
}

struct queue *queue_named(const struct fsm_fixture *fixture, const char *name)
{
    struct queue *queue = queue_find(fixture->fsm, slice_of(name));
    assert_non_null(queue);
    return queue;
}

uint64_t depth_of(const struct fsm_fixture *fixture, const char *name)
{
    const struct queue *queue = queue_find(fixture->fsm, slice_of(name));
    return queue != NULL ? queue->messages.count : 0;
}

size_t history_of(const struct fixture_delivery *delivery, struct attempt attempts[LIMIT_HISTORY])
{
    struct reader in = reader_of(delivery->envelope.history);
    size_t count = 0;
    while (count < LIMIT_HISTORY && attempt_next(&in, &attempts[count]))
        count++;
    assert_true(reader_done(&in));
    return count;
}
