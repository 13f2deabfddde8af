/* Numbered requests, from the call until the answer, one after another in a single buffer. A
 * request gets its number when it is first written, so one without a number has never left. */
#ifndef CLIENT_SESSION_OUTBOX_H
#define CLIENT_SESSION_OUTBOX_H

#include "client/result.h"

struct outbox {
    struct buffer records;
    /* Offsets of the first record that is: unanswered; not written on this connection; without a
     * number; without a deadline. */
    size_t head, written, numbered, timed;
    uint64_t head_number, next_number;
    uint64_t last_serial; /* Serials count all requests, and order queries among them. */
    uint64_t sweep_ms;    /* No deadline is earlier. */
    size_t in_flight;
};

struct order {
    enum frame_type type;
    qc_done *done;
    void *context;
    bool no_deadline; /* The library's own: it waits out any outage. */
    /* The last bytes put, which are not sent: the deliveries to abort if this commit fails. */
    size_t trailer_size;
};

/* Put the operation in `outbox->records` between these two. False when out of memory. */
size_t outbox_begin(struct outbox *outbox);
bool outbox_end(qc_client *client, size_t start, const struct order *order);
/* Rolls back these deliveries, each a varint tag and id. */
bool outbox_abort(qc_client *client, const char *reason, struct slice deliveries);

static inline bool outbox_empty(const struct outbox *outbox)
{
    return outbox->head == outbox->records.size;
}

static inline bool outbox_awaits_answers(const struct outbox *outbox)
{
    return outbox->head < outbox->written;
}

/* The serials of the oldest unanswered request and of the next to write; UINT64_MAX if there is
 * none. */
uint64_t outbox_head_serial(const struct outbox *outbox);
uint64_t outbox_next_serial(const struct outbox *outbox);

/* Starts the timeouts of new requests. */
void outbox_stamp(struct outbox *outbox, uint64_t now_ms);
/* Writes requests up to this serial, until `out` has `size` bytes. Returns whether it wrote any. */
bool outbox_write(struct outbox *outbox, struct buffer *out, uint64_t serial, size_t size);
/* Goes on from the number that the cluster expects. False if that cannot be right. */
bool outbox_resume(struct outbox *outbox, uint64_t next_number);
enum decoded outbox_answer(qc_client *client, struct slice payload);

/* Completes the requests whose time is up. */
void outbox_sweep(qc_client *client, uint64_t now_ms);
/* Completes the numbered requests with this, and starts numbering again. */
void outbox_lose_session(qc_client *client, const qc_result *result);
/* Completes the requests that have never left with this. */
void outbox_fail_unsent(qc_client *client, const qc_result *result);
/* Forgets the `done` of the request with this context. True if it will now never be sent. */
bool outbox_withdraw(struct outbox *outbox, qc_done *done, const void *context);

#endif
