/* What the files of node/uv/ share. */
#ifndef NODE_UV_INTERNAL_H
#define NODE_UV_INTERNAL_H

#include "client/net/tls.h"
#include "node/uv/loop.h"
#include "wire/base/address.h"
#include "wire/base/alloc.h"
#include "wire/base/list.h"

#include <liburing.h>
#include <pthread.h>
#include <stdatomic.h>

enum { SPARE_BUFFERS = 4 };

struct job_queue {
    struct io_job *first, *last;
};

struct lane {
    struct io *io;
    struct job_queue jobs;
    pthread_cond_t wake;
    pthread_t thread;
    bool started;
};

struct ring {
    struct io_uring queues;
    uv_poll_t watch;
    bool open, usable;
    struct io_synced_write *write; /* The one under way, of `bytes` in `vector`. */
    struct iovec vector[IO_SYNCED_PARTS_MAX];
    size_t bytes;
    struct timespec tick; /* Of the clock that stamps files, when the last write began. */
};

struct local_listener {
    const char *address; /* NULL if there is none. */
    io_accept *accept;
    void *context;
};

struct io {
    uv_loop_t loop;
    enum io_level level;
    struct io_memory memory; /* As last measured. */
    bool stopped;
    atomic_bool failed;
    _Atomic uint64_t missing_log_lines; /* Since the last one that stderr took. */

    /* The kernel hands out the lowest free descriptor, so a new one's number says how many are in
     * use. From `crowded_at` on they are for peers and files, and from `full_at` on for files. */
    int crowded_at, full_at;
    uint64_t next_refusal_log_ms;

    uint64_t turn;
    struct list soon; /* Timers for the end of a turn. */
    uv_check_t turn_end;
    uv_idle_t stay_awake;

    struct list listeners, streams, lookups;
    struct local_listener local;
    struct list pending; /* Streams with an event for their handler at the end of the turn. */
    struct io_timer *serve_pending;
    struct buffer spares[SPARE_BUFFERS]; /* Lent to streams while they read. */
    size_t spare_count;

    struct list deferred; /* Streams whose reading is put off, since a turn ran long. */
    struct io_timer *resume_deferred;
    uint64_t paced_turn, turn_began_us;

    SSL_CTX *tls_context; /* NULL without TLS. */
    struct io_tls tls;
    struct buffer encrypted_input, encrypted_output; /* Used within one call. */
    uint64_t next_tls_warning_ms[2], next_plain_warning_ms;

    int directory, lock_file;
    uint32_t sector_bytes;
    /* Direct writes are known to be so on ext4 and XFS. Others may sync in the caller's thread. */
    bool direct_is_asynchronous;
    struct ring ring;
    uv_async_t jobs_finished;
    pthread_mutex_t lock; /* Guards all that follows. */
    struct lane lanes[IO_LANES];
    struct job_queue finished;
    bool lanes_closed;
    struct list files;
};

/* A libuv handle outlives its owner until its close callback, so it is allocated apart. */
struct socket {
    uv_tcp_t tcp; /* `tcp.data` is the owner, or NULL once closing. */
    uv_connect_t connect;
    uv_write_t write;
    struct buffer writing; /* What `write` is sending. */
};

struct secure {
    struct tls *tls;
    char *remote;        /* The address dialled; NULL for a caller. */
    struct buffer early; /* Given to io_send before the handshake was over. */
    bool has_received, ready;
};

enum { TLS_RECORD_BYTES = 16 << 10 };

struct io_stream {
    struct io *io;
    struct list link, pending_link, deferred_link;
    struct socket *socket; /* NULL before a connection is tried, and after the loop has stopped. */
    const struct io_handler *handler;
    void *context;

    struct buffer input;
    size_t consumed; /* Of `input`. */
    struct buffer waiting;
    uint64_t sent_bytes; /* All that io_send was given. */
    bool connected, reading, paused, output_ended;
    bool to_offer, ended, write_failed, close_reported, closed;
    bool to_drain;      /* Bytes that waited have gone without a write's callback to say so. */
    bool may_read_late; /* Was deferred, so its next read happens even in a long turn. */
    enum { STREAM_UNKNOWN, STREAM_CLIENT, STREAM_PEER } kind;
    struct io_timer *linger;
    struct secure *secure; /* NULL without TLS. */

    /* A local stream has no socket. */
    bool is_local;
    struct io_stream *other_end; /* NULL once either end is closed. */
    struct buffer in_transit;    /* From the other end, and not yet in `input`. */

    /* While connecting. */
    struct list lookup_link;
    struct buffer candidates; /* Of struct sockaddr_storage, not yet tried. */
};

/* timer.c */
void timers_start(struct io *io);

/* lanes.c */
void lanes_start(struct io *io);
/* From any thread: queues the job's `done`. */
void lanes_finish(struct io *io, struct io_job *job);
/* Waits for the jobs that are running, and cancels every `done` not yet called. */
void lanes_halt(struct io *io);
/* A thread that takes no signals. Returns an errno. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* file.c */
bool directory_open(struct io *io, const char *path, struct problem *problem);
void directory_close(struct io *io);
/* Returns the descriptor, or -1 if the filesystem has no locks. */
int file_lock_for_ring(struct io_file *file);
/* Whether the kernel only queues a synced overwrite of this file, and leaves the waiting to others.
 */
bool file_writes_asynchronously(const struct io_file *file);

/* ring.c */
void ring_start(struct io *io);
/* Waits for the write that is under way, and cancels its `done`. */
void ring_halt(struct io *io);

/* socket.c */
struct socket *socket_new(struct io *io, void *owner);
void socket_close(struct socket *socket);
int socket_descriptor(const struct socket *socket);
/* A TCP socket with our options, or -1 and errno. */
int socket_open_descriptor(int family);
/* Appends a struct sockaddr_storage for each address of the host. Returns getaddrinfo's code. */
int socket_resolve(const struct address *address, int flags, struct buffer *found);

/* stream.c */
void streams_start(struct io *io);
struct io_stream *stream_new(struct io *io);
void stream_connected(struct io_stream *stream);
/* io_send, beneath TLS. */
void stream_write(struct io_stream *stream, const struct slice *parts, size_t count);
/* Lets a deferred stream be read again. */
void stream_end_deferral(struct io_stream *stream);
/* Marks the stream as unable to read or write any more. */
void stream_break(struct io_stream *stream);
/* Has the stream's pending events handled at the end of the turn. */
void stream_wake(struct io_stream *stream);
void streams_halt(struct io *io);
void streams_free(struct io *io);

/* local.c */
/* False unless the address is that of the local listener. */
bool local_connect(struct io_stream *stream, const char *address);
void local_write(struct io_stream *stream, const struct slice *parts, size_t count);
size_t local_unsent(const struct io_stream *stream);
/* Takes what the other end has sent, and its end, as input. False if no bytes came. */
bool local_read(struct io_stream *stream);
/* Does nothing to a stream that is not local. */
void local_disconnect(struct io_stream *stream);

/* secure.c */
/* Without TLS, secure_accept and secure_connect do nothing. */
void secure_accept(struct io_stream *stream);
void secure_connect(struct io_stream *stream, const char *address, const char *host);
void secure_send(struct io_stream *stream, const struct slice *parts, size_t count);
/* Decrypts into the stream's input. False if nothing more can come. */
bool secure_receive(struct io_stream *stream, struct slice bytes);
void secure_end(struct io_stream *stream, bool notify_close);
void secure_free(struct io *io);

/* pace.c */
void pace_start(struct io *io);
/* Whether clients should wait for a later turn. */
bool pace_is_late(struct io *io);

/* connect.c */
/* Connects to the next candidate. */
void connect_next(struct io_stream *stream);
void lookups_abandon(struct io *io);

/* listen.c */
void descriptors_plan(struct io *io);
void listeners_resume(struct io *io, size_t late_accepts);
void listeners_close(struct io *io);

/* memory.c */
void memory_start(void);

#endif
