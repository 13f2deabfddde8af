/* A client on a scripted transport: the test plays the nodes, frame by frame, and moves the clock.
 * Its servers are a:1, b:1 and c:1, which are nodes 1 to 3. */
#ifndef TESTS_UNIT_SUPPORT_MOCK_TRANSPORT_H
#define TESTS_UNIT_SUPPORT_MOCK_TRANSPORT_H

#include "client/net/transport.h"
#include "wire/envelope.h"
#include "wire/field.h"
#include "wire/handshake.h"
#include "wire/request.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { MOCK_SESSION = 77 };

#define MOCK_TEST(name) cmocka_unit_test_setup_teardown(name, mock_set_up, mock_tear_down)
#define assert_contains(text, part) assert_non_null(strstr(text, part))

struct mock_transport {
    qc_client *client;
    uint64_t now_ms, wake_ms, random;
    uint64_t node; /* Connected to, or 0. */
    unsigned connects;
    size_t room; /* How much more the transport takes. */
    struct buffer written, reply;
    size_t read;
    uint64_t last_number; /* Of the request last expected. */
    /* Plays the node while the client blocks; without one only time passes. */
    void (*meanwhile)(struct mock_transport *mock);
};

/* What a `done` was told. */
struct mock_completion {
    unsigned count;
    qc_status status;
    qc_refusal refusal;
    char text[sizeof(struct problem)], id[ID_TEXT_SIZE];
};

void mock_record_completion(void *completion, const qc_result *result);
void mock_assert_completed(const struct mock_completion *completion, qc_status status);

int mock_set_up(void **state);
int mock_tear_down(void **state);
/* Replaces the client, with NULL if memory ran out. */
void mock_open(struct mock_transport *mock, const char *servers, const qc_options *options);

/* Runs the turns that the client has asked for within this time. */
void mock_advance(struct mock_transport *mock, uint64_t ms);
void mock_disconnect(struct mock_transport *mock);

/* The next frame that the client has written; these run the turns that are due. Payloads last
 * until its next write. */
bool mock_next(struct mock_transport *mock, struct frame *frame);
struct slice mock_expect(struct mock_transport *mock, enum frame_type type);
struct request mock_expect_request(struct mock_transport *mock, enum frame_type type);
struct attach mock_expect_attach(struct mock_transport *mock);
/* Returns its id. */
uint64_t mock_expect_query(struct mock_transport *mock, const char *verb);
void mock_expect_nothing(struct mock_transport *mock);

/* Starts a frame in `reply`; mock_send_frame ends it and hands it over. */
struct buffer *mock_begin(struct mock_transport *mock, enum frame_type type);
void mock_send_frame(struct mock_transport *mock);
void mock_welcome(struct mock_transport *mock, uint64_t leader);
void mock_attached(struct mock_transport *mock, uint64_t session, uint64_t next_number);
void mock_answer(struct mock_transport *mock, uint64_t number);
/* A send's, whose id is its number. */
void mock_confirm(struct mock_transport *mock, uint64_t number);
void mock_refuse(struct mock_transport *mock, uint64_t number, enum refusal refusal,
                 const char *text);
void mock_result(struct mock_transport *mock, uint64_t id, const char *cursor, struct slice row);
/* The message's id is its tag plus 0x100. */
void mock_deliver(struct mock_transport *mock, uint64_t consumer, uint64_t tag, const char *body);
/* `tags` ends with 0. */
void mock_notice(struct mock_transport *mock, uint64_t consumer, enum consumer_state state,
                 const uint64_t *tags);

/* From HELLO to ACCEPTED, as the leader; and on to ATTACHED. */
void mock_accept(struct mock_transport *mock);
struct attach mock_serve(struct mock_transport *mock, uint64_t next_number);
void mock_send(struct mock_transport *mock, const char *body, struct mock_completion *completion);

#endif
