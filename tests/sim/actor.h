/* The simulated applications: each is a machine that runs one real client.
 *
 * Workers send, consume and read, and are killed now and then. The operator sets the cluster up,
 * administers it, and drains it in the end. The reader only reads, so none of its reads waits
 * behind a write. The watcher asks single nodes about themselves. */
#ifndef TESTS_SIM_ACTOR_H
#define TESTS_SIM_ACTOR_H

#include "tests/sim/cluster.h"

enum {
    WORKERS_MAX = 5,
    ACTOR_CONSUMERS = 2 * QUEUES,
    ACTOR_HAND = 256,
    ERRAND_ARGUMENTS = 40,
};

/* What the applications of a run do, chosen by its seed. Chances are in percent. */
struct habits {
    size_t message_budget, body_max;
    uint64_t work_ms;
    unsigned pace_ms, burst_max, timeout_ms;
    unsigned transactions, dedupe, priorities, delays, expiry; /* Of sends. */
    unsigned rollbacks, rejects, releases, forgetting;         /* Of deliveries. */
    unsigned reads, administration, reopening, regrouping;     /* Of turns. */
    bool uses[PLACES];
};

enum stage { SETTING_UP, READY, WORKING, CLOSING, DRAINING, FINISHED };

struct cast;
struct actor;

/* A verb, run step by step to its end. */
struct errand {
    struct actor *actor;
    const char *verb; /* NULL while there is none. */
    char *arguments[ERRAND_ARGUMENTS + 1];
    char *cursor;
    bool in_flight;
    uint64_t expected, found; /* For the callbacks. Either of these may be NULL. */
    void (*row)(struct errand *errand, const qc_row *row);
    void (*ended)(struct errand *errand, const qc_result *result);
};

struct tap {
    struct actor *actor;
    qc_consumer *consumer; /* NULL while the tap is free. */
    qc_mode mode;
    bool odd_only, deletable, ended, proxy;
};

struct held {
    struct sighting *sighting;
    qc_message *message;
};

struct actor {
    struct cast *cast;
    struct machine *machine;
    void (*act)(struct actor *actor);
    uint64_t resume_ms; /* When it is started again, or no longer paused. */
    bool paused;

    /* Of the present process. */
    qc_client *client;
    struct io_timer *timer;
    unsigned session;
    bool closing, closed, has_temporary_queue;
    struct errand errand;
    struct tap taps[ACTOR_CONSUMERS];
    struct held hand[ACTOR_HAND];
    size_t hand_size;
};

struct cast {
    struct world *world;
    struct history *history;
    struct cluster *cluster;
    struct habits habits;
    enum stage stage;
    uint64_t work_began_ms;
    unsigned sessions;
    size_t worker_count;
    struct actor workers[WORKERS_MAX], admin, reader, watcher;

    /* The operator's. */
    size_t chores_done;
    unsigned empty_listings;
    uint64_t fewest_left, shrank_ms; /* The drain's lowest count of messages, and when it came. */
    struct errand regrouping;
    struct request *probe;
    /* A number kept in a policy, which only rises, for readers to find. */
    uint64_t register_tried, register_confirmed;
};

/* ---- actor.c ---- */

void cast_init(struct cast *cast, struct cluster *cluster);
/* Starts and resumes actors whose time has come. */
void cast_tend(struct cast *cast);
bool cast_workers_retired(const struct cast *cast);

static inline bool actor_chance(const struct actor *actor, unsigned percent)
{
    return world_chance(actor->cast->world, percent);
}

static inline uint64_t actor_pick(const struct actor *actor, uint64_t low, uint64_t high)
{
    return world_between(actor->cast->world, low, high);
}

/* ---- errand.c ---- */

/* `plan` gives the verb and the callbacks; the arguments are copied. */
void errand_start(struct errand *errand, struct actor *actor, struct errand plan,
                  const char *const *arguments);
/* Takes the next step, if one is due. */
void errand_tend(struct errand *errand);
void errand_drop(struct errand *errand);
/* For `ended`: fails the run if the verb was refused. */
void errand_unrefused(struct errand *errand, const qc_result *result);

/* ---- sending.c ---- */

void actor_send(struct actor *actor);
/* Adds a few sends to a transaction, or none once the budget is spent. */
void actor_fill(struct actor *actor, struct request *request, qc_tx *tx);
void actor_commit(struct request *request, qc_tx *tx);
struct request *actor_send_plain(struct actor *actor, enum place queue);

/* ---- consuming.c ---- */

void tap_open(struct tap *tap, struct actor *actor, const char *queue, qc_mode mode);
/* Opens and closes a worker's consumers. */
void actor_tend_taps(struct actor *actor);
/* Settles some of what it holds, in one way or another. */
void actor_settle(struct actor *actor);
void actor_drop_hand(struct actor *actor);

/* ---- reading.c ---- */

/* Starts a read whose answer is checked against what was confirmed before it. */
void actor_read(struct actor *actor);

/* ---- operator.c ---- */

void operator_act(struct actor *admin);

#endif
