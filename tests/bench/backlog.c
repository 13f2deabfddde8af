/* Leaves COUNT messages of one KIND waiting in the queue "backlog" or its dead-letter queue, for
 * scale.py to weigh: backlog SERVERS KIND COUNT FIRST_NUMBER */
#include "client/qclient.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HOUR_MS = 3600 * 1000, ATTEMPTS = 7, BATCH = 5000, REASON_BYTES = 256 };

static void require(qc_client *client, qc_status status)
{
    if (status == QC_OK)
        return;
    fprintf(stderr, "backlog: %s\n", qc_error(client));
    exit(EXIT_FAILURE);
}

/* Deadlines and groups are scattered and all differ, which is what costs most. */
static void describe(qc_message *message, const char *kind, long number)
{
    char text[40];
    snprintf(text, sizeof text, "%036lx", (unsigned long)number * 0x9e3779b97f4a7c15UL);
    int64_t time_ms = HOUR_MS + (int64_t)((unsigned long)number * 2654435761UL % HOUR_MS);
    if (strcmp(kind, "ttl") == 0 || strcmp(kind, "expired") == 0)
        qc_message_set_ttl(message, strcmp(kind, "ttl") == 0 ? time_ms : 1);
    else if (strcmp(kind, "delay") == 0)
        qc_message_set_delay(message, time_ms);
    else if (strcmp(kind, "group") == 0)
        qc_message_set_header(message, QC_GROUP, text);
    else if (strcmp(kind, "dedupe") == 0)
        qc_message_set_header(message, QC_DEDUPE_ID, text);
}

static void send_all(qc_client *client, const char *kind, long count, long first)
{
    for (long number = first; number < first + count; number++) {
        qc_message *message = qc_message_new("a short body", 12);
        describe(message, kind, number);
        require(client, qc_send_async(client, "backlog", message, NULL, NULL));
        qc_message_free(message);
        if (number % BATCH == 0)
            require(client, qc_flush(client));
    }
    require(client, qc_flush(client));
}

/* Every reason is as long as is kept, and no two are the same. */
static void fail_all(qc_client *client, long count)
{
    qc_consumer *consumer = qc_consumer_new(client, "backlog", QC_MANUAL);
    qc_consumer_set_prefetch(consumer, BATCH);
    for (long number = 0; number < count * ATTEMPTS; number++) {
        char reason[REASON_BYTES + 1];
        qc_message *message;
        snprintf(reason, sizeof reason, "%-*ld", REASON_BYTES, number);
        require(client, qc_receive(consumer, HOUR_MS, &message));
        require(client, qc_settle_async(client, qc_message_receipt(message), QC_ROLLBACK, reason, 0,
                                        NULL, NULL));
        qc_message_free(message);
    }
    require(client, qc_flush(client));
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fputs("usage: backlog SERVERS plain|ttl|delay|group|dedupe|expired|dead COUNT FIRST\n",
              stderr);
        return EXIT_FAILURE;
    }
    qc_client *client = qc_open(argv[1], NULL);
    long count = strtol(argv[3], NULL, 10);
    send_all(client, argv[2], count, strtol(argv[4], NULL, 10));
    if (strcmp(argv[2], "dead") == 0)
        fail_all(client, count);
    return qc_close(client) == QC_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
