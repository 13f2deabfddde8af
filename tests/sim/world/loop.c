/* Timers and jobs. */
#include "tests/sim/world/internal.h"

#include <errno.h>
#include <stdlib.h>

enum {
    TURN_MAX_US = 40,
    STALLED_LANE_POLL_US = 5000,
    INTERRUPTED_CHANGES_MAX = 6,
};

#define TIMER_MAX_MS (UINT64_C(1) << 50)

struct io_timer {
    struct machine *machine;
    void (*fire)(void *context);
    void *context;
    struct event event;
    struct list link; /* In the machine's `timers` or `soon` while set. */
};

static void fire_timer(struct event *event)
{
    struct io_timer *timer = CONTAINER_OF(event, struct io_timer, event);
    list_remove(&timer->link);
    timer->fire(timer->context);
}

static void end_turn(struct event *event)
{
    struct machine *machine = event->process;
    struct list due;
    list_init(&due);
    list_splice(&due, &machine->soon);
    while (!list_empty(&due) && machine_running(machine))
        fire_timer(&CONTAINER_OF(due.next, struct io_timer, link)->event);
    list_splice(&machine->soon, &due);
}

struct io_timer *io_timer_new(struct io *io, void (*fire)(void *context), void *context)
{
    struct io_timer *timer = must_alloc(sizeof *timer);
    *timer = (struct io_timer){.machine = loop_machine(io), .fire = fire, .context = context};
    event_init(&timer->event, fire_timer, timer->machine);
    list_init(&timer->link);
    return timer;
}

static void unset_timer(struct io_timer *timer)
{
    if (list_empty(&timer->link))
        return;
    list_remove(&timer->link);
    event_cancel(timer->machine->world, &timer->event);
}

void io_timer_set(struct io_timer *timer, uint64_t at_ms)
{
    struct machine *machine = loop_machine(&timer->machine->io);
    struct world *world = machine->world;
    if (at_ms > TIMER_MAX_MS || !machine_running(machine)) {
        unset_timer(timer);
    } else if (at_ms == IO_SOON) {
        event_cancel(world, &timer->event);
        list_append(&machine->soon, &timer->link);
        event_ensure(world, &machine->turn_end, world_between(world, 1, TURN_MAX_US));
    } else {
        uint64_t now_us = io_monotonic_us(&machine->io);
        uint64_t wait_us = at_ms * 1000 > now_us ? at_ms * 1000 - now_us : 0;
        list_append(&machine->timers, &timer->link);
        event_set(world, &timer->event, wait_us + world_between(world, 1, TURN_MAX_US));
    }
}

void io_timer_free(struct io_timer *timer)
{
    if (timer == NULL)
        return;
    unset_timer(timer);
    free(timer);
}

static void push_job(struct sim_job_queue *queue, struct io_job *job)
{
    job->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = job;
    queue->last = job;
}

static struct io_job *pop_job(struct sim_job_queue *queue)
{
    struct io_job *job = queue->first;
    queue->first = job->next;
    return job;
}

static void schedule_lane(struct machine *machine, struct sim_job_queue *lane)
{
    const struct disk_settings *disk = &machine->disk.settings;
    if (lane->first != NULL && machine_running(machine))
        event_ensure(machine->world, &lane->event,
                     world_between(machine->world, disk->job_min_us, disk->job_max_us));
}

static void do_work(struct machine *machine, struct sim_job_queue *lane)
{
    enum machine_activity activity = machine->activity;
    struct io_job *job = pop_job(lane);
    machine->activity = IN_JOB;
    job->work(job, &machine->io);
    machine->activity = activity;
    push_job(&machine->finished, job);
}

static void run_lane(struct event *event)
{
    struct machine *machine = event->process;
    struct world *world = machine->world;
    struct sim_job_queue *lane = CONTAINER_OF(event, struct sim_job_queue, event);
    if (machine->disk.settings.lane_stalled[lane - machine->lanes]) {
        event_set(world, event, STALLED_LANE_POLL_US);
        return;
    }
    do_work(machine, lane);
    event_ensure(world, &machine->finished.event,
                 world_between(world, 1, 1 + machine->disk.settings.job_max_us / 4));
    schedule_lane(machine, lane);
}

static void report_finished(struct event *event)
{
    struct machine *machine = event->process;
    while (machine->finished.first != NULL && machine_running(machine)) {
        struct io_job *job = pop_job(&machine->finished);
        job->done(job, false);
    }
}

void io_run(struct io *io, enum io_lane lane, struct io_job *job)
{
    struct machine *machine = loop_machine(io);
    require(machine->started, "jobs run only between a machine's boot and its stop");
    push_job(&machine->lanes[lane], job);
    schedule_lane(machine, &machine->lanes[lane]);
}

/* Half of all writes go each way, so that every seed runs both. */
bool io_can_write_synced(struct io *io)
{
    return world_between(loop_machine(io)->world, 0, 1) == 0;
}

static void write_and_sync(struct io_job *job, struct io *io)
{
    struct io_synced_write *write = CONTAINER_OF(job, struct io_synced_write, job);
    write->error = io_write(write->file, write->offset, write->parts, write->count);
    if (write->error == 0)
        write->error = io_sync(write->file);
    if (write->error != 0 && write->error != -EIO)
        write->error = -EAGAIN;
    (void)io;
}

void io_write_synced(struct io *io, struct io_synced_write *write)
{
    write->job.work = write_and_sync;
    io_run(io, IO_LANE_LOG, &write->job);
}

void loop_init(struct machine *machine)
{
    list_init(&machine->timers);
    list_init(&machine->soon);
    event_init(&machine->turn_end, end_turn, machine);
    event_init(&machine->finished.event, report_finished, machine);
    for (size_t lane = 0; lane < IO_LANES; lane++)
        event_init(&machine->lanes[lane].event, run_lane, machine);
}

void loop_interrupt_jobs(struct machine *machine, enum machine_stop how)
{
    struct world *world = machine->world;
    machine_stop_after(machine, (unsigned)world_between(world, 1, INTERRUPTED_CHANGES_MAX), how);
    size_t first = world_between(world, 0, IO_LANES - 1);
    for (size_t i = 0; i < IO_LANES && machine_running(machine); i++) {
        size_t lane = (first + i) % IO_LANES;
        if (machine->lanes[lane].first != NULL && !machine->disk.settings.lane_stalled[lane])
            do_work(machine, &machine->lanes[lane]);
    }
}

static bool cancel_jobs(struct machine *machine, struct sim_job_queue *queue)
{
    bool any = queue->first != NULL;
    event_cancel(machine->world, &queue->event);
    while (queue->first != NULL) {
        struct io_job *job = pop_job(queue);
        job->done(job, true);
    }
    return any;
}

void loop_cancel(struct machine *machine)
{
    event_cancel(machine->world, &machine->turn_end);
    list_splice(&machine->timers, &machine->soon);
    LIST_EACH(link, &machine->timers)
    {
        unset_timer(CONTAINER_OF(link, struct io_timer, link));
    }
    for (bool any = true; any;) {
        any = cancel_jobs(machine, &machine->finished);
        for (size_t lane = 0; lane < IO_LANES; lane++)
            any |= cancel_jobs(machine, &machine->lanes[lane]);
    }
}
