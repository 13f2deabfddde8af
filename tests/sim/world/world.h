/* A simulated world that implements raft/io.h: machines, their disks and the network between them,
 * in one thread and in virtual time. All randomness comes from the seed, so a run replays exactly.
 *
 *     struct world *world = world_new(seed);
 *     struct machine *a = machine_new(world, "a:7400", &program, &node);
 *     machine_boot(a);
 *     assert_true(world_run_until(world, has_leader, &node, 5000));
 *     machine_stop(a, STOP_POWER_CUT);
 *     machine_boot(a);
 *     world_free(world);
 *
 * Test code may call anything here or in io.h between runs. Breaking a rule of io.h, such as using
 * a file on the loop or IO_DIRECT out of alignment, aborts. */
#ifndef TESTS_SIM_WORLD_WORLD_H
#define TESTS_SIM_WORLD_WORLD_H

#include "raft/io.h"

struct world;
struct machine;

/* ---- The world ---- */

/* May be changed at any time. A new world has a quick network that splits bytes now and then. */
struct world_settings {
    bool verbose; /* Prints io_log lines and faults to stderr. SIM_VERBOSE=1 sets it too. */
    uint32_t latency_min_us, latency_max_us;
    uint32_t split_percent; /* Of arrivals that bring only some of the bytes in flight. */
    uint32_t window_bytes;  /* What the kernels hold of one direction of a connection. */
    uint32_t give_up_ms;    /* A connection that cannot reach its other end for so long breaks. */
    /* Called for each io_reached and io_log. Either may be NULL. */
    void (*reached)(void *context, struct machine *machine, const char *name);
    void (*logged)(void *context, struct machine *machine, enum io_level level, const char *line);
    void *context;
};

struct world *world_new(uint64_t seed);
/* Stops the machines that still run. */
void world_free(struct world *world);
struct world_settings *world_settings(struct world *world);

uint64_t world_now_us(const struct world *world);
void world_run_for(struct world *world, uint64_t duration_ms);
/* Asks `done` before each event. False if `limit_ms` pass first. */
bool world_run_until(struct world *world, bool (*done)(void *context), void *context,
                     uint64_t limit_ms);

/* From `low` to `high`, both included. */
uint64_t world_between(struct world *world, uint64_t low, uint64_t high);
bool world_chance(struct world *world, unsigned percent);

/* A hash of every event, byte sent and byte written so far. */
uint64_t world_trace(const struct world *world);
/* Adds a line to the verbose log. */
__attribute__((format(printf, 2, 3))) void world_log(struct world *world, const char *format, ...);

/* Counts of io_reached, and of the world's own faults, whose names start with "fault: ". */
struct world_count {
    const char *name;
    uint64_t times;
};

/* `name` is a literal. */
void world_count(struct world *world, const char *name);
uint64_t world_reached(const struct world *world, const char *name);
const struct world_count *world_counts(const struct world *world, size_t *count);

/* ---- Machines ---- */

/* The one process of a machine. Any member may be NULL. */
struct machine_program {
    /* Before the loop starts, so it may use files. */
    void (*start)(void *context, struct io *io);
    /* A connection to the machine's address: call io_set_handler or io_close. NULL refuses all. */
    void (*accept)(void *context, struct io_stream *stream);
    /* Once for each start, however it ends: jobs are cancelled, and streams and files closed. */
    void (*stop)(void *context);
};

enum machine_stop {
    STOP_KILL,      /* Connections close, and unsynced changes stay in the page cache. */
    STOP_POWER_CUT, /* Connections fall silent, and unsynced changes meet their `power_loss`. */
};

/* Not running, with an empty disk. `address` and `program` are copied; `program` may be NULL. */
struct machine *machine_new(struct world *world, const char *address,
                            const struct machine_program *program, void *context);
/* The same for the machine's whole life. Its files may be used while the machine is stopped. */
struct io *machine_io(struct machine *machine);
const char *machine_address(const struct machine *machine);
/* New connections find it here from now on. */
void machine_set_address(struct machine *machine, const char *address);
/* Of a machine that is not running. False if it stopped again during `start`. */
bool machine_boot(struct machine *machine);
/* A job under way does some of its work first. From inside one of the machine's own callbacks,
 * `stop` follows once that returns. A stopped machine can still lose its power. */
void machine_stop(struct machine *machine, enum machine_stop how);
/* Stops the machine in place of its `count`th change to the disk from now (a write, truncation,
 * sync or change of a name), counting from 1. Every file call fails from then until `stop` has run,
 * which it has by the next run, boot or machine_stop. A stop disarms it, and so does 0. */
void machine_stop_after(struct machine *machine, unsigned count, enum machine_stop how);
bool machine_running(const struct machine *machine);
/* From a power cut until the next boot. */
bool machine_powerless(const struct machine *machine);
/* The line given to io_fail since the last boot, or NULL. */
const char *machine_failure(const struct machine *machine);
/* Like SIGSTOP: its kernel and clocks go on. */
void machine_pause(struct machine *machine, bool paused);
/* How far its wall clock is ahead of the true one. */
void machine_set_clock(struct machine *machine, int64_t skew_ms);
/* What io_measure_memory reports. A limit of 0 is an ample one. */
void machine_set_memory(struct machine *machine, struct io_memory memory);

/* ---- Disks ---- */

enum power_loss {
    LOSE_SOME, /* Writes are dropped, torn at 512 bytes or reordered, and so are changed names. */
    LOSE_ALL,
    LOSE_NONE,
};

/* May be changed at any time. */
struct disk_settings {
    uint32_t job_min_us, job_max_us; /* How long a job takes. */
    uint64_t capacity_bytes;         /* Growing past it gives -ENOSPC. */
    enum power_loss power_loss;
    /* Above IO_BLOCK, a power cut also destroys the rest of each sector that was being written. */
    uint32_t sector_bytes;
    int read_error; /* If not 0, every read gives this. */
    /* If not 0, counts down with each such call, and the one that brings it to 0 gives -EIO. A
     * failed write writes a part; a failed sync of a file loses as a power cut does. */
    unsigned fail_write_in, fail_sync_in, fail_read_in;
    bool fails_as_full; /* Those writes and syncs give -ENOSPC, as with delayed allocation. */
    bool lane_stalled[IO_LANES]; /* No job of that lane does its work meanwhile. */
};

struct disk_counts {
    uint64_t reads, writes, syncs, bytes_read, bytes_written;
};

struct disk_settings *disk_settings(struct machine *machine);
struct disk_counts disk_counts(const struct machine *machine);
uint64_t disk_used_bytes(const struct machine *machine);
/* Of a machine that is not running. */
void disk_wipe(struct machine *machine);
/* The name of the `index`th file, those in folders included, or NULL past the last. */
const char *disk_file_name(const struct machine *machine, size_t index);
/* A file's content, to read or damage in place, or NULL. It lasts until the file is removed. */
struct buffer *disk_file(struct machine *machine, const char *name);
/* Flips one bit of the byte at `offset`. */
void disk_corrupt(struct machine *machine, const char *name, uint64_t offset);
/* Reading the block at `offset` gives -EIO until the block is written again. */
void disk_break_block(struct machine *machine, const char *name, uint64_t offset);

/* ---- The network ---- */

/* The machine at the other end of an accepted stream. */
struct machine *net_peer(const struct io_stream *stream);
/* What has reached the stream's host and has not been consumed. For a program's `stop`. */
struct slice net_unread(struct io_stream *stream);
/* Holds back whatever `from` sends to `to`, new connections included, until it is unblocked or the
 * connection gives up. */
void net_block(struct machine *from, struct machine *to, bool blocked);
/* Blocks both ways between this machine and every other. */
void net_isolate(struct machine *machine, bool isolated);
/* Ends all blocks and stalls. */
void net_heal(struct world *world);
/* Resets every connection between the two; bytes in flight are lost. `b` may be NULL for any. */
void net_cut(struct machine *a, struct machine *b);
/* Resets a random connection, or stalls one direction of it. */
void net_cut_one(struct world *world);
void net_stall_one(struct world *world, uint64_t duration_ms);

#endif
