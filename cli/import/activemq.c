/* ActiveMQ Classic: dead-letter strategies, redelivery policies and the plugins that bear on them.
 */
#include "cli/core/support.h"
#include "cli/import/import.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Classic's defaults, where a setting that was given depends on one that was not. */
enum { CLASSIC_MULTIPLIER = 5, CLASSIC_COLLISION_PERCENT = 15 };

typedef void rule(const struct scope *scope);

static void individual_target(const struct scope *scope)
{
    const char *prefix = "ActiveMQ.DLQ.Queue.", *suffix = "";
    bool to_queue = true;
    if (!scope_text(scope, "queuePrefix", &prefix) && xml_child(scope->node, "queuePrefix"))
        return;
    scope_text(scope, "queueSuffix", &suffix);
    scope_boolean(scope, "useQueueForQueueMessages", &to_queue);
    scope_set_target(scope, scope->node, "dead-letter", !to_queue, prefix, "{queue}", suffix);
}

static void shared_target(const struct scope *scope)
{
    struct xml *holder = xml_use(xml_child(scope->node, "deadLetterQueue"));
    struct xml *name = xml_use(xml_find(holder, "physicalName"));
    if (!name)
        name = xml_use(xml_find(holder, "value"));
    const char *text = name ? name->text : holder ? holder->text : "ActiveMQ.DLQ";
    bool is_topic = xml_child(holder, "topic") || xml_child(holder, "ActiveMQTopic");
    scope_set_target(scope, holder ? holder : scope->node, "dead-letter", is_topic, "", text, "");
}

static void discarding_target(const struct scope *scope)
{
    scope_set(scope, scope->node, "dead-letter", "discard");
}

static const struct strategy {
    const char *name;
    rule *target;
} strategies[] = {
    {"individualDeadLetterStrategy", individual_target},
    {"sharedDeadLetterStrategy", shared_target},
    {"discarding", discarding_target},
    {"discardingDeadLetterStrategy", discarding_target},
};

static const struct strategy *strategy_of(const struct xml *node)
{
    for (size_t i = 0; i < LENGTH(strategies); i++)
        if (xml_is(node, strategies[i].name))
            return &strategies[i];
    return NULL;
}

static void dead_letter_rule(const struct scope *scope)
{
    strategy_of(xml_use(scope->node))->target(scope);
    bool processed = true;
    const struct xml *from = scope_boolean(scope, "processExpired", &processed);
    if (from && !processed)
        scope_set(scope, from, "expiry", "discard");
    if ((from = scope_boolean(scope, "processNonPersistent", &processed)))
        scope_set(scope, from, "dead-letter-non-persistent", processed ? "true" : "false");
}

/* Classic waits the initial delay first, then multiplies it or else goes on with the other. */
static void delay_rule(const struct scope *scope, bool exponential)
{
    int64_t initial_ms = 0, later_ms = 0;
    struct xml *initial = scope_integer(scope, "initialRedeliveryDelay", &initial_ms);
    struct xml *later = scope_integer(scope, "redeliveryDelay", &later_ms);
    bool by_initial = initial && (!later || (exponential && initial_ms > 0));
    if (initial || later)
        scope_set_duration(scope, by_initial ? initial : later, "retry-delay",
                           larger(by_initial ? initial_ms : later_ms, 0));
    if (initial && !by_initial && initial_ms != later_ms)
        import_omit(scope->import, initial, "the first wait is retry-delay too");
}

static void redelivery_rule(const struct scope *scope)
{
    int64_t number = 0;
    const struct xml *from = scope_integer(scope, "maximumRedeliveries", &number);
    if (from && number < 0)
        scope_set(scope, from, "max-deliveries", "unlimited");
    else if (from)
        scope_set(scope, from, "max-deliveries", "%" PRId64, number + 1);

    bool exponential = false, spread = false;
    double multiplier = CLASSIC_MULTIPLIER, percent = CLASSIC_COLLISION_PERCENT;
    from = scope_boolean(scope, "useExponentialBackOff", &exponential);
    delay_rule(scope, exponential);
    struct xml *factor = scope_number(scope, "backOffMultiplier", 1, 1000, &multiplier);
    if (from)
        scope_set(scope, from, "retry-multiplier", "%g", exponential ? multiplier : 1);
    if (factor && !exponential)
        import_omit(scope->import, factor, "it has no effect without useExponentialBackOff");
    if ((from = scope_integer(scope, "maximumRedeliveryDelay", &number)) && number > 0)
        scope_set_duration(scope, from, "retry-max-delay", number);
    else if (from)
        scope_set(scope, from, "retry-max-delay", "none");

    scope_number(scope, "collisionAvoidancePercent", 0, 100, &percent);
    if ((from = scope_boolean(scope, "useCollisionAvoidance", &spread)))
        scope_set(scope, from, "retry-jitter", "%g", spread ? percent / 100 : 0);
}

/* Applies a rule to `node` for each queue pattern that `owner` names; with none, for all queues. */
static void for_each_queue(struct import *import, struct xml *owner, struct xml *node, rule *apply)
{
    struct xml *destination = xml_child(owner, "destination");
    struct xml *queues = xml_child(owner, "queue");
    if (!queues && xml_child(destination, "queue"))
        queues = xml_find(destination, "physicalName");
    if (!queues && (destination || xml_child(owner, "topic") || xml_child(owner, "tempQueue") ||
                    xml_child(owner, "tempTopic"))) {
        import_omit(import, owner, "policies apply to queues; set them on the subscribers' queues");
        return;
    }
    xml_use(queues);
    xml_use(node);
    char *list = need(strdup(queues ? queues->text : ">"));
    for (char *rest = list, *pattern; (pattern = strsep(&rest, ","));) {
        pattern = trim(pattern);
        if (import_check_name(import, owner, pattern, true) && apply)
            apply(&(struct scope){import, node, pattern});
    }
    free(list);
}

static struct xml *enclosing(struct xml *node, const char *name)
{
    while (node && !xml_is(node, name))
        node = node->parent;
    return node;
}

static void discarding_plugin_rule(const struct scope *scope)
{
    bool all = true;
    scope_boolean(scope, "dropAll", &all);
    if (all)
        scope_set(scope, xml_use(scope->node), "dead-letter", "discard");
    else
        import_omit(scope->import, scope->node, "set dead-letter=discard on those queues");
}

static void time_stamping_rule(const struct scope *scope)
{
    int64_t ttl_ms = 0;
    const struct xml *from = scope_integer(scope, "zeroExpirationOverride", &ttl_ms);
    if (ttl_ms > 0)
        scope_set_duration(scope, from, "ttl", ttl_ms);
}

/* The plugin's policies are carried like any other. A strategy cannot outrank its discarding. */
static void redelivery_plugin_rule(const struct scope *scope)
{
    bool kept = true;
    scope_boolean(scope, "sendToDlqIfMaxRetriesExceeded", &kept);
    for (struct xml *at = scope->node; at && !kept; at = xml_next(scope->node, at))
        if (xml_is(at, "redeliveryPolicy") && !xml_child(at, "redeliveryPolicy"))
            for_each_queue(scope->import, at, at, discarding_target);
    struct xml *from = scope_boolean(scope, "fallbackToDeadLetter", &kept);
    if (from && !kept)
        import_omit(scope->import, from, "to destroy messages, set dead-letter=discard yourself");
}

static const struct {
    const char *name;
    rule *apply;
} plugins[] = {
    {"redeliveryPlugin", redelivery_plugin_rule},
    {"discardingDLQBrokerPlugin", discarding_plugin_rule},
    {"timeStampingBrokerPlugin", time_stamping_rule},
};

/* Spring's <property name="redeliveryPolicy"> only wraps one, or refers to one. */
static bool is_redelivery_policy(const struct xml *node)
{
    return xml_is(node, "redeliveryPolicy") && !node->is_attribute &&
           !xml_child(node, "redeliveryPolicy") && !xml_child(node, "ref");
}

static void read_strategy(struct import *import, struct xml *node)
{
    struct xml *entry = enclosing(node, "policyEntry");
    if (entry || !xml_child(node, "id"))
        for_each_queue(import, entry ? entry : node, node, dead_letter_rule);
    else
        import_omit(import, node, "references are not followed; move it into its policyEntry");
}

void import_activemq(struct import *import)
{
    struct xml *root = import->root;
    for (struct xml *node = root; node; node = xml_next(root, node)) {
        if (xml_is(node, "policyEntry") && !node->used)
            for_each_queue(import, node, node, NULL);
        else if (strategy_of(node) && !node->used)
            read_strategy(import, node);
        else if (is_redelivery_policy(node))
            for_each_queue(import, node, node, redelivery_rule);
    }
    for (struct xml *node = root; node; node = xml_next(root, node))
        for (size_t i = 0; i < LENGTH(plugins); i++)
            if (xml_is(node, plugins[i].name))
                plugins[i].apply(&(struct scope){import, node, ">"});
}
