/* TCP sockets and their addresses. */
#include "node/uv/internal.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

enum { KEEPALIVE_IDLE_S = 30, KEEPALIVE_INTERVAL_S = 10, KEEPALIVE_PROBES = 3 };

struct socket *socket_new(struct io *io, void *owner)
{
    struct socket *socket = must_alloc(sizeof *socket);
    uv_tcp_init(&io->loop, &socket->tcp);
    socket->tcp.data = owner;
    return socket;
}

static void free_socket(uv_handle_t *handle)
{
    struct socket *socket = CONTAINER_OF(handle, struct socket, tcp);
    buffer_release(&socket->writing);
    free(socket);
}

void socket_close(struct socket *socket)
{
    if (socket == NULL)
        return;
    socket->tcp.data = NULL;
    uv_close((uv_handle_t *)&socket->tcp, free_socket);
}

int socket_descriptor(const struct socket *socket)
{
    int descriptor = -1;
    uv_fileno((const uv_handle_t *)&socket->tcp, &descriptor);
    return descriptor;
}

struct io_source io_source_of_descriptor(int descriptor)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } peer = {.v6 = {0}};
    struct io_source source = {.text = "unknown"};
    uint8_t *bytes = peer.v6.sin6_addr.s6_addr;
    char host[INET6_ADDRSTRLEN] = "", network[sizeof "ffff:ffff:ffff:ffff::"];
    if (getpeername(descriptor, &peer.any, &(socklen_t){sizeof peer}) != 0)
        return source;
    unsigned port = ntohs(peer.v4.sin_port);
    if (peer.any.sa_family == AF_INET || IN6_IS_ADDR_V4MAPPED(&peer.v6.sin6_addr)) {
        inet_ntop(AF_INET, peer.any.sa_family == AF_INET ? (void *)&peer.v4.sin_addr : bytes + 12,
                  host, sizeof host);
        snprintf(source.text, sizeof source.text, "%s", host);
        snprintf(source.address, sizeof source.address, "%s:%u", host, port);
    } else {
        inet_ntop(AF_INET6, bytes, host, sizeof host);
        snprintf(source.address, sizeof source.address, "[%s]:%u", host, port);
        memset(bytes + 8, 0, 8);
        if (inet_ntop(AF_INET6, bytes, network, sizeof network))
            snprintf(source.text, sizeof source.text, "%s/64", network);
    }
    return source;
}

struct io_source io_source(const struct io_stream *stream)
{
    return io_source_of_descriptor(stream->socket ? socket_descriptor(stream->socket) : -1);
}

/* An accepted socket inherits these from its listener. */
int socket_open_descriptor(int family)
{
    static const struct {
        int level, name, value;
    } options[] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},
        {SOL_SOCKET, SO_REUSEADDR, 1},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S},
        {IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S},
        {IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES},
    };
    int descriptor = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    for (size_t i = 0; descriptor >= 0 && i < COUNT_OF(options); i++)
        setsockopt(descriptor, options[i].level, options[i].name, &options[i].value, sizeof(int));
    return descriptor;
}

int socket_resolve(const struct address *address, int flags, struct buffer *found)
{
    struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *list = NULL;
    int error = getaddrinfo(address->host, address->port, &hints, &list);
    if (error != 0)
        return error;
    for (const struct addrinfo *item = list; item != NULL; item = item->ai_next) {
        struct sockaddr_storage one = {0};
        memcpy(&one, item->ai_addr, item->ai_addrlen);
        put_raw(found, &one, sizeof one);
    }
    freeaddrinfo(list);
    return 0;
}
