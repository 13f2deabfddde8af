/* What tests do on a fixture, in one line each. Those that return no refusal assert success. */
#ifndef TESTS_UNIT_SUPPORT_STEPS_H
#define TESTS_UNIT_SUPPORT_STEPS_H

#include "tests/unit/support/fsm_fixture.h"

#define SECOND 1000ULL
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)

#define assert_slice(slice, text) assert_true(slice_is(slice, text))
/* Of the latest refusal. */
#define assert_says(client, text) assert_non_null(strstr((char *)(client)->answer.data, text))

/* Of the default priority. */
struct message message_with(const char *body);
struct message message_with_header(const char *body, enum message_header header, const char *value);

/* `type` is FRAME_SEND or FRAME_PUBLISH. */
void step_submit(struct fixture_client *client, enum frame_type type, const char *destination,
                 struct message message);
enum refusal step_try(struct fixture_client *client, enum frame_type type, const char *destination,
                      struct message message);
struct sent step_send_message(struct fixture_client *client, const char *queue,
                              struct message message);
struct sent step_publish(struct fixture_client *client, const char *topic, struct message message);
/* Returns the id. */
uint64_t step_send(struct fixture_client *client, const char *queue, const char *body);

/* Both return the consumer's number. */
uint64_t step_consume_with(struct fixture_client *client, struct consume consume);
uint64_t step_consume(struct fixture_client *client, const char *queue, uint64_t prefetch);
/* FRAME_CREDIT or FRAME_CANCEL. */
void step_consumer(struct fixture_client *client, enum frame_type type, uint64_t consumer,
                   uint64_t value);
/* Takes the next delivery, which must have that body. */
const struct fixture_delivery *step_expect(struct fixture_client *client, const char *body);

/* The same for one that has been seen before, in deliveries that were all uncounted. */
const struct fixture_delivery *step_expect_uncounted(struct fixture_client *client,
                                                     const char *body);

enum refusal step_settle(struct fixture_client *client, struct settle settle);
void step_ack(struct fixture_client *client, const struct fixture_delivery *delivery);
void step_roll_back(struct fixture_client *client, const struct fixture_delivery *delivery,
                    const char *reason);
void step_reject(struct fixture_client *client, const struct fixture_delivery *delivery);
void step_abort(struct fixture_client *client, const struct fixture_delivery *const *deliveries,
                size_t count);
/* Closes its socket, and waits until its consumers are lost. */
void step_kill(struct fixture_client *client);

/* Parts for a FRAME_COMMIT. */
void part_send(struct buffer *parts, enum frame_type type, const char *destination,
               struct message message);
void part_ack(struct buffer *parts, const struct fixture_delivery *delivery);

void part_sequence(struct buffer *parts, const char *producer, uint64_t number);
void part_prepare(struct buffer *parts, const char *xid);

void step_policy(struct fixture_client *client, const char *pattern, const char *key,
                 const char *value);
void step_subscribe(struct fixture_client *client, const char *topic, const char *queue,
                    const char *selector);

/* The queue must exist. */
struct queue *queue_named(const struct fsm_fixture *fixture, const char *name);
/* 0 for a queue that does not. */
uint64_t depth_of(const struct fsm_fixture *fixture, const char *name);
/* Returns how many attempts there are. */
size_t history_of(const struct fixture_delivery *delivery, struct attempt attempts[LIMIT_HISTORY]);

#endif
