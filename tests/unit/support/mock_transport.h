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

enum { STAGE_SESSION = 77 };

#define STAGE_TEST(name) cmocka_unit_test_setup_teardown(name, stage_set_up, stage_tear_down)
#define assert_contains(text, part) assert_non_null(strstr(text, part))

struct stage {
    qc_client *client;
    uint64_t now_ms, wake_ms, random;
    uint64_t node; /* Connected to, or 0. */
    unsigned connects;
    size_t room; /* How much more the transport takes. */
    struct buffer written, reply;
    size_t read;
    uint64_t last_number; /* Of the request last expected. */
    /* Plays the node while the client blocks; without one only time passes. */
    void (*meanwhile)(struct stage *stage);
};

/* What a `done` was told. */
struct heard {
    unsigned count;
    qc_status status;
    qc_refusal refusal;
    char text[sizeof(struct problem)], id[ID_TEXT_SIZE];
};

void stage_hear(void *heard, const qc_result *result);
void stage_assert_heard(const struct heard *heard, qc_status status);

int stage_set_up(void **state);
int stage_tear_down(void **state);
/* Replaces the client, with NULL if memory ran out. */
void stage_open(struct stage *stage, const char *servers, const qc_options *options);

/* Runs the turns that the client has asked for within this time. */
void stage_pass(struct stage *stage, uint64_t ms);
void stage_break(struct stage *stage);

/* The next frame that the client has written; these run the turns that are due. Payloads last
 * until its next write. */
bool stage_next(struct stage *stage, struct frame *frame);
struct slice stage_expect(struct stage *stage, enum frame_type type);
struct request stage_expect_request(struct stage *stage, enum frame_type type);
struct attach stage_expect_attach(struct stage *stage);
/* Returns its id. */
uint64_t stage_expect_query(struct stage *stage, const char *verb);
void stage_expect_nothing(struct stage *stage);

/* Starts a frame in `reply`; stage_say ends it and hands it over. */
struct buffer *stage_begin(struct stage *stage, enum frame_type type);
void stage_say(struct stage *stage);
void stage_welcome(struct stage *stage, uint64_t leader);
void stage_attached(struct stage *stage, uint64_t session, uint64_t next_number);
void stage_answer(struct stage *stage, uint64_t number);
/* A send's, whose id is its number. */
void stage_confirm(struct stage *stage, uint64_t number);
void stage_refuse(struct stage *stage, uint64_t number, enum refusal refusal, const char *text);
void stage_result(struct stage *stage, uint64_t id, const char *cursor, struct slice row);
/* The message's id is its tag plus 0x100. */
void stage_deliver(struct stage *stage, uint64_t consumer, uint64_t tag, const char *body);
/* `tags` ends with 0. */
void stage_notice(struct stage *stage, uint64_t consumer, enum consumer_state state,
                  const uint64_t *tags);

/* From HELLO to ACCEPTED, as the leader; and on to ATTACHED. */
void stage_accept(struct stage *stage);
struct attach stage_serve(struct stage *stage, uint64_t next_number);
void stage_send(struct stage *stage, const char *body, struct heard *heard);

#endif
