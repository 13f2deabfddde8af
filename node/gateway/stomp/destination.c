#include "node/gateway/stomp/destination.h"

#include "wire/base/alloc.h"
#include "wire/base/text.h"

#include <stdio.h>
#include <strings.h>

/* Of the spellings of one kind, the first is the one that is written. */
static const struct stomp_prefix {
    const char *text;
    bool is_topic;
    enum gateway_scope scope;
} prefixes[] = {
    {"/queue/", false, SCOPE_DURABLE},
    {"/topic/", true, SCOPE_DURABLE},
    {"/temp-queue/", false, SCOPE_OWN_TEMPORARY},
    {"/temp-topic/", true, SCOPE_OWN_TEMPORARY},
    {"/remote-temp-queue/", false, SCOPE_REMOTE_TEMPORARY},
    {"/remote-temp-topic/", true, SCOPE_REMOTE_TEMPORARY},
    {"queue://", false, SCOPE_DURABLE},
    {"topic://", true, SCOPE_DURABLE},
    {"/amq/queue/", false, SCOPE_DURABLE},
    {"", false, SCOPE_DURABLE},
};

/* What follows the prefix, or NULL if `text` does not start with it. */
static const char *without(const char *text, const char *prefix)
{
    size_t size = strlen(prefix);
    return strncmp(text, prefix, size) == 0 ? text + size : NULL;
}

static const struct stomp_prefix *prefix_of(const char *text)
{
    const struct stomp_prefix *prefix = prefixes;
    while (!without(text, prefix->text))
        prefix++;
    return prefix;
}

static const char *prefix_text(bool is_topic, enum gateway_scope scope)
{
    const struct stomp_prefix *prefix = prefixes;
    while (prefix->is_topic != is_topic || prefix->scope != scope)
        prefix++;
    return prefix->text;
}

/* ActiveMQ drops the spaces with which some clients pad the header. */
static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " ");
}

bool stomp_destination_parse(const char *text, const char *own,
                             struct gateway_destination *destination, struct problem *problem)
{
    text = skip_spaces(text);
    const struct stomp_prefix *prefix = prefix_of(text);
    if (!*prefix->text && text[0] == '/')
        return problem_set(problem,
                           "the destination '%.64s' is of no known kind: start it with /queue/, "
                           "/topic/ or /temp-queue/",
                           text);
    struct slice name =
        gateway_collapse_wildcards(text_trim(slice_of(text + strlen(prefix->text))));
    size_t start = prefix->scope == SCOPE_OWN_TEMPORARY ? strlen(own) + 1 : 0;
    if (start + name.size > LIMIT_NAME)
        return problem_set(problem, "the name of '%.64s...' is longer than %d bytes: shorten it",
                           text, LIMIT_NAME);
    destination->is_topic = prefix->is_topic;
    destination->scope = prefix->scope;
    if (start > 0)
        snprintf(destination->name, sizeof destination->name, "%s.", own);
    if (name.size > 0)
        memcpy(destination->name + start, name.data, name.size);
    destination->name[start + name.size] = '\0';
    return true;
}

/* ---- What other brokers read into a destination ---- */

static bool read_routing_type(const struct stomp_frame *frame, const char *header, bool is_bare,
                              struct gateway_destination *destination, struct problem *problem)
{
    const char *type = stomp_header(frame, header);
    if (!type)
        return true;
    bool multicast = strcasecmp(type, "MULTICAST") == 0;
    if (!multicast && strcasecmp(type, "ANYCAST") != 0)
        return problem_set(problem, "%s is '%.64s': give ANYCAST or MULTICAST", header, type);
    if (!is_bare && multicast != destination->is_topic)
        return problem_set(problem, "%s is %s, but the destination is a %s: leave one of them out",
                           header, type, multicast ? "queue" : "topic");
    destination->is_topic = multicast;
    return true;
}

/* Artemis's fully qualified queue name. Its address is known to be a topic only if the client says
 * so: a bare name is a queue here, and what is sent to that would never reach the subscriber. */
static bool split_qualified_name(struct gateway_destination *destination, char *queue,
                                 struct problem *problem)
{
    char *separator = strstr(destination->name, "::");
    if (!separator)
        return true;
    if (!queue || !destination->is_topic || !separator[2])
        return problem_set(problem,
                           "'%.64s' has the form ADDRESS::QUEUE: name the queue alone, or to fill "
                           "it from a topic, subscribe to /topic/ADDRESS::QUEUE",
                           destination->name);
    memcpy(queue, separator + 2, strlen(separator + 2) + 1);
    *separator = '\0';
    return true;
}

/* Artemis's and RabbitMQ's '#' is any number of segments, as '>' is, but may stand anywhere. */
static bool translate_wildcard(struct gateway_destination *destination, bool subscribes,
                               struct problem *problem)
{
    char *name = destination->name;
    for (char *hash = strchr(name, '#'); hash; hash = strchr(hash + 1, '#')) {
        if ((hash > name && hash[-1] != '.') || (hash[1] && hash[1] != '.'))
            continue;
        if (!subscribes || hash[1])
            return problem_set(problem,
                               "'%.64s' has the wildcard '#', which works only at the end of a "
                               "name that you subscribe to: use '*' for one segment",
                               name);
        *hash = '>';
    }
    return true;
}

static bool check_name(const struct gateway_destination *destination, bool is_bare,
                       struct problem *problem)
{
    static const char *const management[] = {"ActiveMQ.Advisory.", "ActiveMQ.Statistics.",
                                             "ActiveMQ.Scheduler.Management", "activemq.management",
                                             "activemq.notifications"};
    const char *name = destination->name, *question = strchr(name, '?');
    if (question && strchr(question, '='))
        return problem_set(problem,
                           "'%.64s' has options after '?', which RaftQ does not read: give them as "
                           "headers, such as activemq.prefetchSize",
                           name);
    if (is_bare && strstr(name, "://"))
        return problem_set(problem,
                           "the destination '%.64s' is of no known kind: start it with /queue/, "
                           "/topic/ or /temp-queue/",
                           name);
    if (is_bare && !destination->is_topic && without(name, "jms.topic."))
        return problem_set(problem, "'%.64s' would be a queue here: write a topic as /topic/NAME",
                           name);
    for (size_t i = 0; i < COUNT_OF(management); i++)
        if (name[0] == management[i][0] && without(name, management[i]))
            return problem_set(problem,
                               "'%.64s' is a management destination, which RaftQ does not have: "
                               "use qctl or the HTTP API",
                               name);
    return true;
}

/* A name without a prefix is of the kind of the composite's first, as on ActiveMQ. */
static bool read_name(const struct stomp_frame *frame, struct slice name, const char *own,
                      struct gateway_destination *destination, char *queue, struct problem *problem)
{
    const char *inherited = prefix_of(skip_spaces(stomp_header(frame, "destination")))->text;
    const char *start = (const char *)name.data;
    char text[2 * LIMIT_NAME];
    snprintf(text, sizeof text, "%s%.*s", *prefix_of(start)->text || *start == '/' ? "" : inherited,
             (int)lesser(name.size, LIMIT_NAME + 64), start);
    bool is_bare = !*prefix_of(text)->text;
    return stomp_destination_parse(text, own, destination, problem) &&
           read_routing_type(frame, queue ? "subscription-type" : "destination-type", is_bare,
                             destination, problem) &&
           check_name(destination, is_bare, problem) &&
           split_qualified_name(destination, queue, problem) &&
           translate_wildcard(destination, queue != NULL, problem);
}

bool stomp_destinations_read(const struct stomp_frame *frame, const char *own,
                             struct stomp_destinations *destinations, char *queue,
                             struct problem *problem)
{
    const char *text = stomp_header(frame, "destination");
    if (!text)
        return problem_set(problem, "%s needs the header 'destination'", frame->command);
    if (queue)
        queue[0] = '\0';
    destinations->count = 0;
    do {
        text = skip_spaces(text);
        struct slice name = {(const uint8_t *)text, strcspn(text, ",")};
        if (destinations->count == STOMP_LIMIT_COMPOSITE)
            return problem_set(problem, "a composite destination may have %d names: split it",
                               STOMP_LIMIT_COMPOSITE);
        struct gateway_destination *added = &destinations->items[destinations->count];
        if (!read_name(frame, name, own, added, queue, problem))
            return false;
        const struct gateway_destination *same = destinations->items;
        while (!gateway_same_destination(same, added))
            same++;
        destinations->count += same == added;
        text += name.size;
    } while (*text++ == ',');
    return true;
}

/* ---- Writing ---- */

void stomp_destination_as_reply_to(const struct gateway_destination *destination,
                                   char text[STOMP_REPLY_TO_SIZE])
{
    snprintf(text, STOMP_REPLY_TO_SIZE, "%s%s", destination->is_topic ? "/topic/" : "",
             destination->name);
}

void stomp_put_destination(struct stomp_writer *out, const char *header, const char *own,
                           bool is_topic, const char *name)
{
    if (!name)
        return;
    bool is_temporary =
        without(name, "temp." STOMP_SHORT_NAME ".") || without(name, "temp.openwire.");
    const char *rest = is_temporary ? without(name, own) : NULL;
    if (rest && rest[0] == '.')
        stomp_put_prefixed(out, header, prefix_text(is_topic, SCOPE_OWN_TEMPORARY), rest + 1);
    else
        stomp_put_prefixed(
            out, header,
            prefix_text(is_topic, is_temporary ? SCOPE_REMOTE_TEMPORARY : SCOPE_DURABLE), name);
}

void stomp_put_reply_to(struct stomp_writer *out, const char *own, const char *stored)
{
    const char *topic = stored ? without(stored, "/topic/") : NULL;
    if (stored && !topic && stored[0] == '/')
        stomp_put_header(out, "reply-to", stored);
    else
        stomp_put_destination(out, "reply-to", own, topic != NULL, topic ? topic : stored);
}
