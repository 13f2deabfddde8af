/* A message that always fails is dead-lettered after its third delivery, with all that it had. */
#include "story.h"

static void send_in_transaction(void)
{
    qc_message *message = text_message("This is a text message");
    qc_message_set_integer(message, "order", 42);
    qc_tx *tx = qc_tx_begin(client);
    qc_tx_send(tx, "poison", message);
    check(qc_tx_commit(tx));
    qc_message_free(message);
}

static void fail_until_it_is_gone(void)
{
    qc_consumer *consumer = qc_consumer_new(client, "poison", QC_TRANSACTED);
    qc_tx *tx = qc_tx_begin(client);
    qc_message *message;
    qc_status status;
    while ((status = qc_tx_receive(tx, consumer, 500, &message)) != QC_EMPTY) {
        check(status);
        printf("delivery %d: %s\n", (int)qc_message_deliveries(message), text_of(message));
        qc_message_free(message);
        check(qc_tx_rollback(tx, "cannot handle it"));
        tx = qc_tx_begin(client);
    }
    qc_tx_discard(tx);
    puts("no further delivery");
}

static void consume_dead_letter(void)
{
    qc_consumer *consumer = qc_consumer_new(client, "DLQ.poison", QC_TRANSACTED);
    qc_tx *tx = qc_tx_begin(client);
    qc_message *message;
    check(qc_tx_receive(tx, consumer, WAIT_MS, &message));
    printf("dead letter from %s, order %d: %s\n", qc_message_dead_origin(message),
           (int)qc_row_integer(qc_message_properties(message), "order"), text_of(message));
    qc_message_free(message);
    check(qc_tx_commit(tx));
}

int main(int argc, char **argv)
{
    client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    check(qc_set_policy(client, "poison", "max-deliveries", "3"));
    check(qc_set_policy(client, "poison", "retry-delay", "0s"));
    send_in_transaction();
    fail_until_it_is_gone();
    consume_dead_letter();
    return qc_close(client) != QC_OK;
}
