/* The simulated applications: each is a machine that runs one real client.
 *
 * Workers send, consume and read, and are killed now and then; some come in through a gateway. The
 * operator sets the cluster up, administers it, and drains it in the end. The reader only reads, so
 * none of its reads waits behind a write. The watcher asks single nodes about themselves. */
#ifndef TESTS_SIM_ACTOR_H
#define TESTS_SIM_ACTOR_H

#include "tests/sim/cluster.h"

enum {
    LIBRARY_WORKERS_MAX = 5,
    GATEWAY_WORKERS_MAX = 3,
    ACTOR_CONSUMERS = 2 * QUEUES,
    ACTOR_HELD_MAX = 1024,
    ADMIN_CALL_ARGUMENTS = 40,
};

#define ODD_SELECTOR "odd AND serial >= 0"

/* What the applications of a run do, chosen by its seed. Chances are in percent. */
struct workload_mix {
    size_t message_budget, body_max;
    uint64_t work_ms;
    unsigned pace_ms, burst_max, timeout_ms;
    unsigned transactions, dedupe, priorities, delays, expiry;     /* Of sends. */
    unsigned rollbacks, rejects, releases, forgetting;             /* Of deliveries. */
    unsigned reads, administration, reopening, membership_changes; /* Of turns. */
    unsigned slow_reading, idling;   /* Of a gateway worker's turns. */
    unsigned failovers;              /* Of the turns of a gateway worker that fails over. */
    unsigned replies;                /* Of transactions. */
    unsigned resends;                /* Of deliveries that have a dedupe id. */
    unsigned two_phases, sequences;  /* Of transactions. */
    unsigned own_retries;            /* Of deliveries. */
    unsigned exclusive, keep_leases; /* Of consumers. */
    unsigned retention;              /* Of the operator's turns. */
    unsigned poison_per_mille;
    bool only_gateways_consume; /* Until the drain, and apart from ORDERED. */
    bool uses[DESTINATIONS];
};

enum workload_phase { SETTING_UP, READY, WORKING, CLOSING, DRAINING, FINISHED };

struct workload;
struct actor;
struct client_protocol;
struct gateway_worker;

/* A verb, run step by step to its end. */
struct admin_call {
    struct actor *actor;
    const char *verb; /* NULL while there is none. */
    char *arguments[ADMIN_CALL_ARGUMENTS + 1];
    char *cursor;
    bool in_flight;
    uint64_t expected, found; /* For the callbacks. Either of these may be NULL. */
    void (*row)(struct admin_call *call, const qc_row *row);
    void (*ended)(struct admin_call *call, const qc_result *result);
};

struct sim_consumer {
    struct actor *actor;
    qc_consumer *handle; /* NULL while the slot is free. */
    qc_mode mode;
    struct sim_subscription *record;
    bool deletable, ended, proxy;
};

struct held_delivery {
    struct sim_delivery *delivery;
    qc_message *message;
};

struct actor {
    struct workload *workload;
    struct machine *machine;
    void (*act)(struct actor *actor);
    const struct client_protocol *protocol; /* NULL if it uses the library. */
    uint64_t resume_ms;                     /* When it is started again, or no longer paused. */
    bool paused;

    /* Of the present process. */
    struct sim_client *record;
    qc_client *client;
    struct gateway_worker *gateway_worker; /* In place of the client. */
    struct io_timer *timer;
    bool ended_well; /* By a goodbye that was answered, or by its gateway. */
    bool closing, closed, has_temporary_queue, may_subscribe;
    struct admin_call call;
    struct sim_consumer consumers[ACTOR_CONSUMERS];
    struct held_delivery held[ACTOR_HELD_MAX];
    size_t held_count;
};

struct dedupe_window_check {
    enum { WINDOW_CHECKED, WINDOW_TO_FILL, WINDOW_SENDING, WINDOW_FILLED } state;
    uint64_t filled_ms;
};

/* What the durable subscriber has last asked for. */
struct durable_subscription {
    uint64_t selector;
    bool no_local;
    bool is_known;               /* The cluster had the rules from before `renewal`. */
    struct sim_request *renewal; /* NULL once its outcome has been noted. */
    bool changes;
};

struct workload {
    struct world *world;
    struct history *history;
    struct cluster *cluster;
    struct workload_mix mix;
    enum workload_phase phase;
    uint64_t work_began_ms;

    size_t worker_count;
    struct actor workers[LIBRARY_WORKERS_MAX + 2 * GATEWAY_WORKERS_MAX + 1], admin, reader, watcher;
    const struct actor *durable_subscriber; /* The worker that subscribes durably, or NULL. */
    struct durable_subscription durable;

    /* The operator's. */
    size_t tasks_done;
    unsigned empty_listings;
    uint64_t fewest_left, shrank_ms; /* The drain's lowest count of messages, and when it came. */
    struct admin_call membership_change;
    struct sim_request *probe;
    struct dedupe_window_check dedupe_window;
    bool max_hold_set;
    struct {
        bool policy_set, replayed, counted;
    } retention;
    bool left_aside;      /* The drain has seen messages in ASIDE_QUEUE. */
    bool found_no_branch; /* By the last listing. */
    /* A number kept in a policy, which only rises, for readers to find. */
    uint64_t register_tried, register_confirmed;
};

/* ---- actor.c ---- */

void workload_init(struct workload *workload, struct cluster *cluster);
/* Starts and resumes actors whose time has come. */
void workload_advance(struct workload *workload);
bool workload_workers_closed(const struct workload *workload);

static inline bool actor_chance(const struct actor *actor, unsigned percent)
{
    return world_chance(actor->workload->world, percent);
}

static inline uint64_t actor_pick(const struct actor *actor, uint64_t low, uint64_t high)
{
    return world_between(actor->workload->world, low, high);
}

/* ---- admin_call.c ---- */

/* `plan` gives the verb and the callbacks; the arguments are copied. */
void admin_call_start(struct admin_call *call, struct actor *actor, struct admin_call plan,
                      const char *const *arguments);
/* Takes the next step, if one is due. */
void admin_call_advance(struct admin_call *call);
void admin_call_drop(struct admin_call *call);
/* For `ended`: fails the run if the verb was refused. */
void admin_call_expect_accepted(struct admin_call *call, const qc_result *result);
/* For `row`: checks the row's message. NULL if it is wrong, or rightly shown as damaged. */
const struct sim_message *admin_call_check_message(struct admin_call *call, const qc_row *row);

/* ---- sending.c ---- */

bool workload_may_send(const struct workload *workload);
/* Adds a random message to the request. */
struct sim_message *actor_compose(struct actor *actor, struct sim_request *request);
/* Whether to send a delivered message again, changed but under its dedupe id; and that message.
 * Unless it is a dead letter, the request must ack it. */
bool actor_sends_again(struct actor *actor, const struct sim_delivery *delivery);
struct sim_message *actor_compose_again(struct actor *actor, struct sim_request *request,
                                        const struct sim_delivery *delivery);
/* Sends the received message itself. `tx` may be NULL for a dead letter. */
void actor_send_again(struct actor *actor, struct sim_request *request, qc_tx *tx,
                      struct held_delivery held);
void actor_send(struct actor *actor);
/* Adds a few sends to a transaction, or none once the budget is spent. */
void actor_fill(struct actor *actor, struct sim_request *request, qc_tx *tx);
void actor_commit(struct actor *actor, struct sim_request *request, qc_tx *tx);
/* Adds the request's messages to another transaction. */
void actor_fill_again(struct actor *actor, const struct sim_request *request, qc_tx *tx);
struct sim_request *actor_send_plain(struct actor *actor, enum sim_destination queue);

/* ---- terms.c ---- */

bool actor_chooses_terms(const struct actor *actor, unsigned percent);
/* Each may commit the transaction with such terms, and returns whether it has. */
bool actor_prepare(struct actor *actor, struct sim_request *request, qc_tx *tx);
bool actor_commit_numbered(struct actor *actor, struct sim_request *request, qc_tx *tx);
/* Lists the prepared transactions, and ends each as its request says. */
void operator_end_branches(struct actor *admin);

/* ---- consuming.c ---- */

void actor_open_consumer(struct sim_consumer *consumer, struct actor *actor, const char *queue,
                         qc_mode mode);
void actor_close_consumer(struct sim_consumer *consumer);
/* A random queue for a worker to consume, or NULL for none this time. */
const char *actor_choose_queue(struct actor *actor);
qc_settlement actor_choose_settlement(struct actor *actor, const struct sim_delivery *delivery);
/* Whether the message is a poison that ends the process now. */
bool actor_crashes_on(struct actor *actor, const struct sim_delivery *delivery);
/* Opens and closes a worker's consumers. */
void actor_manage_consumers(struct actor *actor);
/* Settles some of what it holds, in one way or another. */
void actor_settle(struct actor *actor);
void actor_drop_held(struct actor *actor);

/* ---- gateway_worker.c ---- */

void gateway_worker_start(struct actor *actor);
void gateway_worker_act(struct actor *actor);
void gateway_worker_stop(struct actor *actor);

/* ---- dedupe_window.c ---- */

void dedupe_window_advance(struct actor *admin);

/* ---- kicks.c ---- */

void operator_kick(struct actor *admin);

/* ---- reading.c ---- */

/* Starts a read whose answer is checked against what was confirmed before it. */
void actor_read(struct actor *actor);

/* ---- retention.c ---- */

void retention_administer(struct actor *admin);
/* Starts the next call that puts back what was purged from COLD. False once none is needed. */
bool retention_restore(struct actor *admin);

/* ---- repairs.c ---- */

/* Starts a move or an edit. */
void operator_repair(struct actor *admin);
void operator_move_back(struct actor *admin);

/* ---- operator.c ---- */

void operator_act(struct actor *admin);

#endif
