/* A listener fails. Its message is found among the dead letters by its correlation id, and is sent
 * back once the fault is mended. */
#include "story.h"

static const char *pay(void *bank_is_up, qc_message *message, qc_tx *tx)
{
    (void)tx;
    qc_stop(client);
    if (!*(bool *)bank_is_up)
        return "the bank is down";
    printf("paid: %s\n", text_of(message));
    return NULL;
}

int main(int argc, char **argv)
{
    client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    check(qc_set_policy(client, "payments", "max-deliveries", "1"));
    qc_message *message = text_message("100 EUR to Ada");
    qc_message_set_header(message, QC_CORRELATION_ID, "invoice-7");
    check(qc_send(client, "payments", message));
    qc_message_free(message);

    bool bank_is_up = false;
    check(qc_listen(qc_consumer_new(client, "payments", QC_AUTO), pay, NULL, &bank_is_up));
    check(qc_run(client, WAIT_MS));

    const char *const *invoice =
        QC_ARGS("queue", "DLQ.payments", "selector", "JMSCorrelationID = 'invoice-7'");
    check(qc_admin(client, "peek", invoice));
    const qc_message *dead = qc_row_message(qc_result_row(qc_last(client), 0), "message");
    if (dead)
        printf("found in %s: %s\n", qc_message_queue(dead),
               qc_row_string(qc_message_attempt(dead, 0), "reason"));

    bank_is_up = true;
    check(qc_admin(client, "redrive", invoice));
    check(qc_run(client, WAIT_MS));
    return qc_close(client) != QC_OK;
}
