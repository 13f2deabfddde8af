#include "node/gateway/stomp/refused_headers.h"

#include "wire/base/alloc.h"

#include <strings.h>

enum { ON_BOTH = STOMP_ON_SEND | STOMP_ON_SUBSCRIBE };

#define SEND_EACH "send each message with its own AMQ_SCHEDULED_DELAY"
#define NO_STREAMS "a queue keeps no message once it is acked"

/* The first row that matches decides. */
static const struct stomp_refused_header {
    const char *name; /* A final '*' stands for any text. */
    unsigned frames;
    const char *harmless[2]; /* Values that ask for nothing. */
    const char *advice;      /* NULL if every value works. */
} refused[] = {
    /* ActiveMQ sets any property of its ConsumerInfo from a header that starts with "activemq.". */
    {"activemq.prefetchSize", STOMP_ON_SUBSCRIBE, {0}, NULL},
    {"activemq.subscriptionName", STOMP_ON_SUBSCRIBE, {0}, NULL},
    {"activemq.subcriptionName", STOMP_ON_SUBSCRIBE, {0}, NULL},
    {"activemq.selector", STOMP_ON_SUBSCRIBE, {0}, NULL},
    {"activemq.dispatchAsync", STOMP_ON_SUBSCRIBE, {0}, NULL}, /* Chooses only a thread there. */
    {"activemq.exclusive", STOMP_ON_SUBSCRIBE, {0}, NULL},
    {"activemq.noLocal", STOMP_ON_SUBSCRIBE, {0}, NULL},
    {"activemq.retroactive", STOMP_ON_SUBSCRIBE, {"false"}, "use a durable subscription"},
    {"activemq.maximumPendingMessageLimit", STOMP_ON_SUBSCRIBE, {"0", "-1"}, "set a ttl policy"},
    {"activemq.*", STOMP_ON_SUBSCRIBE, {"false", "0"}, "leave it out"},
    {"transformation", ON_BOTH, {"jms-byte"}, "bodies pass unchanged, so leave it out"},
    {"AMQ_SCHEDULED_REPEAT", STOMP_ON_SEND, {"0"}, SEND_EACH},
    {"AMQ_SCHEDULED_PERIOD", STOMP_ON_SEND, {"0"}, SEND_EACH},
    {"AMQ_SCHEDULED_CRON", STOMP_ON_SEND, {"0", ""}, SEND_EACH},
    {"JMSDeliveryMode", STOMP_ON_SEND, {"2", "PERSISTENT"}, "give the header persistent"},

    /* Artemis and HornetQ. */
    {"_AMQ_LVQ_NAME", STOMP_ON_SEND, {0}, "a queue keeps every message, not only the last"},
    {"_HQ_LVQ_NAME", STOMP_ON_SEND, {0}, "a queue keeps every message, not only the last"},

    /* RabbitMQ declares a queue with these. */
    {"auto-delete", STOMP_ON_SEND, {"false"}, "use a /temp-queue/"},
    {"x-dead-letter-*", ON_BOTH, {0}, "set the policy dead-letter with qctl policy set"},
    {"x-delivery-limit", ON_BOTH, {0}, "set the policy max-deliveries with qctl policy set"},
    {"x-message-ttl", ON_BOTH, {0}, "set the policy ttl with qctl policy set"},
    {"x-max-length*", ON_BOTH, {0}, "limit the queue with qctl policy set"},
    {"x-overflow", ON_BOTH, {"reject-publish"}, "a full queue refuses new messages"},
    {"x-expires", ON_BOTH, {0}, "use a /temp-queue/, or delete the queue with qctl"},
    {"x-queue-type", ON_BOTH, {"classic", "quorum"}, NO_STREAMS},
    {"x-max-age", ON_BOTH, {0}, NO_STREAMS},
    {"x-stream-*", ON_BOTH, {0}, NO_STREAMS},
    {"x-single-active-consumer", ON_BOTH, {"false"}, "subscribe with activemq.exclusive:true"},
    {"x-priority", STOMP_ON_SUBSCRIBE, {"0"}, "consumers have no priorities, so leave it out"},
};

static bool matches(const char *pattern, const char *name)
{
    if (pattern[0] != name[0])
        return false;
    size_t size = strcspn(pattern, "*");
    return strncmp(pattern, name, size) == 0 && (pattern[size] || !name[size]);
}

static bool is_harmless(const struct stomp_refused_header *row, const char *value)
{
    for (size_t i = 0; i < COUNT_OF(row->harmless); i++)
        if (row->harmless[i] && strcasecmp(row->harmless[i], value) == 0)
            return true;
    return !row->advice;
}

/* This spares the headers of nearly every SEND a search of the table. */
static bool some_row_starts_with(char letter)
{
    static bool is_ready, starts[UINT8_MAX + 1];
    for (size_t i = 0; !is_ready && i < COUNT_OF(refused); i++)
        starts[(uint8_t)refused[i].name[0]] = true;
    is_ready = true;
    return starts[(uint8_t)letter];
}

bool stomp_check_headers(const struct stomp_frame *frame, enum stomp_frames kind,
                         struct problem *problem)
{
    const struct stomp_refused_header *end = refused + COUNT_OF(refused);
    for (size_t i = 0; i < frame->header_count; i++) {
        const char *name = frame->headers[i].name;
        const struct stomp_refused_header *row = some_row_starts_with(name[0]) ? refused : end;
        while (row < end && !((row->frames & kind) && matches(row->name, name)))
            row++;
        if (row < end && !is_harmless(row, stomp_header(frame, name)))
            return problem_set(problem, "RaftQ does not support the header '%.64s:%.64s': %s", name,
                               stomp_header(frame, name), row->advice);
    }
    return true;
}
