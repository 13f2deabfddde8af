/* A browser on this machine or network can be told by any web page to make requests to a node. A
 * page from elsewhere shows in Origin, or, if it has pointed its own name at the node, in Host. */
#include "node/gateway/http/exchange.h"
#include "wire/base/text.h"

#include <strings.h>

static struct slice host_without_port(const char *host)
{
    size_t size = host[0] == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":");
    return (struct slice){(const uint8_t *)host, strnlen(host, size)};
}

static bool same_name(struct slice a, struct slice b)
{
    /* The final dot of a fully qualified name makes no other name of it. */
    a.size -= a.size > 0 && a.data[a.size - 1] == '.';
    b.size -= b.size > 0 && b.data[b.size - 1] == '.';
    return a.size == b.size && strncasecmp((const char *)a.data, (const char *)b.data, a.size) == 0;
}

static bool is_listed(const char *list, struct slice name)
{
    while (list && *list) {
        struct slice item = {(const uint8_t *)list, strcspn(list, ",")};
        if (same_name(text_trim(item), name))
            return true;
        list += item.size + (list[item.size] == ',');
    }
    return false;
}

/* Nobody can register an address, or a name without a dot such as localhost or node1. */
static bool is_ours(const struct http_config *config, const char *host)
{
    struct slice name = host_without_port(host);
    return host[0] == '[' || strspn(host, "0123456789.") >= name.size ||
           !memchr(name.data, '.', name.size) || is_listed(config->hosts, name) ||
           same_name(name, host_without_port(config->address)) ||
           same_name(name, host_without_port(config->own_address));
}

static bool is_same_origin(const char *origin, const char *host)
{
    const char *authority = strstr(origin, "://");
    return authority && host && strcasecmp(authority + strlen("://"), host) == 0;
}

bool origin_check(struct exchange *exchange)
{
    const char *host =
        exchange->authority ? exchange->authority : exchange_header(exchange, MHD_HTTP_HEADER_HOST);
    const char *origin = exchange_header(exchange, MHD_HTTP_HEADER_ORIGIN);
    if (host && !is_ours(&exchange->gateway->config, host))
        return respond_error(exchange, MHD_HTTP_FORBIDDEN, "denied",
                             "this node does not go by the name %s; add it to --http-hosts", host);
    if (origin && !is_same_origin(origin, host))
        return respond_error(exchange, MHD_HTTP_FORBIDDEN, "denied",
                             "a page from %s may not use this node; only its own console may",
                             origin);
    return true;
}
