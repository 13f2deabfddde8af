/* Makes one call on a client for each line of stdin, and prints how it went as "STATUS|DETAIL". */
#include <fcntl.h>
#include <qclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELD_MAX = 64, SENDS_MAX = 8000 };

static qc_client *client;
static qc_consumer *consumer;
static qc_message *held[HELD_MAX];
static size_t held_count, send_count;
static unsigned completions[SENDS_MAX];
static const char *queue;

static void report(qc_status status, const char *detail)
{
    printf("%s|%s\n", qc_status_name(status), status == QC_OK ? detail : qc_error(client));
}

static qc_message *message_of(size_t size)
{
    char *body = malloc(size + 1);
    qc_message *message = body ? qc_message_new(memset(body, 'x', size), size) : NULL;
    free(body);
    return message;
}

static void set_timeout(size_t ms)
{
    qc_set_timeout(client, (int64_t)ms);
    report(QC_OK, "");
}

static void send_one(size_t size)
{
    qc_message *message = message_of(size);
    report(qc_send(client, queue, message), "");
    qc_message_free(message);
}

static void count_completion(void *counter, const qc_result *result)
{
    (void)result;
    ++*(unsigned *)counter;
}

static void start_sends(size_t count)
{
    qc_message *message = message_of(4096);
    qc_status status = QC_OK;
    for (; count > 0 && send_count < SENDS_MAX && status == QC_OK; count--)
        status =
            qc_send_async(client, queue, message, count_completion, &completions[send_count++]);
    qc_message_free(message);
    qc_step(client);
    report(status, "");
}

static void flush(size_t unused)
{
    (void)unused;
    report(qc_flush(client), "");
}

static void receive(size_t wait_ms)
{
    if (consumer == NULL)
        consumer = qc_consumer_new(client, queue, QC_MANUAL);
    qc_status status = qc_receive(consumer, (int64_t)wait_ms, &held[held_count]);
    size_t size;
    qc_message_body(held[held_count], &size);
    char detail[32];
    snprintf(detail, sizeof detail, "%zu", size);
    held_count += status == QC_OK && held_count < HELD_MAX - 1;
    report(status, detail);
}

static void ack(size_t index)
{
    report(qc_ack(client, held[index]), "");
}

static void make_temporary(size_t unused)
{
    (void)unused;
    report(qc_admin(client, "queue.create", QC_ARGS("queue", queue, "temporary", "true")), "");
}

/* As libuv does to a socket that it watches. */
static void make_non_blocking(size_t unused)
{
    (void)unused;
    report(fcntl(qc_fd(client), F_SETFL, O_NONBLOCK) == 0 ? QC_OK : QC_INVALID, "");
}

/* Tells how many sends completed exactly once, and the bodies that it still holds. */
static void close_client(size_t unused)
{
    (void)unused;
    qc_status status = qc_close(client);
    client = NULL;
    size_t once = 0;
    for (size_t i = 0; i < send_count; i++)
        once += completions[i] == 1;
    printf("%s|%zu", qc_status_name(status), once);
    for (size_t i = 0; i < held_count; i++)
        printf(" %s", (const char *)qc_message_body(held[i], NULL));
    putchar('\n');
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(size_t number);
    } calls[] = {
        {"timeout", set_timeout}, {"send", send_one},       {"start", start_sends},
        {"flush", flush},         {"receive", receive},     {"ack", ack},
        {"close", close_client},  {"temp", make_temporary}, {"nonblock", make_non_blocking},
    };
    if (argc != 3)
        return 2;
    client = qc_open(argv[1], NULL);
    queue = argv[2];
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout))
        for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
            if (strncmp(line, calls[i].name, strlen(calls[i].name)) == 0)
                calls[i].run(strtoul(line + strlen(calls[i].name), NULL, 10));
    qc_free(client);
    for (size_t i = 0; i < held_count; i++)
        qc_message_free(held[i]);
    return 0;
}
