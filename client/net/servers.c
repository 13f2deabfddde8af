/* The list of addresses that a client was given. */
#include "client/net/connection.h"
#include "wire/base/address.h"

#include <stdlib.h>

enum { SERVERS_MAX = 64 };

static struct slice take_address(const char **list)
{
    static const char spaces[] = " \t\r\n";
    const char *start = *list + strspn(*list, spaces);
    size_t size = strcspn(start, ",");
    *list = start + size + (start[size] == ',');
    while (size > 0 && strchr(spaces, start[size - 1]))
        size--;
    return (struct slice){(const uint8_t *)start, size};
}

static size_t copy_addresses(uint8_t *room, const char *list, struct problem *problem)
{
    size_t count = 0;
    while (*list) {
        struct slice address = take_address(&list);
        struct address parsed;
        if (address.size == 0)
            continue;
        if (!address_parse(address, &parsed, problem))
            return 0;
        if (++count > SERVERS_MAX)
            return problem_set(problem, "the limit is %d servers; any one is enough", SERVERS_MAX);
        place_text(&room, address);
    }
    if (count == 0)
        problem_set(problem, "the list of servers is empty; give one such as 127.0.0.1:7400");
    return count;
}

bool servers_parse(struct servers *servers, const char *list, struct problem *problem)
{
    if (list == NULL)
        list = "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402";
    servers->text = malloc(strlen(list) + 1);
    servers->count = servers->text ? copy_addresses((uint8_t *)servers->text, list, problem) : 0;
    return servers->text != NULL;
}

const char *servers_at(const struct servers *servers, size_t index)
{
    const char *address = servers->text;
    for (; index > 0; index--)
        address += strlen(address) + 1;
    return address;
}

size_t servers_find(const struct servers *servers, struct slice address)
{
    size_t index = 0;
    while (index < servers->count && !slice_is(address, servers_at(servers, index)))
        index++;
    return index;
}
