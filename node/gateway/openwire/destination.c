#include "node/gateway/openwire/destination.h"

#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/name.h"

#include <stdlib.h>

/* In the order of their types. */
static const struct openwire_kind {
    const char *scheme; /* Gives the kind of one name in a composite. */
    const char *prefix; /* Of our name. */
    bool is_topic;
} kinds[] = {
    {"queue://", "", false},
    {"topic://", "", true},
    {"temp-queue://", OPENWIRE_TEMPORARY_PREFIX "queue.", false},
    {"temp-topic://", OPENWIRE_TEMPORARY_PREFIX "topic.", true},
};

static const char *const wildcards[] = {"*", ">"}, *const escaped_wildcards[] = {"%2A", "%3E"};

/* Writes the name with each segment that is in `from` replaced. True if there was one. */
static bool replace_segments(struct buffer *out, struct slice name, const char *const from[2],
                             const char *const to[2])
{
    bool found = false;
    while (name.size > 0) {
        struct slice segment = name_take_segment(&name);
        for (size_t i = 0; i < 2; i++) {
            found |= slice_is(segment, from[i]);
            segment = slice_is(segment, from[i]) ? slice_of(to[i]) : segment;
        }
        put_raw(out, segment.data, segment.size);
        put_raw(out, ".", name.size > 0);
    }
    return found;
}

/* What follows Consumer.NAME. in the name of a virtual topic's queue, or else the empty slice. */
static struct slice virtual_topic_in(struct slice queue)
{
    if (!text_take_prefix(&queue, "Consumer.") || slice_is(name_take_segment(&queue), "*"))
        return (struct slice){0};
    struct slice rest = queue;
    return text_take_prefix(&rest, "VirtualTopic.") ? queue : (struct slice){0};
}

bool openwire_virtual_pattern(const struct gateway_destination *queue,
                              struct gateway_destination *topics)
{
    struct buffer pattern = {0};
    bool found =
        !queue->is_topic && replace_segments(&pattern, virtual_topic_in(slice_of(queue->name)),
                                             escaped_wildcards, wildcards);
    if (found) {
        *topics = (struct gateway_destination){.is_topic = true};
        memcpy(topics->name, pattern.data, pattern.size);
    }
    buffer_release(&pattern);
    return found;
}

static void add_once(struct buffer *parts, const struct gateway_destination *part)
{
    const struct gateway_destination *known = (void *)parts->data;
    for (size_t i = 0; i < parts->size / sizeof *known; i++)
        if (gateway_same_destination(&known[i], part))
            return;
    put_raw(parts, part, sizeof *part);
}

static bool add_part(const struct openwire_kind *kind, struct slice name, struct buffer *parts,
                     struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_take_prefix(&name, kinds[i].scheme))
            kind = &kinds[i];
    name = gateway_collapse_wildcards(name);
    size_t start = strlen(kind->prefix);
    if (!pattern_check(name, kind->is_topic ? "topic name" : "queue name", problem))
        return false;
    /* Nobody can subscribe to such a topic, and JMS does not tell a publisher of 0 copies. */
    if (kind->is_topic && start == 0 && !name_check_foreign_syntax(name, problem))
        return false;
    struct slice rest = name;
    if (text_take_prefix(&rest, "ActiveMQ.Statistics.") ||
        slice_is(name, "ActiveMQ.Scheduler.Management"))
        return problem_set(problem,
                           "'%.*s' is a management destination, which RaftQ does not have: use "
                           "qctl or the HTTP API",
                           SLICE_ARGS(name));
    if (parts->size / sizeof(struct gateway_destination) == OPENWIRE_LIMIT_COMPOSITE)
        return problem_set(problem, "a composite destination may have %d names",
                           OPENWIRE_LIMIT_COMPOSITE);
    struct gateway_destination part = {.is_topic = kind->is_topic,
                                       .scope = start > 0 ? SCOPE_OWN_TEMPORARY : SCOPE_DURABLE};
    struct buffer escaped = {0};
    if (!kind->is_topic && virtual_topic_in(name).size > 0 &&
        replace_segments(&escaped, name, wildcards, escaped_wildcards))
        name = buffer_slice(&escaped);
    bool fits = start + name.size <= LIMIT_NAME;
    if (fits) {
        memcpy(part.name, kind->prefix, start);
        memcpy(part.name + start, name.data, name.size);
        add_once(parts, &part);
    }
    buffer_release(&escaped);
    return fits || problem_set(problem, "the destination's name is too long: shorten it");
}

bool openwire_destination_split(const struct openwire_destination *destination,
                                struct buffer *parts, struct problem *problem)
{
    char *names = destination->type ? openwire_copy_string(destination->name) : NULL;
    if (!names)
        return problem_set(problem, "the destination is missing, or its name is not text");
    bool good = true;
    for (char *rest = names; good && rest;)
        good = add_part(&kinds[destination->type - OPENWIRE_QUEUE],
                        text_trim(slice_of(strsep(&rest, ","))), parts, problem);
    free(names);
    return good;
}

struct openwire_destination openwire_destination_of(bool is_topic, struct slice name,
                                                    struct buffer *room)
{
    uint8_t type = is_topic ? OPENWIRE_TOPIC : OPENWIRE_QUEUE;
    for (size_t i = 0; i < COUNT_OF(kinds) && type <= OPENWIRE_TOPIC; i++)
        if (*kinds[i].prefix && text_take_prefix(&name, kinds[i].prefix))
            type = (uint8_t)(OPENWIRE_QUEUE + i);
    return (struct openwire_destination){type, openwire_string(name, room)};
}

struct slice openwire_string(struct slice text, struct buffer *room)
{
    if (java_text_is_portable(text))
        return text;
    java_text_encode(room, text);
    return buffer_slice(room);
}

char *openwire_copy_string(struct slice string)
{
    struct buffer text = {0};
    bool good = string.data && java_text_decode(&text, string);
    put_u8(&text, 0);
    if (!good || strlen((const char *)text.data) + 1 < text.size)
        buffer_release(&text);
    return (char *)text.data;
}
