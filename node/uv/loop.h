/* The real world behind raft/io.h: what qnode and its gateways need beyond the seam. */
#ifndef NODE_UV_LOOP_H
#define NODE_UV_LOOP_H

#include "raft/io.h"
#include "wire/base/problem.h"

#include <uv.h>

/* Makes the data directory if it is missing, and locks it. For the whole process, it also ignores
 * SIGPIPE and SIGXFSZ and raises the limit on descriptors. Lines below `level` are not logged. */
struct io *io_new(const char *directory, enum io_level level, struct problem *problem);
/* Runs the loop until io_stop or io_fail, then cancels jobs and closes sockets. False if failed. */
bool io_serve(struct io *io);
/* No callback of the seam runs after this, but cancelled jobs' `done`. */
void io_stop(struct io *io);
bool io_stopped(const struct io *io);
/* Comes last, once timers are freed and uv_close is called for handles put on io_uv_loop. */
void io_free(struct io *io);

/* For signals, and for libraries that poll descriptors of their own. */
uv_loop_t *io_uv_loop(struct io *io);

/* The steps by which TLS is turned on node by node. No connection ever falls back from TLS. */
enum io_tls_mode {
    IO_TLS_ACCEPT = 1, /* Callers may have TLS or not. This node dials without it. */
    IO_TLS_DIAL,       /* Callers may have TLS or not. This node dials with it. */
    IO_TLS_REQUIRE,
};

/* The strings must outlast the io. */
struct io_tls {
    const char *certificate, *key;
    const char *ca; /* NULL for the system's. */
    bool demand_certificates;
    enum io_tls_mode mode;
};

/* Reads the files. From now on new connections, in and out, use TLS with them as far as the mode
 * says; those that are open go on as they were. A failure changes nothing. */
bool io_secure(struct io *io, const struct io_tls *settings, struct problem *problem);
bool io_is_secure(const struct io *io);
/* A plain stream, still without a handler, whose other end is `descriptor`. NULL if descriptors are
 * running out. */
struct io_stream *io_socket_pair(struct io *io, int *descriptor);

/* Takes over a new connection, and must set a handler or close it. With `crowded`, descriptors are
 * running out, and only a peer should be kept for longer than it takes to say so. */
typedef void io_accept(void *context, struct io_stream *stream, bool crowded);

/* Listens on "HOST:PORT" until the loop stops. */
bool io_listen(struct io *io, const char *address, io_accept *accept, void *context,
               struct problem *problem);
/* From now on io_connect to this very text, which must outlast the io, calls `accept` at once with
 * a stream that is joined to the caller's in memory. Neither has TLS, a source or io_end_output. */
void io_listen_locally(struct io *io, const char *address, io_accept *accept, void *context);
/* A listening, non-blocking socket for a library that accepts by itself, or -1. */
int io_listening_socket(const char *address, struct problem *problem);
/* For a library that accepts by itself: whether to refuse the connection that was given this
 * descriptor. */
bool io_is_crowded(const struct io *io, int descriptor);
/* As io_source, for the other end of this descriptor. */
struct io_source io_source_of_descriptor(int descriptor);
/* Finds out whether only this machine can reach "HOST:PORT". Blocks. */
bool io_is_loopback(const char *address, bool *loopback, struct problem *problem);

#endif
