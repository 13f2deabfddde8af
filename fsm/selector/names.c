#include "fsm/selector/names.h"

#include "wire/base/alloc.h"

static const struct builtin_name builtins[] = {
    {"JMSType", BUILTIN_TYPE, VERSION_1_0},
    {"JMSCorrelationID", BUILTIN_CORRELATION_ID, VERSION_1_0},
    {"JMSXGroupID", BUILTIN_GROUP, VERSION_1_0},
    {"JMSPriority", BUILTIN_PRIORITY, VERSION_1_0},
    {"JMSTimestamp", BUILTIN_TIMESTAMP, VERSION_1_0},
    {"JMSMessageID", BUILTIN_MESSAGE_ID, VERSION_1_0},
    {"JMSDeliveryMode", BUILTIN_DELIVERY_MODE, VERSION_1_0},
    {"dead_origin", BUILTIN_DEAD_ORIGIN, VERSION_1_0},
    {"_HQ_ORIG_ADDRESS", BUILTIN_DEAD_ORIGIN, VERSION_1_0},
    {"_AMQ_ORIG_ADDRESS", BUILTIN_DEAD_ORIGIN, VERSION_1_0},
    {"dead_cause", BUILTIN_DEAD_CAUSE, VERSION_1_0},

    {"dead_reason", BUILTIN_DEAD_REASON, VERSION_1_1},
    {"dead_reason_kind", BUILTIN_DEAD_REASON_KIND, VERSION_1_1},
    {"JMSExpiration", BUILTIN_EXPIRATION, VERSION_1_1},
    {"JMSReplyTo", BUILTIN_REPLY_TO, VERSION_1_1},
    {"JMSXGroupSeq", BUILTIN_GROUP_SEQUENCE, VERSION_1_1},
    {"JMSActiveMQBrokerInTime", BUILTIN_ARRIVAL, VERSION_1_1},
    {"AMQPriority", BUILTIN_PRIORITY, VERSION_1_1},
    {"HQPriority", BUILTIN_PRIORITY, VERSION_1_1},
    {"AMQTimestamp", BUILTIN_TIMESTAMP, VERSION_1_1},
    {"HQTimestamp", BUILTIN_TIMESTAMP, VERSION_1_1},
    {"AMQExpiration", BUILTIN_EXPIRATION, VERSION_1_1},
    {"HQExpiration", BUILTIN_EXPIRATION, VERSION_1_1},
    {"AMQDurable", BUILTIN_DURABLE, VERSION_1_1},
    {"HQDurable", BUILTIN_DURABLE, VERSION_1_1},
    {"AMQGroupID", BUILTIN_GROUP, VERSION_1_1},
    {"_AMQ_GROUP_ID", BUILTIN_GROUP, VERSION_1_1},
    {"_HQ_GROUP_ID", BUILTIN_GROUP, VERSION_1_1},
    {"_AMQ_ORIG_QUEUE", BUILTIN_DEAD_ORIGIN, VERSION_1_1},
    {"_HQ_ORIG_QUEUE", BUILTIN_DEAD_ORIGIN, VERSION_1_1},
    /* STOMP's names, which look like properties to its users. */
    {"content-type", BUILTIN_CONTENT_TYPE, VERSION_1_1},
    {"correlation-id", BUILTIN_CORRELATION_ID, VERSION_1_1},
    {"dedupe-id", BUILTIN_DEDUPE_ID, VERSION_1_1},
    {"message-id", BUILTIN_CLUSTER_ID, VERSION_1_1},
    {"reply-to", BUILTIN_REPLY_TO, VERSION_1_1},
};

const struct builtin_name *builtin_find(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        if (slice_is(name, builtins[i].name))
            return &builtins[i];
    return NULL;
}

static bool starts_with(struct slice name, const char *prefix)
{
    return name.size >= strlen(prefix) && memcmp(name.data, prefix, strlen(prefix)) == 0;
}

const char *unsupported_name_advice(struct slice name)
{
    static const struct {
        const char *advice, *names[8];
    } groups[] = {
        {"set max-deliveries, and select from the dead-letter queue",
         {"JMSRedelivered", "JMSXDeliveryCount"}},
        {"subscribe a queue to each topic, or select dead letters by dead_origin",
         {"JMSDestination", "AMQAddress", "HQAddress"}},
        {"use JMSMessageID",
         {"AMQUserID", "HQUserID", "_AMQ_ORIG_MESSAGE_ID", "_HQ_ORIG_MESSAGE_ID"}},
        {"use dead_cause or dead_reason",
         {"dlqDeliveryFailureCause", "originalExpiration", "_AMQ_ACTUAL_EXPIRY",
          "_HQ_ACTUAL_EXPIRY"}},
        {"have the sender set a property",
         {"AMQSize", "HQSize", "AMQFullSize", "JMSXUserID", "_AMQ_VALIDATED_USER",
          "_AMQ_ROUTING_TYPE", "_AMQ_ORIG_ROUTING_TYPE", "__AMQ_CID"}},
        {"select by what the sender set",
         {"JMSXProducerTXID", "JMSXConsumerTXID", "JMSXRcvTimestamp", "JMSXState",
          "JMSXGroupFirstForConsumer"}},
    };
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (size_t j = 0; j < COUNT_OF(groups[i].names) && groups[i].names[j]; j++)
            if (slice_is(name, groups[i].names[j]))
                return groups[i].advice;
    /* JMS keeps its other names for headers, so this also catches JMSCorrelationId. */
    bool names_header =
        starts_with(name, "JMS") && !starts_with(name, "JMSX") && !starts_with(name, "JMS_");
    return names_header && builtin_find(name) == NULL
               ? "check its spelling against the built-in names, such as JMSCorrelationID"
               : NULL;
}
