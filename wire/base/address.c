#include "wire/base/address.h"

#include "wire/base/text.h"
#include "wire/base/units.h"

#include <stdio.h>

enum { QUOTED_MAX = 280, PORT_MAX = 65535 };

static bool refuse(struct slice text, const char *cause, struct problem *problem)
{
    struct slice quoted = text_cut(text, QUOTED_MAX);
    return problem_set(problem, "the address '%.*s' %s; write HOST:PORT, as in 127.0.0.1:7400",
                       SLICE_ARGS(quoted), cause);
}

static bool is_host(struct slice host, bool bracketed)
{
    for (size_t i = 0; i < host.size; i++) {
        uint8_t byte = host.data[i], letter = byte | 0x20;
        bool alphanumeric = (byte >= '0' && byte <= '9') || (letter >= 'a' && letter <= 'z');
        if (!alphanumeric && (byte == 0 || !strchr(bracketed ? ".-_:%" : ".-_", byte)))
            return false;
    }
    return host.size > 0;
}

bool address_parse(struct slice text, struct address *address, struct problem *problem)
{
    size_t port_at = text.size;
    while (port_at > 0 && text.data[port_at - 1] != ':')
        port_at--;
    if (port_at == 0)
        return refuse(text, "has no port", problem);
    uint64_t port = 0;
    if (!units_parse_count((struct slice){text.data + port_at, text.size - port_at}, &port) ||
        port == 0 || port > PORT_MAX)
        return refuse(text, "needs a port from 1 to 65535", problem);
    struct slice host = {text.data, port_at - 1};
    bool bracketed = host.size >= 2 && host.data[0] == '[' && host.data[host.size - 1] == ']';
    if (bracketed)
        host = (struct slice){host.data + 1, host.size - 2};
    if (host.size >= sizeof address->host || !is_host(host, bracketed))
        return refuse(text, "has no valid host (an IPv6 one goes in brackets)", problem);
    snprintf(address->host, sizeof address->host, "%.*s", SLICE_ARGS(host));
    snprintf(address->port, sizeof address->port, "%hu", (unsigned short)port);
    return true;
}
