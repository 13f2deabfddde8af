/* A state machine and its planner on a log in memory, and clients that talk to them. After every
 * entry a second replica is loaded from a snapshot, and must then follow the first exactly. */
#ifndef TESTS_UNIT_SUPPORT_FSM_FIXTURE_H
#define TESTS_UNIT_SUPPORT_FSM_FIXTURE_H

#include "fsm/leader/plan.h"
#include "wire/base/problem.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define RIG_START_MS 1800000000000ULL

struct rig_entry {
    struct buffer bytes, slices;
    bool cold; /* Its next read is pending. */
};

struct rig {
    struct fsm *fsm, *mirror;
    struct planner *planner;
    uint64_t now_ms;
    struct rig_entry open;
    struct buffer entries; /* struct rig_entry, from index 1 on. */
    struct buffer clients, loading;
    uint64_t last_connection, last_check;
    size_t warnings, holds, foreseen;
    struct problem event; /* The latest. */

    /* For tests to set. */
    bool unmirrored; /* For large states. */
    bool full;       /* The log has no room. */
    uint32_t short_of_disk;
};

struct rig_delivery {
    uint64_t consumer, tag;
    struct envelope envelope;
    struct slice topic;
    struct message message;
    struct buffer bytes;
};

struct rig_client {
    struct rig *rig;
    struct caller caller;
    const char *name;
    uint64_t attempt, next_number, next_answer, last_tag, last_consumer;
    bool attached;
    bool deaf; /* Frames for it are lost. */

    /* The latest answer or result. */
    enum refusal refusal;
    struct buffer answer;
    /* The latest notice. */
    enum consumer_state state;
    size_t notices, noticed_tags;

    struct buffer deliveries; /* Pointers to all that have come. */
    size_t taken;
};

struct rig *rig_new(void);
void rig_free(struct rig *rig);
/* A cmocka test whose state is a new rig. */
int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

/* Seals and applies the open entry, if there is one. */
bool rig_commit(struct rig *rig);
/* One step of the planner, then a commit and any reads. False if there was nothing to do. */
bool rig_turn(struct rig *rig);
/* Turns until there is nothing more to do at this time. */
void rig_run(struct rig *rig);
/* Lets time pass, stopping at each timer. */
void rig_advance(struct rig *rig, uint64_t ms);
/* Loses the open entry and all connections, and goes on from a snapshot with a new leader. */
void rig_fail_over(struct rig *rig);
/* Makes the next read of each entry wait. */
void rig_chill(struct rig *rig);
size_t rig_entry_count(const struct rig *rig);
struct slice rig_record(const struct rig *rig, uint64_t ref);
/* The chunks of a snapshot, each as put_bytes, and its live references. Thaws it. */
void rig_dump(struct fsm_frozen *frozen, size_t size, struct buffer *chunks, struct buffer *live);

/* The rig frees its clients. */
struct rig_client *rig_connect(struct rig *rig, const char *name);
void rig_disconnect(struct rig_client *client, bool by_client);
/* On a new connection. False if the session is gone. */
bool rig_resume(struct rig_client *client);

/* Logs the next request without committing it, and releases `operation`. */
void rig_submit(struct rig_client *client, enum frame_type type, struct buffer *operation);
/* Also runs, and gives the latest refusal. */
enum refusal rig_request(struct rig_client *client, enum frame_type type, struct buffer *operation);
/* An ADMIN or a QUERY, as the verb asks. Arguments are names and values, and then NULL. */
__attribute__((sentinel)) enum refusal rig_call(struct rig_client *client, const char *verb, ...);
enum refusal rig_call_encoded(struct rig_client *client, const struct call *call);
/* The next delivery that has come, or NULL. It lasts as long as the rig. */
const struct rig_delivery *rig_take(struct rig_client *client);

#endif
