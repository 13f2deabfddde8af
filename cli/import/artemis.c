/* Artemis and HornetQ, also as JBoss and WildFly configure them. Each setting of an address comes
 * from the best match that states it, and a queue has the settings of its address. */
#include "cli/core/support.h"
#include "cli/import/effective.h"

#include <stdlib.h>
#include <strings.h>

enum {
    ARTEMIS_DELIVERIES = 10,
    ARTEMIS_ID_CACHE_SIZE = 20000,
    ARTEMIS_CAP_FACTOR = 10, /* Without a cap of its own, a wait stops at this many of the first. */
    DEDUPE_WINDOW_MS = 300000, /* Our default, which a policy that sets only a size would end. */
    RANK_ONE_WORD = 1000,      /* Below it, matches with `#` rank by their length. */
    RANK_EXACT,
};

#define JMS_TOPIC "jms.topic."

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *without_prefix(const char *address)
{
    static const char *const prefixes[] = {"jms.queue.", JMS_TOPIC, "jms.*."};
    for (size_t i = 0; i < LENGTH(prefixes); i++)
        if (starts_with(address, prefixes[i]))
            return address + strlen(prefixes[i]);
    return strcmp(address, "jms.>") == 0 ? ">" : address;
}

/* ---- The settings of one pattern ---- */

/* An order in which the broker may merge the matches: `favourite` wins its ties. */
struct artemis_merge {
    struct effective *effective;
    const struct import_entry *favourite;
};

/* Of two entries with the same match, a broker keeps only one. */
static bool is_dropped(const struct artemis_merge *merge, size_t index)
{
    const struct import_entry **entries = merge->effective->entries, *entry = entries[index];
    if (strcmp(entry->written, merge->favourite->written) == 0)
        return entry != merge->favourite;
    return index > 0 && strcmp(entry->written, entries[index - 1]->written) == 0;
}

static struct xml *setting(const struct artemis_merge *merge, const char *names)
{
    const struct import_entry *best = NULL;
    for (size_t i = 0; i < merge->effective->count; i++) {
        const struct import_entry *entry = merge->effective->entries[i];
        if (entry->address || is_dropped(merge, i) || !xml_child(entry->node, names))
            continue;
        if (!best || entry->rank + (entry == merge->favourite) > best->rank)
            best = entry;
    }
    return best ? xml_use(xml_child(best->node, names)) : NULL;
}

/* The element that stands for the broker's defaults, or else any entry. */
static const struct xml *source_of_defaults(const struct effective *effective)
{
    const struct xml *top = xml_find(effective->import->root, "core|address-settings");
    return top ? top : effective->entries[0]->node;
}

/* Offers a limit, for which any number below 1 means none. */
static void offer_limit(struct effective *effective, enum import_key key, struct xml *from,
                        double absent)
{
    double limit = effective_number(effective, key, from, absent);
    effective_offer(effective, key, limit >= 1 ? limit : INFINITY, from);
}

static void offer_retries(const struct artemis_merge *merge)
{
    struct effective *effective = merge->effective;
    struct xml *delay = setting(merge, "redelivery-delay"),
               *cap = setting(merge, "max-redelivery-delay");
    struct xml *factor = setting(merge, "redelivery-delay-multiplier|redelivery-multiplier");
    struct xml *jitter = setting(merge, "redelivery-collision-avoidance-factor");
    const struct xml *from = delay ? delay : factor ? factor : cap ? cap : jitter;
    /* A message whose waits are not known must not die early, so the count is put in doubt. */
    double delay_ms = effective_number(effective, KEY_MAX_DELIVERIES, delay, 0);
    double multiplier = fmax(effective_number(effective, KEY_MAX_DELIVERIES, factor, 1), 1);
    double cap_ms = effective_number(effective, KEY_RETRY_MAX_DELAY, cap,
                                     multiplier > 1 ? ARTEMIS_CAP_FACTOR * delay_ms : 0);
    offer_limit(effective, KEY_MAX_DELIVERIES, setting(merge, "max-delivery-attempts"),
                ARTEMIS_DELIVERIES);
    effective_offer(effective, KEY_RETRY_DELAY, delay_ms, from);
    effective_offer(effective, KEY_RETRY_MULTIPLIER, multiplier, from);
    effective_offer(effective, KEY_RETRY_MAX_DELAY, cap_ms > 0 ? cap_ms : INFINITY, from);
    effective_offer(effective, KEY_RETRY_JITTER,
                    effective_number(effective, KEY_RETRY_JITTER, jitter, 0), from);
}

static const struct artemis_target {
    enum import_key key;
    const char *address, *automatic, *prefix, *suffix, *default_prefix;
} targets[] = {
    {KEY_DEAD_LETTER, "dead-letter-address", "auto-create-dead-letter-resources",
     "dead-letter-queue-prefix", "dead-letter-queue-suffix", "DLQ."},
    {KEY_EXPIRY, "expiry-address", "auto-create-expiry-resources", "expiry-queue-prefix",
     "expiry-queue-suffix", "EXP."},
};

/* An address is not a queue: the file may bind one of another name to it, or several. */
static void offer_address(struct effective *effective, enum import_key key, struct xml *from)
{
    const struct import *import = effective->import;
    const char *name = without_prefix(from->text);
    bool is_topic = starts_with(from->text, JMS_TOPIC);
    for (size_t i = 0; i < import->queue_count; i++) {
        const struct import_queue *queue = &import->queues[i];
        if (queue->address && strcmp(queue->address, from->text) == 0) {
            is_topic = queue->topic != NULL;
            name = is_topic ? queue->topic : queue->name;
        }
    }
    effective_offer_target(effective, key, from, is_topic, "", name, "");
}

/* Without an address Artemis drops the message; here only an address that is empty does. */
static void offer_target(const struct artemis_merge *merge, const struct artemis_target *target)
{
    struct effective *effective = merge->effective;
    struct xml *address = setting(merge, target->address),
               *automatic = setting(merge, target->automatic);
    if (address && !*address->text) {
        effective_offer(effective, target->key, 0, address);
    } else if (effective_boolean(effective, target->key, automatic, false)) {
        const struct xml *prefix = setting(merge, target->prefix),
                         *suffix = setting(merge, target->suffix);
        effective_offer_target(effective, target->key, automatic, false,
                               prefix ? prefix->text : target->default_prefix, "{queue}",
                               suffix ? suffix->text : "");
    } else if (address) {
        offer_address(effective, target->key, address);
    } else {
        effective_offer(effective, target->key, 1, automatic);
    }
}

static void offer_ttl(const struct artemis_merge *merge)
{
    struct effective *effective = merge->effective;
    struct xml *never = setting(merge, "no-expiry"), *least = setting(merge, "min-expiry-delay");
    struct xml *delays[] = {setting(merge, "expiry-delay"), setting(merge, "max-expiry-delay"),
                            least};
    bool never_expires = effective_boolean(effective, KEY_TTL, never, false);
    const struct xml *from = never;
    double ttl_ms = -1;
    for (size_t i = 0; i < LENGTH(delays) && ttl_ms < 0; i++) {
        ttl_ms = effective_number(effective, KEY_TTL, delays[i], -1);
        from = delays[i] ? delays[i] : from;
    }
    effective_offer(effective, KEY_TTL, ttl_ms > 0 && !never_expires ? ttl_ms : INFINITY, from);
    /* These two also lengthen a sender's own time to live, so what expires here must be kept. */
    struct xml *lengthens =
        never_expires || effective->values[KEY_TTL].doubt == never ? never : NULL;
    if (!lengthens && effective_number(effective, KEY_TTL, least, INFINITY) > 0)
        lengthens = least;
    if (lengthens) {
        import_omit(effective->import, lengthens,
                    "a sender's own time to live is not lengthened; what expires is kept");
        effective_offer(effective, KEY_EXPIRY, 1, lengthens);
    }
}

/* Only FAIL refuses a send. The other policies page, drop or make the sender wait. */
static void offer_limits(const struct artemis_merge *merge)
{
    struct effective *effective = merge->effective;
    struct xml *when_full = setting(merge, "address-full-policy");
    if (when_full && strcasecmp(when_full->text, "FAIL") == 0) {
        offer_limit(effective, KEY_MAX_LENGTH, setting(merge, "max-size-messages"), -1);
        offer_limit(effective, KEY_MAX_BYTES, setting(merge, "max-size-bytes"), -1);
        return;
    }
    if (when_full && strcasecmp(when_full->text, "PAGE") != 0)
        import_omit(effective->import, when_full,
                    "a full queue here can only refuse sends, so no limit is set");
    /* Where a wider match fails, its limits must be lifted here. */
    const struct xml *from = NULL;
    for (size_t i = 0; i < effective->count; i++) {
        const struct xml *stated = xml_child(effective->entries[i]->node, "address-full-policy");
        if (stated && strcasecmp(stated->text, "FAIL") == 0)
            from = when_full ? when_full : stated;
    }
    effective_offer(effective, KEY_MAX_LENGTH, INFINITY, from);
    effective_offer(effective, KEY_MAX_BYTES, INFINITY, from);
}

static void offer_dedupe(const struct artemis_merge *merge)
{
    struct effective *effective = merge->effective;
    struct xml *stated = setting(merge, "id-cache-size");
    double size = effective_number(effective, KEY_DEDUPE_SIZE, stated, ARTEMIS_ID_CACHE_SIZE);
    const struct xml *from = stated ? stated : xml_find(effective->import->root, "core");
    effective_offer(effective, KEY_DEDUPE_SIZE, size, from);
    effective_offer(effective, KEY_DEDUPE_WINDOW, size > 0 ? DEDUPE_WINDOW_MS : 0, from);
}

static void offer_auto_create(const struct artemis_merge *merge)
{
    struct effective *effective = merge->effective;
    struct xml *older = setting(merge, "auto-create-jms-queues"),
               *from = setting(merge, "auto-create-queues");
    from = from ? from : older;
    effective_offer(effective, KEY_AUTO_CREATE,
                    effective_boolean(effective, KEY_AUTO_CREATE, from, true), from);
    if (effective->import->unread_queues)
        effective->values[KEY_AUTO_CREATE].doubt = effective->import->unread_queues;
}

static void resolve_address(struct effective *effective)
{
    for (size_t i = 0; i < effective->count; i++) {
        struct artemis_merge merge = {effective, effective->entries[i]};
        offer_retries(&merge);
        for (size_t j = 0; j < LENGTH(targets); j++)
            offer_target(&merge, &targets[j]);
        offer_ttl(&merge);
        offer_limits(&merge);
        offer_dedupe(&merge);
        offer_auto_create(&merge);
    }
    /* Artemis's default count is above ours, so it is always written. */
    if (effective->count > 0)
        effective_offer(effective, KEY_MAX_DELIVERIES, 0, source_of_defaults(effective));
}

/* ---- Reading the file ---- */

struct artemis_wildcards {
    char delimiter, any, single;
};

static char wildcard(const struct xml *syntax, const char *name, char absent)
{
    const struct xml *node = xml_use(xml_child(syntax, name));
    return (char)(node && node->text_size == 1 ? node->text[0] : absent);
}

/* The match in our syntax, prefix and all. Release it with free(). */
static char *pattern_of(const char *match, const struct artemis_wildcards *wildcards)
{
    size_t size = strlen(match);
    /* To Artemis, "a#" is "a.#". */
    bool lacks_dot = size > 1 && match[size - 1] == wildcards->any && match[size - 2] != '.';
    char *pattern = lacks_dot && wildcards->delimiter == '.'
                        ? format_text("%.*s.%c", (int)size - 1, match, wildcards->any)
                        : need(strdup(match));
    for (char *at = pattern; *at; at++)
        *at = (char)(*at == wildcards->any ? '>' : *at == wildcards->single ? '*' : *at);
    return pattern;
}

static void add_address_setting(struct import_entries *entries, struct xml *node,
                                const struct artemis_wildcards *wildcards)
{
    const struct xml *match = xml_use(xml_child(node, "match|name"));
    struct import_entry entry = {.node = node, .written = match ? match->text : ""};
    char *pattern = pattern_of(entry.written, wildcards);
    /* Ranks are doubled, so that a favourite passes only its equals. */
    entry.rank = 2 * (strchr(pattern, '>')   ? (int)strnlen(entry.written, RANK_ONE_WORD)
                      : strchr(pattern, '*') ? RANK_ONE_WORD
                                             : RANK_EXACT);
    entry.unread = xml_has_gap(node);
    if (starts_with(pattern, JMS_TOPIC)) {
        import_omit(entries->import, node,
                    "policies apply to queues; set them on the subscribers' queues");
    } else if (wildcards->delimiter != '.' && strpbrk(pattern, "*>") && pattern[1]) {
        import_omit(entries->import, node, "only dots separate the segments of a pattern");
        entry.unread = true;
        entries_add(entries, entry, ">");
    } else {
        if (entry.unread)
            import_omit(entries->import, node,
                        "a part of it is in another file; write that part in its place");
        entries_add(entries, entry, without_prefix(pattern));
    }
    free(pattern);
}

static void add_queue(struct import *import, struct xml *node,
                      const struct artemis_wildcards *wildcards)
{
    const char *name = xml_use(xml_child(node, "name"))->text;
    bool is_nested = xml_is(node->parent, "anycast|multicast");
    const struct xml *bound = xml_use(is_nested ? xml_child(node->parent->parent, "name")
                                                : xml_child(node, "address|queue-address"));
    const struct xml *routing = xml_use(xml_child(node, "routing-type"));
    const char *address = bound ? bound->text : name, *selector = NULL;
    bool is_renamed = strcmp(without_prefix(address), without_prefix(name)) != 0;
    bool is_multicast = is_nested ? xml_is(node->parent, "multicast")
                        : routing ? strcasecmp(routing->text, "MULTICAST") == 0
                                  : is_renamed && !starts_with(address, "jms.queue.");
    struct xml *filter = is_multicast ? xml_use(xml_child(node, "filter")) : NULL;
    if (filter)
        selector =
            (xml_child(filter, "string") ? xml_use(xml_child(filter, "string")) : filter)->text;
    char *topic = pattern_of(address, wildcards);
    import_add_queue(import, node, without_prefix(name),
                     is_multicast ? without_prefix(topic) : NULL, selector, address);
    if (is_renamed && !is_multicast)
        import_add_omission(import, node->line,
                            format_text("the address %.80s of %.80s", address, name),
                            need(strdup("senders must name the queue")));
    free(topic);
}

/* A queue whose address has other matches than its own name needs a policy of its own. */
static void add_renamed_queues(struct import_entries *entries)
{
    const struct import *import = entries->import;
    size_t matches = entries->count;
    for (size_t i = 0; i < import->queue_count; i++) {
        const struct import_queue *queue = &import->queues[i];
        const char *address = queue->topic     ? queue->topic
                              : queue->address ? without_prefix(queue->address)
                                               : NULL;
        if (!queue->address || import_name_fault(address, true))
            continue;
        /* The settings of JMS topics were left out. */
        bool unread = matches > 0 && starts_with(queue->address, JMS_TOPIC), differs = unread;
        for (size_t j = 0; j < matches; j++)
            differs |= import_pattern_covers(entries->items[j].pattern, address) !=
                       import_pattern_covers(entries->items[j].pattern, queue->name);
        if (differs)
            entries_add(
                entries,
                (struct import_entry){
                    .node = queue->node, .written = ".", .address = address, .unread = unread},
                queue->name);
    }
}

void import_artemis(struct import *import)
{
    struct xml *root = import->root, *broker = xml_find(root, "core|address-settings");
    const struct xml *syntax = xml_find(root, "wildcard-addresses");
    struct artemis_wildcards wildcards = {wildcard(syntax, "delimiter", '.'),
                                          wildcard(syntax, "any-words", '#'),
                                          wildcard(syntax, "single-word", '*')};
    struct import_entries entries = {.import = import};
    for (struct xml *node = root; node; node = xml_next(root, node)) {
        if (xml_is_object(node, "address-setting"))
            add_address_setting(&entries, node, &wildcards);
        else if (xml_child(node, "id-cache-size") ||
                 (!broker && xml_is(node, "server|hornetq-server") &&
                  xml_child(node, "address-setting")))
            broker = node;
        if (xml_is_object(node, "queue|jms-queue") && xml_child(node, "name") && !node->used)
            add_queue(import, node, &wildcards);
        if (xml_is(node, "address-settings") && xml_has_gap(node))
            entries_add(&entries, (struct import_entry){.node = node, .unread = true}, ">");
        if (xml_is_object(node, "core|addresses|address|anycast|multicast|queues") &&
            xml_has_gap(node))
            import->unread_queues = node;
    }
    /* The broker's own settings and defaults apply to every queue. */
    if (broker)
        entries_add(&entries, (struct import_entry){.node = broker, .written = ""}, ">");
    add_renamed_queues(&entries);
    entries_write(&entries, resolve_address);
}
