/* Retries back off, up to a cap and with jitter. A listener on the dead-letter queue learns why
 * each message came, and from where. */
#include "story.h"

static const char *fail(void *context, qc_message *message, qc_tx *tx)
{
    (void)context;
    (void)message;
    (void)tx;
    return "the printer is on fire";
}

static int64_t attempt_time(const qc_message *message, size_t index)
{
    return qc_row_integer(qc_message_attempt(message, index), "time_ms");
}

static const char *explain(void *left, qc_message *message, qc_tx *tx)
{
    (void)tx;
    printf("%s: %s in %s\n", text_of(message), qc_message_dead_cause(message),
           qc_message_dead_origin(message));
    for (size_t i = 1; qc_message_attempt(message, i); i++)
        printf("  retried after %d ms\n",
               (int)(attempt_time(message, i) - attempt_time(message, i - 1)));
    if (--*(int *)left == 0)
        qc_stop(client);
    return NULL;
}

int main(int argc, char **argv)
{
    client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    check(qc_admin(client, "policy.set",
                   QC_ARGS("pattern", "jobs.>", "max-deliveries", "5", "retry-delay", "50ms",
                           "retry-multiplier", "2", "retry-max-delay", "200ms", "retry-jitter",
                           "0.15", "dead-letter", "DLQ.jobs")));
    qc_message *failing = text_message("report"), *expiring = text_message("reminder");
    qc_message_set_ttl(expiring, 100);
    check(qc_send(client, "jobs.print", failing));
    check(qc_send(client, "jobs.mail", expiring));
    qc_message_free(failing);
    qc_message_free(expiring);

    int left = 2;
    check(qc_listen(qc_consumer_new(client, "jobs.print", QC_AUTO), fail, NULL, NULL));
    check(qc_listen(qc_consumer_new(client, "DLQ.jobs", QC_AUTO), explain, NULL, &left));
    check(qc_run(client, WAIT_MS));
    return qc_close(client) != QC_OK || left != 0;
}
