/* The names in a selector that are not properties: those of JMS, ActiveMQ, Artemis and HornetQ. */
#ifndef FSM_SELECTOR_NAMES_H
#define FSM_SELECTOR_NAMES_H

#include "wire/base/bytes.h"
#include "wire/version.h"

enum builtin {
    BUILTIN_TYPE,
    BUILTIN_CORRELATION_ID,
    BUILTIN_GROUP,
    BUILTIN_GROUP_SEQUENCE,
    BUILTIN_CONTENT_TYPE,
    BUILTIN_DEDUPE_ID,
    BUILTIN_REPLY_TO,
    BUILTIN_PRIORITY,
    BUILTIN_TIMESTAMP, /* A JMS producer's own, or else the cluster's. */
    BUILTIN_ARRIVAL,
    BUILTIN_EXPIRATION,
    BUILTIN_MESSAGE_ID, /* A JMS producer's own, or else the cluster's. */
    BUILTIN_CLUSTER_ID,
    BUILTIN_DELIVERY_MODE,
    BUILTIN_DURABLE,
    BUILTIN_DEAD_ORIGIN,
    BUILTIN_DEAD_CAUSE,
    BUILTIN_DEAD_REASON,
    BUILTIN_DEAD_REASON_KIND,
};

struct builtin_name {
    const char *name;
    enum builtin builtin;
    enum cluster_version since; /* Before that version it names a property. */
};

/* NULL for the name of a property. */
const struct builtin_name *builtin_find(struct slice name);
/* For a name that other brokers build in and we do not, what to do instead. Otherwise NULL. */
const char *unsupported_name_advice(struct slice name);

#endif
