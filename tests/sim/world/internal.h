/* What the parts of the simulated world share. */
#ifndef TESTS_SIM_WORLD_INTERNAL_H
#define TESTS_SIM_WORLD_INTERNAL_H

#include "tests/sim/world/content.h"
#include "tests/sim/world/names.h"
#include "tests/sim/world/world.h"
#include "wire/base/alloc.h"
#include "wire/base/list.h"

/* Something due at a virtual time. */
struct event {
    void (*fire)(struct event *event);
    /* The process that it runs in, and waits for while that is paused; NULL for the network's. */
    struct machine *process;
    size_t position; /* In the schedule, counted from 1; 0 when it is not there. */
    struct list parked;
};

struct scheduled_event {
    uint64_t at_us, order;
    struct event *event;
};

struct world {
    struct world_settings settings;
    uint64_t now_us, random_state, trace, events_scheduled;
    struct scheduled_event *schedule; /* A binary heap, from index 1. */
    size_t schedule_size, schedule_capacity;
    struct list machines, dying;
    struct list connections, unused_connections;
    struct world_count *counts;
    size_t count_size;
};

struct sim_job_queue {
    struct io_job *first, *last;
    struct event event;
};

struct disk {
    struct disk_settings settings;
    struct disk_counts counts;
    struct names names;
    struct list files;
    unsigned stop_in;
    enum machine_stop stop_how;
};

struct io {
    struct machine *machine;
};

/* DYING is the time between the end of all effects and the program's `stop`. */
enum machine_state { MACHINE_STOPPED, MACHINE_RUNNING, MACHINE_DYING };

/* Whose code is on the stack. */
enum machine_activity { IN_NOTHING, IN_START_OR_STOP, IN_LOOP, IN_JOB };

struct machine {
    struct io io;
    struct world *world;
    struct list link, dying_link;
    char *address, *failure;
    struct machine_program program;
    void *context;
    enum machine_state state;
    enum machine_activity activity;
    bool started, paused, powerless;
    uint64_t monotonic_offset_us;
    int64_t skew_ms;
    struct io_memory memory;
    size_t number;
    struct buffer blocked; /* A flag for each machine, by number. */
    struct list parked, timers, soon, streams;
    struct event turn_end;
    struct sim_job_queue lanes[IO_LANES], finished;
    struct disk disk;
};

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* world.c */
void event_init(struct event *event, void (*fire)(struct event *), struct machine *process);
/* In place of any earlier time. */
void event_set(struct world *world, struct event *event, uint64_t delay_us);
/* Keeps an earlier setting. */
void event_ensure(struct world *world, struct event *event, uint64_t delay_us);
void event_cancel(struct world *world, struct event *event);
void trace_bytes(struct world *world, struct slice bytes);
void require(bool holds, const char *rule);

/* machine.c */
/* Ends all effects now; machine_settle does the rest. */
void machine_halt(struct machine *machine, enum machine_stop how);
void machine_settle(struct machine *machine);
void machine_free(struct machine *machine);
/* The machine of a call that is for the loop only. */
struct machine *loop_machine(struct io *io);

/* loop.c */
void loop_init(struct machine *machine);
void loop_interrupt_jobs(struct machine *machine, enum machine_stop how);
void loop_cancel(struct machine *machine);

/* stream.c */
void streams_halt(struct machine *machine, enum machine_stop how);
void streams_forget(struct machine *machine);
void connections_free(struct list *connections);

/* disk.c */
void disk_init(struct machine *machine);
void disk_lose_power(struct machine *machine);
void disk_close_files(struct machine *machine);
void disk_forget_files(struct machine *machine);

#endif
