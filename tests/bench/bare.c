/* The bytes of a three-node queue with no queue: how fast this machine can move and sync them.
 *
 *     bare DIRECTORY SIZE BATCH IN_FLIGHT DURATION_MS
 *
 * A client sends batches of BATCH messages of SIZE bytes over loopback. The leader forwards each to
 * two followers, all three sync it over an old part of a file, and the leader sends it back as the
 * delivery. It is no strict limit, since this leader waits for both followers. */
#include "cli/core/support.h"
#include "tests/bench/load/report.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

enum { FILE_BYTES = 64 << 20 };

struct node {
    int file, upstream, followers[2];
    off_t offset;
    char *batch;
};

static size_t batch_bytes;
static sem_t window;

static char *random_batch(void)
{
    char *batch = need(malloc(batch_bytes));
    if (getrandom(batch, batch_bytes, 0) != (ssize_t)batch_bytes)
        err(1, "batch");
    return batch;
}

static void put(int socket, const char *bytes, size_t count)
{
    if (send(socket, bytes, count, 0) != (ssize_t)count)
        err(1, "send");
}

static void get(int socket, char *bytes, size_t count)
{
    if (recv(socket, bytes, count, MSG_WAITALL) != (ssize_t)count)
        err(1, "recv");
}

static void connect_pair(int *near, int *far)
{
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof at;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    *near = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || *near < 0 || bind(listener, (void *)&at, size) || listen(listener, 1) ||
        getsockname(listener, (void *)&at, &size) || connect(*near, (void *)&at, size) ||
        (*far = accept(listener, NULL, NULL)) < 0)
        err(1, "loopback");
    setsockopt(*near, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(*far, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    close(listener);
}

static void store(struct node *node)
{
    if (node->offset + (off_t)batch_bytes > FILE_BYTES)
        node->offset = 0;
    if (pwrite(node->file, node->batch, batch_bytes, node->offset) != (ssize_t)batch_bytes ||
        fdatasync(node->file))
        err(1, "store");
    node->offset += (off_t)batch_bytes;
}

static void open_node(struct node *node, const char *directory)
{
    static const char page[4096] = {1};
    *node =
        (struct node){.file = open(directory, O_TMPFILE | O_WRONLY, 0600), .batch = random_batch()};
    if (node->file < 0)
        err(1, "%s", directory);
    for (size_t written = 0; written < FILE_BYTES; written += sizeof page)
        if (write(node->file, page, sizeof page) != sizeof page)
            err(1, "prepare");
    fsync(node->file);
}

static void *follow(void *argument)
{
    for (struct node *node = argument;;) {
        get(node->upstream, node->batch, batch_bytes);
        store(node);
        put(node->upstream, "k", 1);
    }
    return NULL;
}

static void *lead(void *argument)
{
    char ack;
    for (struct node *node = argument;;) {
        get(node->upstream, node->batch, batch_bytes);
        for (int i = 0; i < 2; i++)
            put(node->followers[i], node->batch, batch_bytes);
        store(node);
        for (int i = 0; i < 2; i++)
            get(node->followers[i], &ack, 1);
        put(node->upstream, node->batch, batch_bytes);
    }
    return NULL;
}

static void *produce(void *socket)
{
    for (char *batch = random_batch();;) {
        sem_wait(&window);
        put(*(int *)socket, batch, batch_bytes);
    }
    return NULL;
}

static void start_nodes(const char *directory, int *client)
{
    static struct node nodes[3];
    pthread_t thread;
    for (int i = 0; i < 3; i++)
        open_node(&nodes[i], directory);
    connect_pair(client, &nodes[0].upstream);
    for (int i = 1; i < 3; i++) {
        connect_pair(&nodes[0].followers[i - 1], &nodes[i].upstream);
        pthread_create(&thread, NULL, follow, &nodes[i]);
    }
    pthread_create(&thread, NULL, lead, &nodes[0]);
    pthread_create(&thread, NULL, produce, client);
}

int main(int argc, char **argv)
{
    static int client;
    int64_t size, batch, in_flight, duration_ms;
    if (argc != 6 || !parse_integer(argv[2], &size) || !parse_integer(argv[3], &batch) ||
        !parse_integer(argv[4], &in_flight) || !parse_integer(argv[5], &duration_ms) || size < 1 ||
        batch < 1 || in_flight < batch)
        errx(2, "usage: bare DIRECTORY SIZE BATCH IN_FLIGHT DURATION_MS");
    batch_bytes = (size_t)(size * batch);
    sem_init(&window, 0, (unsigned)(in_flight / batch));
    start_nodes(argv[1], &client);

    /* With one batch in flight, the time between deliveries is the latency. */
    struct figures figures = {0};
    char *delivery = random_batch();
    report_start();
    int64_t began_ns = steady_ns();
    do {
        get(client, delivery, batch_bytes);
        sem_post(&window);
        int64_t elapsed_ns = steady_ns() - began_ns;
        latencies_add(&figures.latencies, elapsed_ns - figures.elapsed_ns);
        figures.elapsed_ns = elapsed_ns;
        figures.sent = figures.messages += batch;
    } while (figures.elapsed_ns / 1000000 < duration_ms);
    report(&figures);
    free(delivery);
    free(figures.latencies.each_ns);
    return 0;
}
