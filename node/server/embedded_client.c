#include "node/server/embedded_client.h"

#include "client/net/transport.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

/* The stream copies what the kernel does not take, so this bounds that copy. */
enum { SEND_BYTES_MAX = 512 << 10 };

struct embedding {
    struct io *io;
    qc_client *client;
    struct io_stream *stream;
    struct io_timer *timer;
};

static size_t on_received(void *context, struct slice bytes)
{
    struct embedding *embedding = context;
    return client_received(embedding->client, bytes);
}

static void on_turn(void *context)
{
    struct embedding *embedding = context;
    client_turn(embedding->client);
}

static void on_closed(void *context)
{
    struct embedding *embedding = context;
    client_disconnected(embedding->client);
}

static const struct io_handler handler = {on_received, on_turn, on_closed};

static uint64_t read_clock(void *context)
{
    struct embedding *embedding = context;
    return io_monotonic_ms(embedding->io);
}

static uint64_t draw_random(void *context)
{
    struct embedding *embedding = context;
    uint64_t value;
    io_random(embedding->io, &value, sizeof value);
    return value;
}

static void close_stream(void *context)
{
    struct embedding *embedding = context;
    if (embedding->stream)
        io_close(embedding->stream);
    embedding->stream = NULL;
}

static void open_stream(void *context, const char *address)
{
    struct embedding *embedding = context;
    close_stream(embedding);
    embedding->stream = io_connect(embedding->io, address, &handler, embedding);
}

static size_t send_bytes(void *context, struct slice bytes)
{
    struct embedding *embedding = context;
    size_t taken = 0;
    while (taken < bytes.size && io_unsent(embedding->stream) == 0) {
        size_t left = bytes.size - taken;
        struct slice piece = {bytes.data + taken, left < SEND_BYTES_MAX ? left : SEND_BYTES_MAX};
        io_send(embedding->stream, &piece, 1);
        taken += piece.size;
    }
    return taken;
}

static void set_timer(void *context, uint64_t at_ms)
{
    struct embedding *embedding = context;
    io_timer_set(embedding->timer, at_ms);
}

static void release(void *context)
{
    struct embedding *embedding = context;
    close_stream(embedding);
    io_timer_free(embedding->timer);
    free(embedding);
}

static const struct transport transport = {
    .now_ms = read_clock,
    .random = draw_random,
    .connect = open_stream,
    .send = send_bytes,
    .disconnect = close_stream,
    .wake = set_timer,
    .release = release,
};

qc_client *embedded_client_open(struct io *io, struct embedded_servers servers,
                                const qc_options *options)
{
    struct embedding *embedding = must_alloc(sizeof *embedding);
    embedding->io = io;
    embedding->timer = io_timer_new(io, on_turn, embedding);
    qc_client *client = client_new(servers.addresses, options, &transport, embedding);
    if (!client) {
        release(embedding);
        return NULL;
    }
    embedding->client = client;
    client_set_login_required(client, servers.login_required);
    client_set_gateway(client, servers.gateway);
    return client;
}

void embedded_client_set_source(qc_client *client, const struct embedded_servers *servers,
                                const char *protocol, struct io_source source)
{
    struct client_origin origin = client_origin_of(servers->node, protocol, source.address);
    client_set_source(client, servers->node_token, source.text, &origin);
}
