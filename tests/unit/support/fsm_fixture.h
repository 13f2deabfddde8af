/* A state machine and its planner on a log in memory, and clients that talk to them. After every
 * entry a second replica is loaded from a snapshot, and must then follow the first exactly. */
#ifndef TESTS_UNIT_SUPPORT_FSM_FIXTURE_H
#define TESTS_UNIT_SUPPORT_FSM_FIXTURE_H

#include "fsm/leader/records.h"
#include "wire/base/problem.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FIXTURE_START_MS 1800000000000ULL

struct fixture_entry {
    struct buffer bytes, slices;
    bool cold; /* Its next read is pending. */
};

struct fsm_fixture {
    struct fsm *fsm, *mirror;
    struct planner *planner;
    uint64_t now_ms;
    struct fixture_entry open;
    struct buffer entries; /* struct fixture_entry, from index 1 on. */
    struct buffer clients, loading;
    uint64_t last_connection, last_check;
    size_t reads; /* Of records, by the planner. */
    size_t warnings, holds, reads_ahead;
    struct problem event; /* The latest. */

    /* For tests to set. */
    bool unmirrored;      /* For large states. */
    uint64_t damaged_ref; /* Reading this record gives `damage`. */
    enum record_state damage;
    bool full; /* The log has no room. */
    uint32_t short_of_disk;
    uint64_t spare_bytes;
    struct log_room room;
    uint32_t common_version; /* What all members report. */
};

struct fixture_delivery {
    uint64_t consumer, tag;
    struct envelope envelope;
    struct slice topic;
    struct message message;
    struct buffer bytes;
};

struct fixture_client {
    struct fsm_fixture *fixture;
    struct caller caller;
    const char *name;
    uint64_t attempt, next_number, next_answer, last_tag, last_consumer;
    bool attached;
    bool gateway; /* For its next attach. */
    bool deaf;    /* Frames for it are lost. */

    /* The latest answer or result. */
    enum refusal refusal;
    struct buffer answer;
    /* The latest notice. */
    enum consumer_state state;
    size_t notices, noticed_tags;

    struct buffer deliveries; /* Pointers to all that have come. */
    size_t taken;
};

struct fsm_fixture *fixture_new(void);
struct fsm_fixture *fixture_new_at(enum cluster_version version);
void fixture_free(struct fsm_fixture *fixture);
/* A cmocka test whose state is a new fixture. */
int fixture_setup(void **state);
int fixture_teardown(void **state);
#define FIXTURE_TEST(name) cmocka_unit_test_setup_teardown(name, fixture_setup, fixture_teardown)

/* Seals and applies the open entry, if there is one. */
bool fixture_commit(struct fsm_fixture *fixture);
/* Runs a step of the planner, then a commit and any reads. False if there was nothing to do. */
bool fixture_turn(struct fsm_fixture *fixture);
/* Turns until there is nothing more to do at this time. */
void fixture_run(struct fsm_fixture *fixture);
/* Lets time pass, stopping at each timer. */
void fixture_advance(struct fsm_fixture *fixture, uint64_t ms);
/* Loses the open entry and all connections, and goes on from a snapshot with a new leader. */
void fixture_fail_over(struct fsm_fixture *fixture);
/* Makes the next read of each entry wait. */
void fixture_empty_cache(struct fsm_fixture *fixture);
size_t fixture_entry_count(const struct fsm_fixture *fixture);
struct slice fixture_record(const struct fsm_fixture *fixture, uint64_t ref);
/* The chunks of a snapshot, each as put_bytes, and its live references. Thaws it. */
void fixture_dump(struct fsm_frozen *frozen, size_t size, struct buffer *chunks,
                  struct buffer *live);

/* The fixture frees its clients. */
struct fixture_client *fixture_connect(struct fsm_fixture *fixture, const char *name);
void fixture_disconnect(struct fixture_client *client, bool by_client);
/* On a new connection. False if the session is gone. */
bool fixture_resume(struct fixture_client *client);

/* Logs the next request without committing it, and releases `operation`. */
void fixture_submit(struct fixture_client *client, enum frame_type type, struct buffer *operation);
/* Also runs, and gives the latest refusal. */
enum refusal fixture_request(struct fixture_client *client, enum frame_type type,
                             struct buffer *operation);
/* An ADMIN or a QUERY, as the verb asks. Arguments are names and values, and then NULL. */
__attribute__((sentinel)) enum refusal fixture_call(struct fixture_client *client, const char *verb,
                                                    ...);
enum refusal fixture_call_encoded(struct fixture_client *client, const struct call *call);
/* The next delivery that has come, or NULL. It lasts as long as the fixture. */
const struct fixture_delivery *fixture_take(struct fixture_client *client);

#endif
