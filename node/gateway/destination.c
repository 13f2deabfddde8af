#include "node/gateway/destination.h"

#include "wire/base/text.h"
#include "wire/name.h"

#include <stdio.h>
#include <string.h>

bool gateway_same_destination(const struct gateway_destination *one,
                              const struct gateway_destination *other)
{
    return one->is_topic == other->is_topic && strcmp(one->name, other->name) == 0;
}

bool gateway_is_queue_pattern(const struct gateway_destination *destination)
{
    struct slice name = slice_of(destination->name);
    return !destination->is_topic && strpbrk(destination->name, "*>") &&
           pattern_check(name, "", NULL);
}

struct slice gateway_collapse_wildcards(struct slice name)
{
    while (name.size >= strlen(">.>") &&
           memcmp(name.data + name.size - strlen(">.>"), ">.>", strlen(">.>")) == 0)
        name.size -= strlen(".>");
    return name;
}

/* Temporary queues and durable subscriptions are private to their clients. */
bool gateway_wildcard_matches(const struct gateway_destination *destinations, size_t count,
                              struct slice queue, bool temporary)
{
    if (temporary || text_take_prefix(&queue, "durable."))
        return false;
    for (size_t i = 0; i < count; i++)
        if (gateway_is_queue_pattern(&destinations[i]) &&
            pattern_matches(slice_of(destinations[i].name), queue))
            return true;
    return false;
}

const struct gateway_destination *
gateway_recall_destination(const struct gateway_last_destination *last, uint8_t kind,
                           struct slice text)
{
    bool is_same = last->size > 0 && last->kind == kind &&
                   slice_equal(text, (struct slice){last->text, last->size});
    return is_same ? &last->destination : NULL;
}

void gateway_remember_destination(struct gateway_last_destination *last, uint8_t kind,
                                  struct slice text, const struct gateway_destination *destination)
{
    if (text.size > sizeof last->text)
        return;
    last->kind = kind;
    last->size = text.size;
    memcpy(last->text, text.data, text.size);
    last->destination = *destination;
}

static bool append(char name[LIMIT_NAME + 1], const char *text)
{
    size_t size = strlen(name), more = strlen(text);
    if (size + more > LIMIT_NAME)
        return false;
    memcpy(name + size, text, more + 1);
    return true;
}

/* Any text becomes one segment, and different texts become different segments. */
static bool append_segment(char name[LIMIT_NAME + 1], const char *text)
{
    bool fits = append(name, ".");
    for (; fits && *text; text++) {
        char piece[4] = {*text};
        if ((unsigned char)*text <= ' ' || strchr(".*>%\x7f", *text))
            snprintf(piece, sizeof piece, "%%%02X", (unsigned char)*text);
        fits = append(name, piece);
    }
    return fits;
}

bool gateway_durable_queue(const char *client_id, const char *name, char queue[LIMIT_NAME + 1],
                           struct problem *problem)
{
    queue[0] = '\0';
    return (append(queue, "durable") && append_segment(queue, client_id) &&
            append_segment(queue, name)) ||
           problem_set(problem,
                       "the client id and the subscription's name together exceed %d bytes: "
                       "shorten them",
                       LIMIT_NAME);
}
