/* A machine's life, its clocks and its log. */
#include "tests/sim/world/internal.h"
#include "wire/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD_EPOCH_MS INT64_C(1800000000000)

struct machine *machine_new(struct world *world, const char *address,
                            const struct machine_program *program, void *context)
{
    struct machine *machine = must_alloc(sizeof *machine);
    machine->io.machine = machine;
    machine->world = world;
    machine->address = must_copy(address, strlen(address));
    if (program != NULL)
        machine->program = *program;
    machine->context = context;
    if (!list_empty(&world->machines))
        machine->number = CONTAINER_OF(world->machines.previous, struct machine, link)->number + 1;
    list_init(&machine->link);
    list_init(&machine->dying_link);
    list_init(&machine->parked);
    list_init(&machine->streams);
    list_append(&world->machines, &machine->link);
    loop_init(machine);
    disk_init(machine);
    return machine;
}

void machine_free(struct machine *machine)
{
    disk_wipe(machine);
    disk_forget_files(machine);
    buffer_release(&machine->blocked);
    free(machine->address);
    free(machine->failure);
    free(machine);
}

struct io *machine_io(struct machine *machine)
{
    return &machine->io;
}

void machine_set_address(struct machine *machine, const char *address)
{
    free(machine->address);
    machine->address = must_copy(address, strlen(address));
}

const char *machine_address(const struct machine *machine)
{
    return machine->address;
}

bool machine_running(const struct machine *machine)
{
    return machine->state == MACHINE_RUNNING;
}

bool machine_powerless(const struct machine *machine)
{
    return machine->powerless;
}

const char *machine_failure(const struct machine *machine)
{
    return machine->failure;
}

bool machine_boot(struct machine *machine)
{
    machine_settle(machine);
    require(machine->state == MACHINE_STOPPED, "only a stopped machine boots");
    world_log(machine->world, "%s boots", machine->address);
    streams_forget(machine);
    disk_forget_files(machine);
    free(machine->failure);
    machine->failure = NULL;
    machine->state = MACHINE_RUNNING;
    machine->started = true;
    machine->powerless = false;
    machine->monotonic_offset_us = world_between(machine->world, 1000000, UINT64_C(1000000000000));
    machine->activity = IN_START_OR_STOP;
    if (machine->program.start != NULL)
        machine->program.start(machine->context, &machine->io);
    machine->activity = IN_NOTHING;
    machine_settle(machine);
    return machine_running(machine);
}

void machine_halt(struct machine *machine, enum machine_stop how)
{
    if (machine->state == MACHINE_RUNNING)
        world_log(machine->world, "%s %s", machine->address,
                  how == STOP_KILL ? "stops" : "loses power");
    machine->state = MACHINE_DYING;
    machine->disk.stop_in = 0;
    list_append(&machine->world->dying, &machine->dying_link);
    streams_halt(machine, how);
    if (how == STOP_POWER_CUT) {
        machine->powerless = true;
        disk_lose_power(machine);
    }
}

void machine_settle(struct machine *machine)
{
    if (machine->state != MACHINE_DYING || machine->activity != IN_NOTHING)
        return;
    machine->activity = IN_START_OR_STOP;
    loop_cancel(machine);
    disk_close_files(machine);
    bool started = machine->started;
    machine->started = false;
    if (started && machine->program.stop != NULL)
        machine->program.stop(machine->context);
    machine->activity = IN_NOTHING;
    machine->paused = false;
    machine->state = MACHINE_STOPPED;
    list_remove(&machine->dying_link);
}

void machine_stop(struct machine *machine, enum machine_stop how)
{
    if (machine_running(machine) && machine->activity == IN_NOTHING && !machine->paused)
        loop_interrupt_jobs(machine, how);
    machine_halt(machine, how);
    machine_settle(machine);
}

void machine_stop_after(struct machine *machine, unsigned count, enum machine_stop how)
{
    machine->disk.stop_in = count;
    machine->disk.stop_how = how;
}

void machine_pause(struct machine *machine, bool paused)
{
    machine->paused = paused && machine_running(machine);
    if (machine->paused)
        return;
    LIST_EACH(link, &machine->parked)
    {
        event_set(machine->world, CONTAINER_OF(link, struct event, parked),
                  world_between(machine->world, 0, 50));
    }
}

void machine_set_clock(struct machine *machine, int64_t skew_ms)
{
    machine->skew_ms = skew_ms;
}

void machine_set_memory(struct machine *machine, struct io_memory memory)
{
    machine->memory = memory;
}

struct io_memory io_measure_memory(struct io *io)
{
    struct io_memory memory = loop_machine(io)->memory;
    memory.limit_bytes = memory.limit_bytes != 0 ? memory.limit_bytes : UINT64_C(16) << 30;
    return memory;
}

void io_release_memory(struct io *io)
{
    (void)io;
}

struct machine *loop_machine(struct io *io)
{
    require(io->machine->activity != IN_JOB, "a job's work calls only the file functions");
    return io->machine;
}

uint64_t io_monotonic_us(struct io *io)
{
    struct machine *machine = loop_machine(io);
    return machine->world->now_us + machine->monotonic_offset_us;
}

uint64_t io_wall_ms(struct io *io)
{
    struct machine *machine = loop_machine(io);
    return (uint64_t)(WORLD_EPOCH_MS + machine->skew_ms) + machine->world->now_us / 1000;
}

void io_random(struct io *io, void *bytes, size_t size)
{
    struct world *world = loop_machine(io)->world;
    for (size_t done = 0; done < size; done += 8) {
        uint8_t word[8];
        store_u64(word, world_between(world, 0, UINT64_MAX));
        memcpy((uint8_t *)bytes + done, word, smaller(size - done, sizeof word));
    }
}

void io_log(struct io *io, enum io_level level, const char *format, ...)
{
    static const char *const levels[] = {"debug", "info", "warning", "error"};
    struct machine *machine = loop_machine(io);
    const struct world_settings *settings = &machine->world->settings;
    if (!settings->verbose && settings->logged == NULL)
        return;
    char line[900];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_make_printable(line);
    world_log(machine->world, "%s %s: %s", machine->address, levels[level], line);
    if (settings->logged != NULL && machine->state != MACHINE_DYING)
        settings->logged(settings->context, machine, level, line);
}

void io_fail(struct io *io, const char *format, ...)
{
    struct machine *machine = loop_machine(io);
    if (machine->state == MACHINE_DYING)
        return;
    char line[900];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    world_log(machine->world, "%s fails: %s", machine->address, line);
    free(machine->failure);
    machine->failure = must_copy(line, strlen(line));
    machine_halt(machine, STOP_KILL);
}

void io_reached(struct io *io, const char *name)
{
    struct machine *machine = io->machine;
    const struct world_settings *settings = &machine->world->settings;
    if (machine->state == MACHINE_DYING)
        return;
    world_count(machine->world, name);
    world_log(machine->world, "%s reached: %s", machine->address, name);
    if (settings->reached != NULL)
        settings->reached(settings->context, machine, name);
}
