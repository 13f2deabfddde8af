#include "cli/messages/filters.h"

#include "cli/core/say.h"

int filters_refuse_empty(const struct qctl_call *call, const char *action)
{
    const char *selector = call_text(call, OPT_SELECTOR), *id = call_text(call, OPT_ID);
    if ((selector && !*selector) || (id && !*id))
        return say_usage(call, "the filter is empty; leave it out to %s all messages", action);
    return EXIT_DONE;
}
