/* ActiveMQ Classic. A queue takes one policy entry and one redelivery policy whole: what they leave
 * out has Classic's default, never the value of a wider pattern. */
#include "cli/core/support.h"
#include "cli/import/effective.h"
#include "wire/base/text.h"

#include <stdlib.h>

enum {
    CLASSIC_REDELIVERIES = 6,
    CLASSIC_DELAY_MS = 1000,
    CLASSIC_MULTIPLIER = 5,
    CLASSIC_COLLISION_PERCENT = 15,
};

enum classic_rank { RANK_BUILT_IN, RANK_DEFAULT_ENTRY, RANK_PATTERN };

/* ---- Which entry a queue takes ---- */

/* Classic orders two patterns by asking whether one matches the other as if that were a name. */
static bool matches_as_name(const char *pattern, const char *name)
{
    bool is_prefix = strchr(pattern, '>');
    while (*pattern && *pattern != '>' && *name) {
        size_t size = strcspn(pattern, "."), name_size = strcspn(name, ".");
        if (*pattern != '*' && !(is_prefix && *name == '*') &&
            (size != name_size || memcmp(pattern, name, size) != 0))
            return false;
        pattern += size + (pattern[size] != '\0');
        name += name_size + (name[name_size] != '\0');
    }
    return *pattern == '>' || (!*pattern && !*name);
}

/* False both ways where Classic's choice depends on the order of a hash table, or on how it reads
 * a list of names. */
static bool beats(const struct import_entry *a, const struct import_entry *b)
{
    if (a->rank != b->rank)
        return a->rank > b->rank;
    if (strchr(a->written, ',') || strchr(b->written, ','))
        return !strpbrk(a->written, ",*>") || strcmp(b->written, ">") == 0;
    bool a_matches = matches_as_name(a->pattern, b->pattern);
    bool b_matches = matches_as_name(b->pattern, a->pattern);
    return !a_matches && (b_matches || strcmp(a->pattern, b->pattern) < 0);
}

/* Classic keeps the winner of each comparison in turn, and its order can run in a circle. So any
 * entry may be chosen that has a chain of wins or draws to each of its rivals. */
static bool may_be_chosen(const struct effective *effective, const struct import_entry *entry)
{
    const struct import_entry *reached[OVERLAP_LIMIT] = {entry}, *rivals[OVERLAP_LIMIT];
    size_t reached_count = 1, rival_count = 0;
    for (size_t i = 0; i < effective->count; i++)
        if (effective->entries[i] != entry && effective->entries[i]->owner == entry->owner)
            rivals[rival_count++] = effective->entries[i];
    for (size_t i = 0; i < reached_count; i++) {
        for (size_t j = rival_count; j-- > 0;) {
            if (!beats(rivals[j], reached[i])) {
                reached[reached_count++] = rivals[j];
                rivals[j] = rivals[--rival_count];
            }
        }
    }
    return rival_count == 0;
}

/* Adds a policy entry or redelivery policy, once for each pattern that it names. */
static void add_entry(struct import_entries *entries, struct xml *node, const struct xml *owner)
{
    struct xml *holder = xml_child(node, "destination"), *queues = xml_child(node, "queue");
    if (xml_find(holder, CLASSIC_QUEUES))
        queues = classic_name_of(xml_find(holder, CLASSIC_QUEUES));
    bool is_topic =
        xml_child(node, "topic|tempQueue|tempTopic") || xml_find(holder, CLASSIC_TOPICS);
    struct import_entry entry = {.node = node, .written = ">", .owner = owner};
    if (xml_is(node->parent, "defaultEntry|redeliveryPolicy") || !(queues || is_topic || holder)) {
        entry.rank = RANK_DEFAULT_ENTRY;
        entry.unread = xml_has_gap(node);
    } else if (queues || !is_topic) {
        entry.rank = RANK_PATTERN;
        entry.written = queues ? queues->text : "${destination}";
    } else {
        import_omit(entries->import, node,
                    "policies apply to queues; set them on the subscribers' queues");
        return;
    }
    xml_use(queues ? queues : node);
    char *list = need(strdup(entry.written));
    for (char *rest = list, *pattern; (pattern = strsep(&rest, ","));)
        entries_add(entries, entry, text_trim_string(pattern));
    free(list);
}

static void add_unread(struct import_entries *entries, struct xml *node)
{
    entries_add(entries, (struct import_entry){.node = node, .unread = true}, ">");
}

/* ---- Redelivery ---- */

/* Spring and XBean both wrap a policy in a property of the same name. */
static bool is_redelivery_policy(const struct xml *node)
{
    return xml_is_object(node, "redeliveryPolicy") && !xml_find(node, "redeliveryPolicy") &&
           !xml_child(node, "ref|bean");
}

static bool is_connection_factory(const struct xml *node)
{
    return xml_child(node, "brokerURL") || xml_is_object(node, "ActiveMQConnectionFactory");
}

static void add_redelivery_policies(struct import_entries *entries, struct xml *top)
{
    for (struct xml *node = top; node; node = xml_next(top, node)) {
        if (is_redelivery_policy(node)) {
            struct xml *owner = node;
            while (owner->parent && !xml_is(owner, "redeliveryPlugin") &&
                   !is_connection_factory(owner))
                owner = owner->parent;
            add_entry(entries, node, owner);
        } else if (is_connection_factory(node)) {
            entries_add(entries, (struct import_entry){.node = node, .written = ">", .owner = node},
                        ">");
        }
        if (xml_has_gap(node) &&
            xml_enclosing(node, "redeliveryPolicy|redeliveryPolicyEntries|redeliveryPolicyMap"))
            add_unread(entries, node);
    }
}

/* A message whose count or waits are not known must not die early, so the count is put in doubt. */
static double retry_number(struct effective *effective, const struct xml *policy, const char *name,
                           double absent)
{
    return effective_number(effective, KEY_MAX_DELIVERIES, xml_child(policy, name), absent);
}

static double deliveries_of(struct effective *effective, const struct xml *policy)
{
    double redeliveries =
        retry_number(effective, policy, "maximumRedeliveries", CLASSIC_REDELIVERIES);
    return redeliveries < 0 ? INFINITY : redeliveries + 1;
}

/* Classic waits the initial delay first, and then either multiplies it or goes on with the other
 * delay. The cap holds only for waits that were multiplied. Returns the longest wait. */
static double offer_waits(struct effective *effective, struct xml *policy)
{
    double initial_ms = retry_number(effective, policy, "initialRedeliveryDelay", CLASSIC_DELAY_MS);
    double later_ms = retry_number(effective, policy, "redeliveryDelay", CLASSIC_DELAY_MS);
    double multiplier = retry_number(effective, policy, "backOffMultiplier", CLASSIC_MULTIPLIER);
    double cap_ms = retry_number(effective, policy, "maximumRedeliveryDelay", -1);
    double percent =
        retry_number(effective, policy, "collisionAvoidancePercent", CLASSIC_COLLISION_PERCENT);
    bool spreads = effective_boolean(effective, KEY_RETRY_JITTER,
                                     xml_child(policy, "useCollisionAvoidance"), false);
    bool grows = effective_boolean(effective, KEY_MAX_DELIVERIES,
                                   xml_child(policy, "useExponentialBackOff"), false) &&
                 multiplier > 1;
    double delay_ms = grows && initial_ms > 0 ? initial_ms : fmax(initial_ms, later_ms);
    cap_ms = !grows || cap_ms < 0 ? INFINITY : fmax(cap_ms, fmax(delay_ms, later_ms));
    multiplier = grows ? multiplier : 1;
    effective_offer(effective, KEY_RETRY_DELAY, delay_ms, policy);
    effective_offer(effective, KEY_RETRY_MULTIPLIER, multiplier, policy);
    effective_offer(effective, KEY_RETRY_MAX_DELAY, cap_ms, policy);
    effective_offer(effective, KEY_RETRY_JITTER, spreads ? percent / 100 : 0, policy);
    if (!grows && initial_ms != later_ms && xml_child(policy, "initialRedeliveryDelay") &&
        initial_ms < later_ms)
        import_omit(effective->import, xml_child(policy, "initialRedeliveryDelay"),
                    "the first wait is as long as the others, which is redeliveryDelay");
    return fmin(cap_ms, delay_ms * pow(multiplier, fmax(deliveries_of(effective, policy) - 2, 0)));
}

static void resolve_redelivery(struct effective *effective)
{
    double by_client = 0, by_plugin = 0, longest_ms = 0;
    const struct xml *from = NULL;
    for (size_t i = 0; i < effective->count; i++) {
        const struct import_entry *entry = effective->entries[i];
        if (!may_be_chosen(effective, entry))
            continue;
        struct xml *policy = entry->rank == RANK_BUILT_IN ? NULL : entry->node;
        double *most = xml_is(entry->owner, "redeliveryPlugin") ? &by_plugin : &by_client;
        *most = fmax(*most, deliveries_of(effective, policy));
        longest_ms = fmax(longest_ms, offer_waits(effective, policy));
        if (most == &by_plugin)
            effective_offer(effective, KEY_RETRY_IN_CLUSTER, by_plugin > 1, policy);
        from = from ? from : policy;
    }
    /* Each of the plugin's rounds ends when the client gives up. */
    effective_offer(effective, KEY_MAX_DELIVERIES, fmax(by_client, 1) * fmax(by_plugin, 1), from);
    if (by_client > 1 && by_plugin > 1 && effective->values[KEY_RETRY_MULTIPLIER].number > 1)
        effective->values[KEY_RETRY_MAX_DELAY].number = longest_ms;
}

/* ---- Dead letters and expiry ---- */

static const char *text_or(struct xml *node, const char *absent)
{
    return xml_use(node) ? node->text : absent;
}

static void offer_destination(struct effective *effective, enum import_key key, struct xml *from)
{
    if (xml_is(from, "individualDeadLetterStrategy")) {
        bool to_queue = true;
        import_boolean(effective->import, xml_child(from, "useQueueForQueueMessages"), &to_queue);
        effective_offer_target(effective, key, from, !to_queue,
                               text_or(xml_child(from, "queuePrefix"), "ActiveMQ.DLQ.Queue."),
                               "{queue}", text_or(xml_child(from, "queueSuffix"), ""));
        return;
    }
    struct xml *holder = xml_child(from, "deadLetterQueue");
    struct xml *destination = xml_find(holder, CLASSIC_QUEUES "|" CLASSIC_TOPICS);
    const char *name = text_or(destination ? classic_name_of(destination) : holder, "ActiveMQ.DLQ");
    bool is_topic = xml_is(destination, CLASSIC_TOPICS) || strncmp(name, "topic://", 8) == 0;
    effective_offer_target(effective, key, holder ? holder : from, is_topic, "",
                           strstr(name, "://") ? strstr(name, "://") + 3 : name, "");
}

/* Classic drops non-persistent dead letters by default; here only a file that says so does. */
static void offer_strategy(struct effective *effective, struct xml *entry)
{
    struct xml *strategy =
        xml_is(entry, CLASSIC_STRATEGIES) ? entry : xml_find(entry, CLASSIC_STRATEGIES);
    struct xml *from = xml_use(strategy ? strategy : entry);
    bool discards = xml_is(strategy, "discarding|discardingDeadLetterStrategy");
    bool keeps_expired =
        effective_boolean(effective, KEY_EXPIRY, xml_child(strategy, "processExpired"), true);
    bool keeps_non_persistent = effective_boolean(
        effective, KEY_NON_PERSISTENT, xml_child(strategy, "processNonPersistent"), true);
    effective_offer(effective, KEY_DEAD_LETTER, 0, from);
    effective_offer(effective, KEY_EXPIRY, 0, from);
    effective_offer(effective, KEY_NON_PERSISTENT, keeps_non_persistent, from);
    if (!discards)
        offer_destination(effective, KEY_DEAD_LETTER, from);
    if (!discards && keeps_expired)
        offer_destination(effective, KEY_EXPIRY, from);
}

/* The discarding plugin outranks every strategy. So does a redelivery plugin that drops what it has
 * given up on, but that leaves expired messages alone. */
static void resolve_dead_letters(struct effective *effective)
{
    bool drops_all = false, gives_up = false, retries_for_ever = false;
    for (size_t i = 0; i < effective->count; i++) {
        const struct import_entry *entry = effective->entries[i];
        if (!may_be_chosen(effective, entry))
            continue;
        if (xml_is(entry->owner, "redeliveryPlugin")) {
            gives_up = true;
            retries_for_ever |= isinf(deliveries_of(effective, entry->node)) ||
                                effective->values[KEY_MAX_DELIVERIES].doubt;
        } else if (entry->owner) {
            drops_all = true;
        } else {
            offer_strategy(effective, entry->node);
        }
    }
    if (effective->count > 0 && !effective->values[KEY_DEAD_LETTER].offered)
        offer_strategy(effective, effective->entries[0]->node);
    if (drops_all || (gives_up && !retries_for_ever))
        effective->values[KEY_DEAD_LETTER].number = 0;
    if (drops_all)
        effective->values[KEY_EXPIRY].number = 0;
}

static void add_plugin(struct import_entries *entries, struct xml *plugin)
{
    bool keeps = true, drops_all = true;
    if (xml_is(plugin, "redeliveryPlugin")) {
        import_boolean(entries->import, xml_child(plugin, "sendToDlqIfMaxRetriesExceeded"), &keeps);
        if (!keeps)
            add_redelivery_policies(entries, plugin);
    } else if (import_boolean(entries->import, xml_child(plugin, "dropAll"), &drops_all) &&
               drops_all && !xml_has_gap(plugin)) {
        entries_add(entries,
                    (struct import_entry){.node = xml_use(plugin), .written = ">", .owner = plugin},
                    ">");
    } else {
        import_omit(entries->import, plugin, "set dead-letter=discard on those queues");
    }
}

static void add_policy_entries(struct import_entries *entries, struct xml *top)
{
    bool only_strategies = !top->parent && !xml_find(top, "policyEntry");
    for (struct xml *node = top; node; node = xml_next(top, node)) {
        if (xml_is_object(node, "policyEntry") ||
            (only_strategies && xml_is_object(node, CLASSIC_STRATEGIES) && !xml_child(node, "id")))
            add_entry(entries, node, NULL);
        else if (xml_is_object(node, "redeliveryPlugin|discardingDLQBrokerPlugin"))
            add_plugin(entries, node);
        else if (xml_has_gap(node) && !xml_enclosing(node, "policyEntry") &&
                 xml_enclosing(node, "destinationPolicy|policyMap|policyEntries"))
            add_unread(entries, node);
    }
}

static void resolve_time_stamping(struct effective *effective)
{
    for (size_t i = 0; i < effective->count; i++) {
        struct xml *from = effective->entries[i]->node;
        double ttl_ms = effective_number(effective, KEY_TTL, from, 0);
        effective_offer(effective, KEY_TTL, ttl_ms > 0 ? ttl_ms : INFINITY, from);
    }
}

void import_activemq(struct import *import)
{
    struct import_entries dead_letters = {.import = import}, retries = dead_letters,
                          ttls = dead_letters;
    /* Beside a broker, a bean that it does not refer to has no effect. */
    struct xml *broker = xml_find(import->root, "broker|BrokerService");
    struct xml *top = broker ? broker : import->root;
    add_policy_entries(&dead_letters, top);
    entries_write(&dead_letters, resolve_dead_letters);
    add_redelivery_policies(&retries, import->root);
    entries_write(&retries, resolve_redelivery);
    struct xml *ttl =
        xml_child(xml_find(top, "timeStampingBrokerPlugin"), "zeroExpirationOverride");
    if (ttl)
        entries_add(&ttls, (struct import_entry){.node = ttl}, ">");
    entries_write(&ttls, resolve_time_stamping);
    import_classic_queues(import, top);
}
