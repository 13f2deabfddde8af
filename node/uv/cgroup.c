#include "node/uv/cgroup.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t limit_if_unreadable(void)
{
    return errno == EMFILE || errno == ENFILE ? 0 : UINT64_MAX;
}

/* The file holds a number of bytes, or "max". */
static uint64_t read_limit(const char *mount, const char *group, const char *name)
{
    char path[2 * PATH_MAX], text[32], *end = text;
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return limit_if_unreadable();
    uint64_t limit = fgets(text, sizeof text, file) ? strtoull(text, &end, 10) : 0;
    fclose(file);
    return end != text ? limit : UINT64_MAX;
}

/* A container may see its own group as the mount's root, under a longer name that leads nowhere. */
static uint64_t lowest_up_to_root(const char *mount, const char *group, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", strcmp(group, "/") == 0 ? "" : group);
    uint64_t lowest = read_limit(mount, path, name);
    for (char *slash; (slash = strrchr(path, '/')) != NULL;) {
        *slash = '\0';
        lowest = lesser(lowest, read_limit(mount, path, name));
    }
    return lowest;
}

/* A line is "NUMBER:CONTROLLERS:GROUP", and version 2 names no controllers. Past memory.high a
 * process that has no swap all but stops, so that counts as a limit too. */
static uint64_t limit_of_line(char *line, const char *root)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":"), *group = strsep(&line, "\n");
    if (group == NULL)
        return UINT64_MAX;
    if (controllers[0] == '\0')
        return lesser(lowest_up_to_root(root, group, "memory.max"),
                      lowest_up_to_root(root, group, "memory.high"));
    if (strstr(controllers, "memory") == NULL)
        return UINT64_MAX;
    char mount[PATH_MAX / 2];
    snprintf(mount, sizeof mount, "%s/%s", root, controllers);
    return lowest_up_to_root(mount, group, "memory.limit_in_bytes");
}

uint64_t cgroup_memory_limit(const char *membership, const char *root)
{
    FILE *file = fopen(membership, "re");
    if (file == NULL)
        return limit_if_unreadable();
    uint64_t lowest = UINT64_MAX;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file) != NULL;)
        lowest = lesser(lowest, limit_of_line(line, root));
    fclose(file);
    return lowest;
}
