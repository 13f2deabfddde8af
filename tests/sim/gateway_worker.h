/* A worker that comes in through a node's gateway, by any protocol. Each of its processes makes one
 * connection and exits when that ends, unless it fails over as ActiveMQ's client does. */
#ifndef TESTS_SIM_GATEWAY_WORKER_H
#define TESTS_SIM_GATEWAY_WORKER_H

#include "tests/sim/actor.h"
#include "tests/sim/client_protocol.h"

enum { SUBSCRIPTIONS_AT_ONCE = 3, RECEIPT_SIZE = 2 * ID_TEXT_SIZE };

enum worker_state {
    WORKER_LOGGING_IN,
    WORKER_DISCONNECTED, /* The worker fails over in its next turn. */
    WORKER_OPEN,
    WORKER_LOGGING_OUT,
    WORKER_ENDED,
};

struct worker_delivery {
    struct sim_delivery *record;
    size_t subscription_id;
    size_t position; /* Among its subscription's deliveries. */
    char receipt[RECEIPT_SIZE];
    bool cumulative;
    bool forgotten;                     /* Only a cumulative settlement of STOMP's will end it. */
    const struct sim_request *rollback; /* The message is retried once this is answered. */
};

struct gateway_worker {
    struct actor *actor;
    struct history *history;
    struct io_stream *stream, *abandoned;
    struct buffer out;
    struct command_tracker tracker;
    enum worker_state state;
    uint64_t connected_ms;
    uint64_t reads_again_ms; /* 0 while it reads. */
    /* All that it has had, by id, since messages still come after an unsubscribe. */
    struct buffer subscriptions;
    size_t open_ids[SUBSCRIPTIONS_AT_ONCE]; /* Each is an id plus one, or 0. */
    struct worker_delivery held[ACTOR_HELD_MAX];
    size_t held_count;
    struct client_command open; /* Its transaction, if that is left open between two turns. */
    const struct sim_request *last_acking; /* Its latest commit or prepare that has acks. */
    /* Its latest prepared branch, until it ends that. The operator ends any, perhaps first. */
    struct sim_request *prepared;
    /* The latest run of deliveries that it has acked in a branch. */
    struct worker_delivery branch_first;
    size_t branch_count;
    uint64_t scan_began; /* The moment of its recovery scan, or 0 if it awaits none. */
};

static inline struct client_command worker_command(struct gateway_worker *worker, uint64_t token)
{
    return (struct client_command){&worker->out, worker->actor->record, &worker->tracker,
                                   .token = token};
}

/* ---- gateway_worker.c ---- */

/* Notes that the application has had the delivery, and so all before it in its subscription. */
void worker_see(struct gateway_worker *worker, const struct worker_delivery *held);
void worker_log_out(struct gateway_worker *worker);

/* ---- durable_subscriber.c ---- */

void worker_renew_subscription(struct gateway_worker *worker);

/* ---- gateway_requests.c ---- */

/* Removes one of the deliveries that it holds. */
struct worker_delivery worker_take(struct gateway_worker *worker, size_t index);
void worker_send_some(struct gateway_worker *worker);
void worker_settle_some(struct gateway_worker *worker);
void worker_end_transaction(struct gateway_worker *worker);
void worker_rolled_back(struct gateway_worker *worker, const struct sim_request *rollback);
void worker_resolve_branch(struct gateway_worker *worker);

#endif
