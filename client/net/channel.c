#include "client/net/channel.h"

#include "wire/base/address.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ENCRYPT_SIZE = 256 << 10, ENCRYPTED_READ_SIZE = 32 << 10 };

static void announce_closing(const struct channel *channel)
{
    if (channel->closing)
        channel->closing(channel->closing_context, channel->fd);
}

void channel_close_set_aside(struct channel *channel)
{
    while (channel->set_aside_count > 0)
        close(channel->set_aside[--channel->set_aside_count]);
}

void channel_set_aside(struct channel *channel)
{
    if (channel->fd < 0)
        return;
    if (channel->set_aside_count == CHANNEL_SET_ASIDE_MAX)
        channel_close_set_aside(channel);
    announce_closing(channel);
    channel->set_aside[channel->set_aside_count++] = channel->fd;
    channel->fd = -1;
}

static void close_descriptor(struct channel *channel)
{
    if (channel->fd < 0)
        return;
    announce_closing(channel);
    close(channel->fd);
    channel->fd = -1;
}

static void forget_addresses(struct channel *channel)
{
    if (channel->addresses)
        freeaddrinfo(channel->addresses);
    channel->addresses = NULL;
    channel->address_count = channel->addresses_tried = 0;
}

/* Returns the descriptor, or -1 with errno set. */
static int start_connecting(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(fd, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static void try_next_address(struct channel *channel, int error)
{
    while (channel->addresses_tried < channel->address_count) {
        const struct addrinfo *address = channel->addresses;
        unsigned index = channel->first_address + channel->addresses_tried++;
        for (index %= channel->address_count; index > 0; index--)
            address = address->ai_next;
        close_descriptor(channel);
        channel->fd = start_connecting(address);
        channel->can_wait = false;
        if (channel->fd >= 0)
            return;
        error = errno;
    }
    if (error == EMFILE)
        channel_close_set_aside(channel);
    channel->fault = strerror(error);
}

void channel_open(struct channel *channel, const char *address)
{
    struct address parsed = {0};
    address_parse(slice_of(address), &parsed, NULL);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(parsed.host, parsed.port, &hints, &channel->addresses);
    if (error) {
        channel->addresses = NULL;
        channel->fault = gai_strerror(error);
        return;
    }
    for (const struct addrinfo *each = channel->addresses; each; each = each->ai_next)
        channel->address_count++;
    try_next_address(channel, EADDRNOTAVAIL);
    if (channel->tls_context && channel->fault == NULL) {
        channel->tls = tls_connect(channel->tls_context, parsed.host, &channel->encrypted);
        if (channel->tls == NULL)
            channel->fault = "this client cannot start TLS";
    }
}

static void take_error(struct channel *channel, int error)
{
    if (error != EAGAIN && error != EINTR && channel->fault == NULL)
        try_next_address(channel, error);
}

static size_t send_bytes(struct channel *channel, struct slice bytes)
{
    if (channel->fault)
        return 0;
    ssize_t size = send(channel->fd, bytes.data, bytes.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    channel->wants_room = size != (ssize_t)bytes.size;
    if (size < 0) {
        take_error(channel, errno);
        return 0;
    }
    forget_addresses(channel);
    return (size_t)size;
}

/* Every other call on the socket says MSG_DONTWAIT, so it may be left blocking. An event loop may
 * make it non-blocking again; the read then waits in vain, and its caller polls. */
void channel_wait_in_read(struct channel *channel)
{
    struct timeval timeout = {.tv_usec = CHANNEL_WAIT_MS * 1000L};
    if (!channel->can_wait)
        channel->can_wait =
            setsockopt(channel->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
            ioctl(channel->fd, FIONBIO, &(int){0}) == 0;
    channel->waits = channel->can_wait;
    channel->waited_in_vain = true;
}

static size_t receive_bytes(struct channel *channel, uint8_t *bytes, size_t size)
{
    bool waits = channel->waits;
    channel->waits = false;
    if (channel->fd < 0)
        return 0;
    ssize_t got = recv(channel->fd, bytes, size, waits ? 0 : MSG_DONTWAIT);
    if (got >= 0 || errno != EAGAIN)
        channel->waited_in_vain = false;
    /* The process may have been stopped for long, so what has come meanwhile must be read. */
    if (got < 0 && errno == EINTR)
        got = recv(channel->fd, bytes, size, MSG_DONTWAIT);
    if (got < 0)
        take_error(channel, errno);
    else if (got == 0 && channel->fault == NULL)
        channel->fault = "it closed the connection";
    return got > 0 ? (size_t)got : 0;
}

void channel_flush(struct channel *channel)
{
    if (channel->encrypted.size > 0)
        buffer_consume(&channel->encrypted, send_bytes(channel, buffer_slice(&channel->encrypted)));
    if (channel->encrypted.size == 0)
        buffer_release(&channel->encrypted);
}

size_t channel_write(struct channel *channel, struct slice bytes)
{
    if (channel->tls_context == NULL)
        return send_bytes(channel, bytes);
    struct reader in = reader_of(bytes);
    channel_flush(channel);
    while (in.left > 0 && !channel->fault && channel->encrypted.size == 0 &&
           tls_is_ready(channel->tls)) {
        struct slice piece = get_raw(&in, in.left < ENCRYPT_SIZE ? in.left : ENCRYPT_SIZE);
        /* Growing by doubling would copy all of it once more. */
        buffer_reserve(&channel->encrypted, piece.size + piece.size / 64 + 64);
        if (!tls_write(channel->tls, piece, &channel->encrypted))
            channel->fault = "this client cannot encrypt";
        channel_flush(channel);
    }
    return bytes.size - in.left;
}

static size_t read_encrypted(struct channel *channel, struct buffer *input, size_t size)
{
    uint8_t bytes[ENCRYPTED_READ_SIZE];
    enum tls_state state = TLS_OPEN;
    size_t total = 0;
    for (size_t got = sizeof bytes; got == sizeof bytes && total < size && state == TLS_OPEN;
         total += got) {
        got = receive_bytes(channel, bytes, sizeof bytes);
        if (got > 0)
            state = tls_read(channel->tls, (struct slice){bytes, got}, input, &channel->encrypted,
                             &channel->tls_fault);
    }
    channel_flush(channel);
    if (state == TLS_OPEN)
        return total;
    channel->is_rejected = state == TLS_FAILED && !input->failed && !channel->encrypted.failed;
    channel->fault = state == TLS_FAILED ? channel->tls_fault.text : "it closed the connection";
    close_descriptor(channel);
    return total;
}

size_t channel_read(struct channel *channel, struct buffer *input, size_t size)
{
    if (channel->tls_context)
        return channel->tls ? read_encrypted(channel, input, size) : 0;
    size_t got = receive_bytes(channel, input->data + input->size, size);
    input->size += got;
    return got;
}

void channel_close(struct channel *channel)
{
    channel->first_address += channel->addresses && channel->fault == NULL;
    forget_addresses(channel);
    close_descriptor(channel);
    tls_free(channel->tls);
    buffer_release(&channel->encrypted);
    channel->tls = NULL;
    channel->fault = NULL;
    channel->wants_room = channel->is_rejected = false;
}
