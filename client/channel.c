#include "client/channel.h"

#include "wire/address.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

static void close_descriptor(struct channel *channel)
{
    if (channel->fd < 0)
        return;
    if (channel->closing)
        channel->closing(channel->closing_context, channel->fd);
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
        if (channel->fd >= 0)
            return;
        error = errno;
    }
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
}

static void take_error(struct channel *channel, int error)
{
    if (error != EAGAIN && error != EINTR && channel->fault == NULL)
        try_next_address(channel, error);
}

size_t channel_write(struct channel *channel, struct slice bytes)
{
    if (channel->fault)
        return 0;
    ssize_t size = send(channel->fd, bytes.data, bytes.size, MSG_NOSIGNAL);
    channel->wants_room = size != (ssize_t)bytes.size;
    if (size < 0) {
        take_error(channel, errno);
        return 0;
    }
    forget_addresses(channel);
    return (size_t)size;
}

size_t channel_read(struct channel *channel, uint8_t *bytes, size_t size)
{
    if (channel->fd < 0)
        return 0;
    ssize_t got = recv(channel->fd, bytes, size, 0);
    if (got < 0)
        take_error(channel, errno);
    else if (got == 0 && channel->fault == NULL)
        channel->fault = "it closed the connection";
    return got > 0 ? (size_t)got : 0;
}

void channel_close(struct channel *channel)
{
    channel->first_address += channel->addresses && channel->fault == NULL;
    forget_addresses(channel);
    close_descriptor(channel);
    channel->fault = NULL;
    channel->wants_room = false;
}
