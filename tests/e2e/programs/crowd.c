/* Many clients, all connected at once, each of which sends ten messages and consumes. Of each ten
 * one always fails and one expires. One more client listens to the dead letters. Prints the account
 * as JSON, and keeps the connections open until stdin ends. */
#include <qclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>

enum {
    EACH = 10,
    FAILING = 0,
    EXPIRING = 1,
    DELIVERIES = 3,
    TIMEOUT_MS = 120000,
    EVENTS_MAX = 16384,
    TICK_NS = 5000000
};

static size_t client_count, started, confirmed, acked, exhausted, expired;
static qc_client **clients; /* The last one takes the dead letters. */
static int *watched;        /* By client, the events that epoll has for it. */
static int epoll;
static unsigned char *endings; /* By message. */

static void require(bool condition, const char *text)
{
    if (condition)
        return;
    fprintf(stderr, "%s\n", text);
    exit(1);
}

static void count(void *counter, const qc_result *result)
{
    require(qc_result_status(result) == QC_OK, qc_result_text(result));
    ++*(size_t *)counter;
}

static size_t number_of(const qc_message *message)
{
    size_t number = (size_t)qc_row_integer(qc_message_properties(message), "number");
    require(number < client_count * EACH, "a message that nobody sent");
    return number;
}

static size_t *counter_of(size_t number)
{
    return number % EACH == FAILING ? &exhausted : number % EACH == EXPIRING ? &expired : &acked;
}

/* On an overloaded machine a consumer may be lost; its message then comes again. */
static void note_ack(void *context, const qc_result *result)
{
    unsigned char *ending = context;
    if (qc_result_refusal(result) == QC_REFUSAL_NOT_HELD)
        return;
    count(counter_of((size_t)(ending - endings)), result);
    require(++*ending == 1, "a message came to an end twice");
}

static const char *ack(qc_client *client, const qc_message *message)
{
    require(qc_ack_async(client, message, note_ack, &endings[number_of(message)]) == QC_OK,
            qc_error(client));
    return NULL;
}

static const char *work(void *client, qc_message *message, qc_tx *tx)
{
    (void)tx;
    require(number_of(message) % EACH != EXPIRING, "a message in the wrong queue");
    return number_of(message) % EACH == FAILING ? "it always fails" : ack(client, message);
}

static const char *bury(void *client, qc_message *message, qc_tx *tx)
{
    (void)tx;
    bool failed = number_of(message) % EACH == FAILING;
    require(failed || number_of(message) % EACH == EXPIRING, "a good message died");
    require(strcmp(qc_message_dead_cause(message), failed ? "max-deliveries" : "expired") == 0,
            "the wrong cause");
    require(strcmp(qc_message_dead_origin(message), failed ? "crowd.work" : "crowd.unread") == 0,
            "the wrong origin");
    require(!failed || qc_message_attempt(message, DELIVERIES - 1), "too few attempts");
    return ack(client, message);
}

static void unwatch(void *events, int fd)
{
    epoll_ctl(epoll, EPOLL_CTL_DEL, fd, NULL);
    *(int *)events = 0;
}

static void step(size_t index)
{
    qc_step(clients[index]);
    int wanted = qc_events(clients[index]);
    struct epoll_event event = {wanted & QC_WRITABLE ? EPOLLIN | EPOLLOUT : EPOLLIN,
                                {.u64 = index}};
    if (wanted != watched[index])
        epoll_ctl(epoll, watched[index] ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, qc_fd(clients[index]),
                  &event);
    watched[index] = wanted;
}

static void step_all(void)
{
    static struct epoll_event events[EVENTS_MAX];
    nanosleep(&(struct timespec){.tv_nsec = TICK_NS}, NULL);
    for (int left = epoll_wait(epoll, events, EVENTS_MAX, 0); left > 0; left--)
        step(events[left - 1].data.u64);
    for (size_t i = 0; i <= client_count; i++)
        if (qc_wait_ms(clients[i]) == 0)
            step(i);
}

static void join(size_t index, const char *servers)
{
    qc_client *client = clients[index] = qc_open(servers, NULL);
    qc_set_timeout(client, TIMEOUT_MS);
    qc_on_fd_closing(client, unwatch, &watched[index]);
    bool buries = index == client_count;
    qc_consumer *consumer = qc_consumer_new(client, buries ? "DLQ.crowd" : "crowd.work", QC_MANUAL);
    qc_consumer_set_prefetch(consumer, buries ? 1000 : 2);
    require(qc_listen(consumer, buries ? bury : work, count, client) == QC_OK &&
                qc_consumer_start_async(consumer, count, &started) == QC_OK,
            qc_error(client));
}

static void send_message(size_t number)
{
    static const char body[256];
    qc_client *client = clients[number / EACH];
    bool expires = number % EACH == EXPIRING;
    qc_message *message = qc_message_new(body, sizeof body);
    qc_message_set_integer(message, "number", (int64_t)number);
    qc_message_set_ttl(message, expires ? 200 : QC_BY_POLICY);
    const char *queue = expires ? "crowd.unread" : "crowd.work";
    require(qc_send_async(client, queue, message, count, &confirmed) == QC_OK, qc_error(client));
    qc_message_free(message);
}

int main(int argc, char **argv)
{
    require(argc == 3, "usage: crowd SERVERS CLIENTS");
    client_count = strtoul(argv[2], NULL, 10);
    size_t total = client_count * EACH;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    clients = calloc(client_count + 1, sizeof(qc_client *));
    watched = calloc(client_count + 1, sizeof *watched);
    endings = calloc(total + 1, 1);
    epoll = epoll_create1(0);
    require(clients && watched && endings && epoll >= 0, "out of memory");

    for (size_t i = 0; i <= client_count; i++)
        join(i, argv[1]);
    while (started <= client_count)
        step_all();
    for (size_t number = 0; number < total; number++)
        send_message(number);
    while (confirmed < total || acked + exhausted + expired < total)
        step_all();
    printf("{\"confirmed\":%zu,\"acked\":%zu,\"exhausted\":%zu,\"expired\":%zu}\n", confirmed,
           acked, exhausted, expired);
    fflush(stdout);
    getchar();
    for (size_t i = 0; i <= client_count; i++)
        qc_free(clients[i]);
    return 0;
}
