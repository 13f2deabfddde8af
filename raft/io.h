/* The seam: everything that raft/ and the serving logic of node/ know of disks, networks, clocks
 * and randomness. It has two implementations, chosen at link time: node/uv/ and tests/sim/.
 *
 * Callbacks run on the loop, and never from inside the call that asked for them. */
#ifndef RAFT_IO_H
#define RAFT_IO_H

#include "wire/base/bytes.h"

/* One node's view of the world. */
struct io;

/* ---- Clock, randomness and the log of events. Loop only. ---- */

uint64_t io_monotonic_us(struct io *io);
/* Since 1970. May be wrong, and may jump. */
uint64_t io_wall_ms(struct io *io);
/* Unpredictable on a real node. */
void io_random(struct io *io, void *bytes, size_t size);

static inline uint64_t io_monotonic_ms(struct io *io)
{
    return io_monotonic_us(io) / 1000;
}

enum io_level { IO_DEBUG, IO_INFO, IO_WARNING, IO_ERROR };

/* One line. Control characters are replaced. */
__attribute__((format(printf, 3, 4))) void io_log(struct io *io, enum io_level level,
                                                  const char *format, ...);

/* Stops the node, which exits with 1 and this line. The call returns, but nothing that follows has
 * an effect on disk or network, and no callback runs but cancelled jobs' `done`. The implementation
 * then closes all streams and files; their owners free their own memory and timers afterwards, and
 * closing a stream or file again at that point is allowed. A simulated crash ends the same way. */
__attribute__((format(printf, 2, 3))) void io_fail(struct io *io, const char *format, ...);

/* Says that a rare path was taken; `name` is a literal. The simulator counts them. */
void io_reached(struct io *io, const char *name);

/* ---- Memory. Loop only. ---- */

struct io_memory {
    uint64_t limit_bytes; /* The most that the system lets this process have. It may change. */
    uint64_t used_bytes;  /* Resident, and not backed by a file. */
};

struct io_memory io_measure_memory(struct io *io);
/* Hands freed memory back to the system, which may take some milliseconds. */
void io_release_memory(struct io *io);

/* ---- Timers ---- */

struct io_timer;

/* At the end of this turn of the loop, once the events at hand are handled. Set from a timer that
 * itself ran at the end of a turn, it means before the loop next sleeps, with a poll for events
 * between any two runs of the same timer. */
#define IO_SOON UINT64_C(0)
#define IO_NEVER UINT64_MAX

struct io_timer *io_timer_new(struct io *io, void (*fire)(void *context), void *context);
/* Fires once, at this monotonic time, in place of any earlier setting. */
void io_timer_set(struct io_timer *timer, uint64_t at_ms);
void io_timer_free(struct io_timer *timer);

/* ---- Streams: TCP connections. Loop only. ---- */

struct io_stream;

struct io_handler {
    /* Offers all bytes not yet consumed, and returns how many it consumes. The rest are offered
     * again with the next to arrive, so the handler bounds what it leaves. */
    size_t (*received)(void *context, struct slice bytes);
    /* Bytes had to wait, and now none do. May be NULL. */
    void (*drained)(void *context);
    /* The other end closed, or the connection broke or was never made. All received bytes have
     * been offered unless the stream was paused and broke. The owner still calls io_close. */
    void (*closed)(void *context);
};

/* Resolves "HOST:PORT" afresh and connects. Bytes may be sent at once. */
struct io_stream *io_connect(struct io *io, const char *address, const struct io_handler *handler,
                             void *context);
/* Gives a stream to a new owner, who is offered any unconsumed bytes. */
void io_set_handler(struct io_stream *stream, const struct io_handler *handler, void *context);
/* Hands the bytes to the kernel now, in one call, and keeps a copy of what it does not take. */
void io_send(struct io_stream *stream, const struct slice *parts, size_t count);
/* Bytes given to io_send that still wait. */
size_t io_unsent(const struct io_stream *stream);
/* Who is at the other end, for limits by source: an IPv4 address, or the /64 of an IPv6 one, since
 * one host can use all of that. Empty in the simulator. */
struct io_source {
    char text[48];
    char address[56]; /* Its whole HOST:PORT. */
};
struct io_source io_source(const struct io_stream *stream);
/* How many of all bytes given to io_send the other host has confirmed that it received. The count
 * may be too low, and may fall once the stream has broken. No callback announces a rise. */
uint64_t io_acknowledged(const struct io_stream *stream);
/* Ends this direction: the other end reads what the kernel took, and then the end of the stream.
 * Bytes that wait are dropped, and none may be sent. Bytes still arrive, but only to be ignored. */
void io_end_output(struct io_stream *stream);
/* While paused nothing is read or offered. Resuming offers the unconsumed bytes again. */
void io_pause(struct io_stream *stream, bool paused);
/* Frees the stream; no callback follows. Allowed inside its own callbacks. Bytes that the kernel
 * took still go out; those that wait are dropped. */
void io_close(struct io_stream *stream);

/* ---- Jobs: blocking work, off the loop ---- */

/* Each lane runs its jobs one at a time and in order, and lanes run beside one another. */
enum io_lane { IO_LANE_LOG, IO_LANE_READ, IO_LANE_BACKGROUND, IO_LANE_COMPUTE, IO_LANES };

struct io_job {
    /* On another thread. Calls only the file functions below, and touches only memory that the
     * loop leaves alone until `done`. */
    void (*work)(struct io_job *job, struct io *io);
    /* On the loop. If `cancelled`, the node has stopped and `work` may not have run: only free. */
    void (*done)(struct io_job *job, bool cancelled);
    struct io_job *next; /* The implementation's. */
};

void io_run(struct io *io, enum io_lane lane, struct io_job *job);

/* ---- Files: only in a job's `work`, or before the loop starts and after it ends ----
 *
 * Names are relative to the data directory, which exists and is locked, and may have one folder
 * in front. Failure is a negative errno. Content lasts through a power cut once io_sync returns,
 * and a name's creation, change or removal once io_sync_directory does. */

struct io_file;

enum { IO_BLOCK = 4096, IO_SECTOR_MAX = 64 << 10 };

/* How much the disk rewrites at once, and a power cut may therefore destroy around a write: a power
 * of two from IO_BLOCK to IO_SECTOR_MAX. May be called on the loop too. */
uint32_t io_sector_bytes(struct io *io);

enum io_open_flags {
    IO_CREATE = 1, /* Make it if missing. */
    /* Bypass the page cache where the filesystem can. Memory, offsets and sizes are then multiples
     * of IO_BLOCK. It does not replace io_sync. */
    IO_DIRECT = 2,
};

int io_open(struct io *io, const char *name, unsigned flags, struct io_file **file);
void io_file_close(struct io_file *file);
/* Returns the bytes read, fewer only at the end of the file. */
int64_t io_read(struct io_file *file, uint64_t offset, void *bytes, size_t size);
/* Writes everything, or fails. */
int io_write(struct io_file *file, uint64_t offset, const struct slice *parts, size_t count);
int io_sync(struct io_file *file);
int io_truncate(struct io_file *file, uint64_t size);
int64_t io_file_size(struct io_file *file);
/* Replaces `to` atomically. */
int io_rename(struct io *io, const char *from, const char *to);
int io_remove(struct io *io, const char *name);
int io_make_directory(struct io *io, const char *name);
/* "." is the data directory. */
int io_sync_directory(struct io *io, const char *name);
/* Calls `each` for the regular files of the data directory itself, in no stated order. */
int io_list(struct io *io, void (*each)(void *context, const char *name), void *context);
int io_free_space(struct io *io, uint64_t *free_bytes, uint64_t *total_bytes);

/* ---- Synced writes: io_write and io_sync in one step, without a job. Loop only. ---- */

enum { IO_SYNCED_PARTS_MAX = 16 };

struct io_synced_write {
    struct io_job job; /* The caller sets only `done`. */
    struct io_file *file;
    uint64_t offset;
    const struct slice *parts;
    size_t count;
    bool urgent; /* Worth a very small risk that the loop waits for the disk. */
    /* The outcome, for `done`. After -EAGAIN any of the bytes may have been written, and a job must
     * write them all. */
    int error;
};

bool io_can_write_synced(struct io *io);
/* Makes these bytes durable, and no earlier ones. Only one write may be under way, and only if
 * io_can_write_synced. */
void io_write_synced(struct io *io, struct io_synced_write *write);

#endif
