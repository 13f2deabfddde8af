/* Virtual time, randomness and the schedule of events. */
#include "tests/sim/world/internal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

void require(bool holds, const char *rule)
{
    if (holds)
        return;
    fprintf(stderr, "a rule of the simulated world was broken: %s\n", rule);
    abort();
}

static uint64_t scramble(uint64_t value)
{
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

struct world *world_new(uint64_t seed)
{
    struct world *world = must_alloc(sizeof *world);
    const char *verbose = getenv("SIM_VERBOSE");
    world->settings = (struct world_settings){
        .verbose = verbose != NULL && strcmp(verbose, "1") == 0,
        .latency_min_us = 50,
        .latency_max_us = 300,
        .split_percent = 10,
        .window_bytes = 256 << 10,
        .give_up_ms = 20000,
    };
    world->random_state = scramble(seed);
    list_init(&world->machines);
    list_init(&world->dying);
    list_init(&world->connections);
    list_init(&world->unused_connections);
    return world;
}

void world_free(struct world *world)
{
    LIST_EACH(link, &world->machines)
    {
        struct machine *machine = CONTAINER_OF(link, struct machine, link);
        machine_halt(machine, STOP_KILL);
        machine_settle(machine);
    }
    connections_free(&world->connections);
    connections_free(&world->unused_connections);
    LIST_EACH(link, &world->machines)
    {
        machine_free(CONTAINER_OF(link, struct machine, link));
    }
    free(world->schedule);
    free(world->counts);
    free(world);
}

struct world_settings *world_settings(struct world *world)
{
    return &world->settings;
}

uint64_t world_now_us(const struct world *world)
{
    return world->now_us;
}

uint64_t world_between(struct world *world, uint64_t low, uint64_t high)
{
    require(low <= high, "a range starts at its lower end");
    world->random_state += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t value = scramble(world->random_state), span = high - low + 1;
    return span == 0 ? value : low + value % span;
}

bool world_chance(struct world *world, unsigned percent)
{
    return world_between(world, 0, 99) < percent;
}

void trace_bytes(struct world *world, struct slice bytes)
{
    world->trace = XXH3_64bits_withSeed(bytes.data, bytes.size, 0) ^ scramble(world->trace);
}

uint64_t world_trace(const struct world *world)
{
    return world->trace;
}

void world_log(struct world *world, const char *format, ...)
{
    if (!world->settings.verbose)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%3" PRIu64 ".%06" PRIu64 " %s\n", world->now_us / 1000000,
            world->now_us % 1000000, line);
}

static struct world_count *find_count(const struct world *world, const char *name)
{
    for (size_t i = 0; i < world->count_size; i++)
        if (world->counts[i].name == name)
            return &world->counts[i];
    for (size_t i = 0; i < world->count_size; i++)
        if (strcmp(world->counts[i].name, name) == 0)
            return &world->counts[i];
    return NULL;
}

void world_count(struct world *world, const char *name)
{
    struct world_count *count = find_count(world, name);
    if (count == NULL) {
        world->counts = must_realloc(world->counts, (world->count_size + 1) * sizeof *count);
        count = &world->counts[world->count_size++];
        *count = (struct world_count){.name = name};
    }
    count->times++;
}

uint64_t world_reached(const struct world *world, const char *name)
{
    const struct world_count *count = find_count(world, name);
    return count ? count->times : 0;
}

const struct world_count *world_counts(const struct world *world, size_t *count)
{
    *count = world->count_size;
    return world->counts;
}

static bool comes_before(const struct scheduled_event *a, const struct scheduled_event *b)
{
    return a->at_us != b->at_us ? a->at_us < b->at_us : a->order < b->order;
}

static void place_at(struct world *world, size_t position, struct scheduled_event scheduled)
{
    world->schedule[position] = scheduled;
    scheduled.event->position = position;
}

/* Fills the hole at `position`, moving it up or down the heap to where the event belongs. */
static void fill_hole(struct world *world, size_t position, struct scheduled_event scheduled)
{
    struct scheduled_event *schedule = world->schedule;
    for (; position > 1 && comes_before(&scheduled, &schedule[position / 2]); position /= 2)
        place_at(world, position, schedule[position / 2]);
    for (size_t child = 2 * position; child <= world->schedule_size; position = child, child *= 2) {
        if (child < world->schedule_size && comes_before(&schedule[child + 1], &schedule[child]))
            child++;
        if (!comes_before(&schedule[child], &scheduled))
            break;
        place_at(world, position, schedule[child]);
    }
    place_at(world, position, scheduled);
}

void event_init(struct event *event, void (*fire)(struct event *), struct machine *process)
{
    *event = (struct event){.fire = fire, .process = process};
    list_init(&event->parked);
}

void event_set(struct world *world, struct event *event, uint64_t delay_us)
{
    list_remove(&event->parked);
    if (world->schedule_size + 1 >= world->schedule_capacity) {
        world->schedule_capacity = 2 * world->schedule_capacity + 64;
        world->schedule =
            must_realloc(world->schedule, world->schedule_capacity * sizeof *world->schedule);
    }
    struct scheduled_event scheduled = {world->now_us + delay_us, world->events_scheduled++, event};
    fill_hole(world, event->position ? event->position : ++world->schedule_size, scheduled);
}

void event_ensure(struct world *world, struct event *event, uint64_t delay_us)
{
    if (event->position == 0 && list_empty(&event->parked))
        event_set(world, event, delay_us);
}

void event_cancel(struct world *world, struct event *event)
{
    list_remove(&event->parked);
    size_t position = event->position;
    if (position == 0)
        return;
    event->position = 0;
    struct scheduled_event last = world->schedule[world->schedule_size--];
    if (position <= world->schedule_size)
        fill_hole(world, position, last);
}

static void tidy(struct world *world)
{
    while (!list_empty(&world->dying))
        machine_settle(CONTAINER_OF(world->dying.next, struct machine, dying_link));
    connections_free(&world->unused_connections);
}

static void fire_next(struct world *world)
{
    struct event *event = world->schedule[1].event;
    struct machine *process = event->process;
    world->now_us = world->schedule[1].at_us;
    world->trace = scramble(world->trace + world->now_us);
    event_cancel(world, event);
    if (process == NULL) {
        event->fire(event);
    } else if (process->paused) {
        list_append(&process->parked, &event->parked);
    } else {
        process->activity = IN_LOOP;
        event->fire(event);
        process->activity = IN_NOTHING;
    }
}

bool world_run_until(struct world *world, bool (*done)(void *context), void *context,
                     uint64_t limit_ms)
{
    uint64_t end_us = world->now_us + limit_ms * 1000;
    for (;;) {
        tidy(world);
        if (done(context))
            return true;
        if (!list_empty(&world->dying))
            continue;
        if (world->schedule_size == 0 || world->schedule[1].at_us > end_us)
            break;
        fire_next(world);
    }
    world->now_us = end_us;
    return done(context);
}

static bool never(void *context)
{
    (void)context;
    return false;
}

void world_run_for(struct world *world, uint64_t duration_ms)
{
    world_run_until(world, never, NULL, duration_ms);
}
