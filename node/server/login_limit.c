#include "node/server/login_limit.h"

#include "wire/handshake.h"

#include <stdio.h>

struct login_source {
    char name[LOGIN_SOURCE_MAX + 1];
    uint64_t last_ms;
    struct login_failure {
        uint64_t guess, until_ms;
    } failures[LOGIN_FAILURES_MAX];
};

static size_t count_sources(const struct login_limit *limit)
{
    return limit->sources.size / sizeof(struct login_source);
}

static struct login_source *source_at(const struct login_limit *limit, size_t index)
{
    return (struct login_source *)(void *)limit->sources.data + index;
}

static struct login_source *find_source(const struct login_limit *limit, const char *name)
{
    for (size_t i = 0; i < count_sources(limit); i++)
        if (strcmp(source_at(limit, i)->name, name) == 0)
            return source_at(limit, i);
    return NULL;
}

/* A full table forgets the source that has been quiet for longest. */
static struct login_source *add_source(struct login_limit *limit, const char *name)
{
    struct login_source added = {0};
    snprintf(added.name, sizeof added.name, "%s", name);
    if (count_sources(limit) < LOGIN_SOURCES_MAX)
        put_raw(&limit->sources, &(struct login_source){0}, sizeof added);
    struct login_source *quietest = source_at(limit, count_sources(limit) - 1);
    for (size_t i = 0; i < count_sources(limit); i++)
        if (source_at(limit, i)->last_ms < quietest->last_ms)
            quietest = source_at(limit, i);
    *quietest = added;
    return quietest;
}

static struct login_failure *oldest_failure(struct login_source *source)
{
    struct login_failure *oldest = source->failures;
    for (size_t i = 1; i < LOGIN_FAILURES_MAX; i++)
        if (source->failures[i].until_ms < oldest->until_ms)
            oldest = &source->failures[i];
    return oldest;
}

bool login_limit_allows(const struct login_limit *limit, const char *source, uint64_t now_ms,
                        struct problem *problem)
{
    struct login_source *found = find_source(limit, source);
    uint64_t until_ms = found ? oldest_failure(found)->until_ms : 0;
    return until_ms <= now_ms ||
           problem_set(problem,
                       "too many failed logins from %s; check the user and the password, "
                       "and try again in %u s",
                       source, (unsigned)((until_ms - now_ms + 999) / 1000));
}

void login_limit_count_failure(struct login_limit *limit, const char *source, uint64_t guess,
                               uint64_t now_ms)
{
    if (source[0] == '\0')
        return;
    struct login_source *found = find_source(limit, source);
    if (!found)
        found = add_source(limit, source);
    found->last_ms = now_ms;
    for (size_t i = 0; i < LOGIN_FAILURES_MAX; i++)
        if (found->failures[i].guess == guess && found->failures[i].until_ms > now_ms)
            return;
    *oldest_failure(found) = (struct login_failure){guess, now_ms + LOGIN_FAILURE_WINDOW_MS};
}

void login_limit_release(struct login_limit *limit)
{
    buffer_release(&limit->sources);
}
