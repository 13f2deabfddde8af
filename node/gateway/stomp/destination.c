#include "node/gateway/stomp/destination.h"

#include <inttypes.h>
#include <stdio.h>

#define TEMPORARY "temp.stomp."

static const struct prefix {
    const char *text;
    bool is_topic;
    enum destination_scope scope;
} prefixes[] = {
    {"/queue/", false, DESTINATION_LASTING},
    {"/topic/", true, DESTINATION_LASTING},
    {"/temp-queue/", false, DESTINATION_OWN},
    {"/temp-topic/", true, DESTINATION_OWN},
    {"/remote-temp-queue/", false, DESTINATION_REMOTE},
    {"/remote-temp-topic/", true, DESTINATION_REMOTE},
    {"queue://", false, DESTINATION_LASTING},
    {"topic://", true, DESTINATION_LASTING},
    {"", false, DESTINATION_LASTING},
};

/* What follows the prefix, or NULL if `text` does not start with it. */
static const char *without(const char *text, const char *prefix)
{
    size_t size = strlen(prefix);
    return strncmp(text, prefix, size) == 0 ? text + size : NULL;
}

static const char *prefix_text(bool is_topic, enum destination_scope scope)
{
    const struct prefix *prefix = prefixes;
    while (prefix->is_topic != is_topic || prefix->scope != scope)
        prefix++;
    return prefix->text;
}

static bool append(struct destination *destination, const char *text)
{
    size_t size = strlen(destination->name), more = strlen(text);
    if (size + more > LIMIT_NAME)
        return false;
    memcpy(destination->name + size, text, more + 1);
    return true;
}

/* Any text becomes one segment, and different texts different ones. */
static bool append_segment(struct destination *destination, const char *text)
{
    bool fits = append(destination, ".");
    for (; fits && *text; text++) {
        char piece[4] = {*text};
        if ((unsigned char)*text <= ' ' || strchr(".*>%\x7f", *text))
            snprintf(piece, sizeof piece, "%%%02X", (unsigned char)*text);
        fits = append(destination, piece);
    }
    return fits;
}

bool destination_parse(const char *text, const char *session, struct destination *destination,
                       struct problem *problem)
{
    const struct prefix *prefix = prefixes;
    const char *name;
    while (!(name = without(text, prefix->text)))
        prefix++;
    if (name == text && text[0] == '/')
        return problem_set(problem,
                           "the destination '%.64s' is of no known kind: start it with /queue/, "
                           "/topic/ or /temp-queue/",
                           text);
    destination->is_topic = prefix->is_topic;
    destination->scope = prefix->scope;
    destination->name[0] = '\0';
    if (prefix->scope == DESTINATION_OWN)
        snprintf(destination->name, sizeof destination->name, TEMPORARY "%s.", session);
    return append(destination, name) ||
           problem_set(problem, "the name of '%.64s...' is longer than %d bytes: shorten it", text,
                       LIMIT_NAME);
}

void destination_of_topic_feed(const char *session, uint64_t number, struct destination *queue)
{
    *queue = (struct destination){.scope = DESTINATION_OWN};
    snprintf(queue->name, sizeof queue->name, TEMPORARY "%s-%" PRIu64, session, number);
}

bool destination_of_durable(const char *client_id, const char *name, struct destination *queue,
                            struct problem *problem)
{
    if (!client_id)
        return problem_set(problem, "a durable subscription needs a client-id header in CONNECT");
    *queue = (struct destination){.name = "durable"};
    return (append_segment(queue, client_id) && append_segment(queue, name)) ||
           problem_set(problem,
                       "the client-id and the subscription's name together exceed %d bytes: "
                       "shorten them",
                       LIMIT_NAME);
}

void destination_as_reply_to(const struct destination *destination,
                             char text[DESTINATION_REPLY_TO_SIZE])
{
    snprintf(text, DESTINATION_REPLY_TO_SIZE, "%s%s", destination->is_topic ? "/topic/" : "",
             destination->name);
}

void destination_put(struct stomp_writer *out, const char *header, const char *session,
                     bool is_topic, const char *name)
{
    if (!name)
        return;
    const char *owner = without(name, TEMPORARY);
    const char *own = owner ? without(owner, session) : NULL;
    if (own && own[0] == '.')
        stomp_put_prefixed(out, header, prefix_text(is_topic, DESTINATION_OWN), own + 1);
    else
        stomp_put_prefixed(out, header,
                           prefix_text(is_topic, owner ? DESTINATION_REMOTE : DESTINATION_LASTING),
                           name);
}

void destination_put_reply_to(struct stomp_writer *out, const char *session, const char *stored)
{
    const char *topic = stored ? without(stored, "/topic/") : NULL;
    if (stored && !topic && stored[0] == '/')
        stomp_put_header(out, "reply-to", stored);
    else
        destination_put(out, "reply-to", session, topic != NULL, topic ? topic : stored);
}
