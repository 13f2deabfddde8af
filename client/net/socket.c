/* The client on a socket of its own: its transport, its waiting, and its place in an event loop. */
#include "client/core.h"
#include "client/net/channel.h"
#include "wire/base/text.h"

#include <errno.h>
#include <limits.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum {
    FIRST_READ_SIZE = 16 << 10, /* On the stack, so that an idle client has no buffer. */
    READ_SIZE = 256 << 10,
    KEEP_INPUT_MS = 1000, /* After the last large read. */
    READS_MAX = 8,        /* In one turn. */
};

struct own_socket {
    qc_client *client;
    struct channel channel;
    struct buffer input; /* The start of a frame whose end has not arrived. */
    uint64_t large_read_ms;
};

static uint64_t now_ms(void *context)
{
    (void)context;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static uint64_t random_bits(void *context)
{
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        bits = now_ms(NULL) ^ (uintptr_t)context ^ (uint64_t)getpid() << 40;
    return bits;
}

static void open_channel(void *context, const char *address)
{
    struct own_socket *own = context;
    buffer_release(&own->input);
    channel_open(&own->channel, address);
}

static size_t write_channel(void *context, struct slice bytes)
{
    return channel_write(&((struct own_socket *)context)->channel, bytes);
}

/* A leader that was only slow would take a closed socket for the loss of our consumers, and count
 * their deliveries as failed. So that socket stays open until the session has moved. */
static void close_channel(void *context)
{
    struct own_socket *own = context;
    if (own->client->connection.leaves_session)
        channel_set_aside(&own->channel);
    channel_close(&own->channel);
}

/* On a socket the waiting code asks client_due, so it needs no timer. */
static void ignore_wake(void *context, uint64_t at_ms)
{
    (void)context;
    (void)at_ms;
}

/* Each read_ function returns whether more bytes may have arrived. */
static bool read_first(struct own_socket *own)
{
    uint8_t bytes[FIRST_READ_SIZE];
    struct buffer first = {.data = bytes, .capacity = sizeof bytes};
    size_t size = channel_read(&own->channel, &first, sizeof bytes);
    if (size == 0)
        return false;
    size_t used = client_received(own->client, (struct slice){bytes, size});
    put_raw(&own->input, bytes + used, size - used);
    return size == sizeof bytes;
}

static bool read_more(struct own_socket *own)
{
    struct buffer *input = &own->input;
    if (input->failed || !buffer_reserve(input, READ_SIZE))
        return false;
    size_t size = channel_read(&own->channel, input, READ_SIZE);
    if (size == 0 || input->failed)
        return false;
    if (size >= FIRST_READ_SIZE)
        own->large_read_ms = own->client->worked_ms;
    buffer_consume(input, client_received(own->client, buffer_slice(input)));
    return size >= READ_SIZE;
}

static bool read_some(struct own_socket *own)
{
    bool needs_buffer = own->input.capacity > 0 || own->input.failed || own->channel.tls_context;
    return needs_buffer ? read_more(own) : read_first(own);
}

/* After a long pause the connection may have closed behind the last bytes, so `to_the_end` reads
 * until there is nothing. */
static void read_all(struct own_socket *own, bool to_the_end)
{
    channel_flush(&own->channel);
    for (unsigned reads = 0; reads < READS_MAX && read_some(own); reads++)
        continue;
    if (to_the_end)
        read_some(own);
    if (own->client->connection.attachment == ATTACHED)
        channel_close_set_aside(&own->channel);
    if (own->channel.is_rejected)
        connection_rejected(own->client, own->channel.fault);
    else if (own->input.failed || own->channel.fault)
        connection_lost(own->client,
                        own->input.failed ? "this client is out of memory" : own->channel.fault);
    bool is_streaming = own->client->worked_ms < own->large_read_ms + KEEP_INPUT_MS;
    if ((own->input.size == 0 && !is_streaming) || own->channel.fd < 0)
        buffer_release(&own->input);
}

static bool has_paused(const qc_client *client)
{
    return client_now(client) > client->worked_ms + STALE_MS;
}

/* Waits in the read itself, unless the wait is short or is also for room to write. Returns what is
 * left of the wait, or 0 if it has ended. */
static uint64_t wait_in_read(struct own_socket *own, uint64_t duration_ms)
{
    struct channel *channel = &own->channel;
    if (duration_ms < 2 * (uint64_t)CHANNEL_WAIT_MS || channel->wants_room || channel->fd < 0)
        return duration_ms;
    uint64_t began_ms = now_ms(NULL);
    channel_wait_in_read(channel);
    read_all(own, false);
    channel->waits = false;
    if (!channel->waited_in_vain || channel->fd < 0)
        return 0;
    /* As after poll's timeout, a read must follow. */
    return duration_ms - lesser(now_ms(NULL) - began_ms, duration_ms - 1);
}

static void wait_for_io(void *context, uint64_t duration_ms)
{
    struct own_socket *own = context;
    if (duration_ms == 0 || own->channel.fault) {
        read_all(own, has_paused(own->client));
        return;
    }
    duration_ms = wait_in_read(own, duration_ms);
    if (duration_ms == 0)
        return;
    struct pollfd watched = {own->channel.fd, own->channel.wants_room ? POLLIN | POLLOUT : POLLIN,
                             0};
    /* A timeout is followed by a read too: the process may have been stopped after it. */
    if (poll(&watched, 1, (int)lesser(duration_ms, INT_MAX)) <= 0 || watched.revents != POLLOUT)
        read_all(own, false);
    else
        channel_flush(&own->channel);
}

static void free_socket(void *context)
{
    struct own_socket *own = context;
    buffer_release(&own->input);
    channel_close_set_aside(&own->channel);
    SSL_CTX_free(own->channel.tls_context);
    free(own);
}

static const struct transport transport = {now_ms,        random_bits, open_channel, write_channel,
                                           close_channel, ignore_wake, free_socket};

static void name_after_program(qc_client *client)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    snprintf(client->name, sizeof client->name, "%.48s:%d@%s", program_invocation_short_name,
             (int)getpid(), host);
    text_make_printable(client->name);
}

qc_client *qc_open(const char *servers, const qc_options *options)
{
    struct own_socket *own = malloc(sizeof *own);
    qc_client *client = own ? client_new(servers, options, &transport, own) : NULL;
    if (client == NULL) {
        free(own);
        return NULL;
    }
    *own = (struct own_socket){.client = client, .channel.fd = -1, .input.recoverable = true};
    own->channel.encrypted.recoverable = true;
    own->channel.tls_context = options ? options->tls_context : NULL;
    if (own->channel.tls_context)
        SSL_CTX_up_ref(own->channel.tls_context);
    client->wait = wait_for_io;
    if (options == NULL || options->name[0] == '\0')
        name_after_program(client);
    return client;
}

static struct own_socket *socket_of(const qc_client *client)
{
    return client && client->wait == wait_for_io ? client->context : NULL;
}

int qc_fd(const qc_client *client)
{
    return socket_of(client) ? socket_of(client)->channel.fd : -1;
}

int qc_events(const qc_client *client)
{
    if (qc_fd(client) < 0)
        return 0;
    return socket_of(client)->channel.wants_room ? QC_READABLE | QC_WRITABLE : QC_READABLE;
}

int qc_wait_ms(const qc_client *client)
{
    if (socket_of(client) == NULL)
        return -1;
    uint64_t due_ms = socket_of(client)->channel.fault ? 0 : client_due(client, true);
    if (due_ms == NEVER_MS)
        return -1;
    uint64_t now = now_ms(NULL);
    return due_ms > now ? (int)lesser(due_ms - now, INT_MAX) : 0;
}

void qc_step(qc_client *client)
{
    if (socket_of(client) == NULL || client->in_callback || client->in_listener)
        return;
    wait_for_io(client->context, 0);
    client_work(client, true);
}

void qc_on_fd_closing(qc_client *client, void (*closing)(void *context, int fd), void *context)
{
    if (socket_of(client) == NULL)
        return;
    socket_of(client)->channel.closing = closing;
    socket_of(client)->channel.closing_context = context;
}
