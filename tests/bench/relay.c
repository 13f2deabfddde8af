/* A slow wire on loopback: passes each connection on, and holds every byte for a fixed time.
 *
 *     relay LISTEN_PORT TARGET_PORT ONE_WAY_US
 */
#include "cli/core/support.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* With either in flight it reads no more, like a full wire. */
enum { WIRE_BYTES = 32 << 20, WIRE_CHUNKS = 4096, CHUNK_SIZE = 256 << 10 };

struct direction {
    int from, to;
    int64_t delay_ns;
    size_t taken, passed; /* Chunks so far. */
    size_t head, tail;    /* Bytes so far. */
    struct {
        size_t size;
        int64_t due_ns;
    } chunks[WIRE_CHUNKS];
    char bytes[WIRE_BYTES];
};

static size_t free_run(const struct direction *way)
{
    if (way->taken - way->passed == WIRE_CHUNKS)
        return 0;
    int64_t unbroken = smaller(CHUNK_SIZE, (int64_t)(WIRE_BYTES - way->head % WIRE_BYTES));
    return (size_t)smaller(unbroken, (int64_t)(WIRE_BYTES - (way->head - way->tail)));
}

static bool take_chunk(struct direction *way)
{
    ssize_t size = read(way->from, way->bytes + way->head % WIRE_BYTES, free_run(way));
    if (size <= 0)
        return false;
    way->chunks[way->taken % WIRE_CHUNKS].size = (size_t)size;
    way->chunks[way->taken++ % WIRE_CHUNKS].due_ns = steady_ns() + way->delay_ns;
    way->head += (size_t)size;
    return true;
}

static bool pass_chunk(struct direction *way)
{
    size_t size = way->chunks[way->passed++ % WIRE_CHUNKS].size;
    ssize_t sent = send(way->to, way->bytes + way->tail % WIRE_BYTES, size, MSG_NOSIGNAL);
    way->tail += size;
    return sent == (ssize_t)size;
}

static void *carry(void *context)
{
    struct direction *way = context;
    for (bool open = true; open || way->passed < way->taken;) {
        bool holding = way->passed < way->taken;
        int64_t left_ns = way->chunks[way->passed % WIRE_CHUNKS].due_ns - steady_ns();
        if (holding && left_ns <= 0) {
            if (!pass_chunk(way))
                break;
            continue;
        }
        struct pollfd watched = {open && free_run(way) ? way->from : -1, POLLIN, 0};
        struct timespec left = {left_ns / 1000000000, left_ns % 1000000000};
        if (ppoll(&watched, 1, holding ? &left : NULL, NULL) > 0)
            open = take_chunk(way);
    }
    shutdown(way->to, SHUT_RDWR);
    close(way->to);
    close(way->from);
    free(way);
    return NULL;
}

static void start_direction(int from, int to, int64_t delay_ns)
{
    struct direction *way = need(calloc(1, sizeof *way));
    way->from = dup(from);
    way->to = dup(to);
    way->delay_ns = delay_ns;
    setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    pthread_t thread;
    if (pthread_create(&thread, NULL, carry, way) != 0)
        exit(1);
    pthread_detach(thread);
}

static struct sockaddr_in loopback(int64_t port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int main(int argc, char **argv)
{
    int64_t port, target_port, delay_us;
    if (argc != 4 || !parse_integer(argv[1], &port) || !parse_integer(argv[2], &target_port) ||
        !parse_integer(argv[3], &delay_us)) {
        fputs("usage: relay LISTEN_PORT TARGET_PORT ONE_WAY_US\n", stderr);
        return 2;
    }
    struct sockaddr_in own = loopback(port), target = loopback(target_port);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&own, sizeof own) == 0 && listen(listener, 64) == 0) {
        for (int near; (near = accept(listener, NULL, NULL)) >= 0; close(near)) {
            int far = socket(AF_INET, SOCK_STREAM, 0);
            if (connect(far, (struct sockaddr *)&target, sizeof target) == 0) {
                start_direction(near, far, delay_us * 1000);
                start_direction(far, near, delay_us * 1000);
            }
            close(far);
        }
    }
    perror("relay");
    return 1;
}
