/* Services share a topic, each with a queue and a selector of its own. One that is offline misses
 * nothing, and one that fails troubles no other. */
#include "story.h"

#define TOPIC "VirtualTopic.Orders"
#define BILLING "Consumer.billing." TOPIC
#define SHIPPING "Consumer.shipping." TOPIC

static void publish(const char *type)
{
    qc_message *message = text_message("order 42");
    qc_message_set_header(message, QC_TYPE, type);
    check(qc_publish(client, TOPIC, message));
    printf("published %s to %d\n", type, (int)qc_result_copies(qc_last(client), 0));
    qc_message_free(message);
}

/* The service comes online, handles all that waits for it, and goes again. */
static void serve(const char *service, const char *queue, const char *fault)
{
    qc_consumer *consumer = qc_consumer_new(client, queue, QC_MANUAL);
    qc_message *message;
    qc_status status;
    while ((status = qc_receive(consumer, 0, &message)) != QC_EMPTY) {
        check(status);
        printf("%s %s %s\n", service, fault ? "failed" : "handled",
               qc_message_header(message, QC_TYPE));
        check(fault ? qc_reject(client, message, fault) : qc_ack(client, message));
        qc_message_free(message);
    }
    check(qc_consumer_close(consumer));
}

int main(int argc, char **argv)
{
    client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    check(qc_subscribe(client, TOPIC, BILLING, "JMSType IN ('placed', 'cancelled')"));
    check(qc_subscribe(client, TOPIC, SHIPPING, "JMSType = 'placed'"));
    publish("placed");
    publish("cancelled");

    serve("shipping", SHIPPING, "the warehouse is closed");
    serve("billing", BILLING, NULL);
    printf("dead letters of shipping: %lld\n", queue_count("DLQ." SHIPPING, "ready"));

    check(qc_admin(client, "redrive", QC_ARGS("queue", "DLQ." SHIPPING)));
    serve("billing", BILLING, NULL);
    serve("shipping", SHIPPING, NULL);
    return qc_close(client) != QC_OK;
}
