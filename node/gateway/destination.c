#include "node/gateway/destination.h"

#include <stdio.h>
#include <string.h>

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
