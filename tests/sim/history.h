/* What the clients of a run asked for and what they were told. The checker uses nothing else.
 */
#ifndef TESTS_SIM_HISTORY_H
#define TESTS_SIM_HISTORY_H

#include "client/qclient.h"
#include "tests/sim/destinations.h"
#include "tests/sim/world/world.h"
#include "wire/base/problem.h"

enum { HISTORY_MESSAGES_MAX = 8192 };

enum request_outcome { REQUEST_PENDING, REQUEST_DONE, REQUEST_NOT_DONE, REQUEST_UNKNOWN };

/* A send, a settlement or a transaction: it takes effect whole or not at all. Moments come from one
 * counter for the whole run, and order all that clients did and saw. */
struct sim_request {
    struct sim_request *older;
    struct history *history;
    unsigned session; /* Requests of one session take effect in the order of their moments. */
    enum request_outcome outcome;
    uint64_t began, ended, began_ms;
    size_t first_message, message_count;
};

struct sim_message {
    struct sim_request *request;
    size_t serial, body_size;
    enum sim_destination target;
    int priority;
    unsigned group, dedupe_key; /* 0 for none. */
    int64_t ttl_ms, delay_ms;
    bool duplicate;
    uint64_t id;          /* As its sender or a reader was told; 0 until then. */
    uint64_t original_id; /* Of a duplicate. */
    bool seen;
    struct sim_delivery *deliveries; /* By tag. */
};

/* One delivery of a copy. Tags rise with the log, so they order deliveries to different clients. */
struct sim_delivery {
    struct sim_delivery *next;
    struct sim_message *message;
    enum sim_destination home; /* The queue that the copy was made for. */
    bool dead, returned;
    char cause; /* The first letter of a dead letter's cause. */
    uint64_t tag, count, moment, at_ms;
    struct sim_request *settlement; /* NULL while none was tried. */
    qc_settlement how;
    int64_t delay_ms;
};

struct history {
    struct world *world;
    bool failed;
    struct problem failure;

    /* How early a wait may end. A node that has just started learns the time from its peers, and
     * is behind by as long as their word took to reach it. */
    uint64_t time_slack_ms;
    unsigned max_deliveries;
    uint64_t moment;
    uint64_t purged_until[2]; /* For even and odd messages: those sent earlier may be gone. */
    uint64_t redriven_from;   /* 0 before the first redrive. */
    size_t cold_tried, cold_confirmed;
    size_t delivery_count;

    struct sim_request *requests;
    size_t message_count;
    struct sim_message *messages[HISTORY_MESSAGES_MAX];
};

struct history *history_new(struct world *world);
void history_free(struct history *history);
/* Keeps the first failure of the run. Always false. */
__attribute__((format(printf, 2, 3))) bool history_fail(struct history *history, const char *format,
                                                        ...);
uint64_t history_now_ms(const struct history *history);

struct sim_request *request_begin(struct history *history, unsigned session);
/* A request's messages are added with no other request's between them. */
struct sim_message *request_add(struct sim_request *request, enum sim_destination target);
/* The callback of a request; also takes the status of a call that did not accept it. */
qc_done request_done;
void request_started(struct sim_request *request, qc_status status);
void request_end(struct sim_request *request, enum request_outcome outcome);

/* Checks a message that a client was shown against what was sent. NULL after a failure. */
struct sim_message *history_saw(struct history *history, const qc_message *message);
/* The same for one that it was given. */
struct sim_delivery *history_delivered(struct history *history, const qc_message *message);
void delivery_settle(struct sim_delivery *delivery, struct sim_request *request, qc_settlement how,
                     int64_t delay_ms);

static inline bool is_odd(const struct sim_message *message)
{
    return message->serial % 2 == 1;
}

/* ---- content.c ---- */

/* The message that stands for `sent`, to free. */
qc_message *content_make(const struct sim_message *sent);
/* What differs from that message, or NULL. */
const char *content_difference(const struct sim_message *sent, const qc_message *message);

/* ---- checker.c ---- */

/* Once every queue has been drained. */
void history_check(struct history *history);

#endif
