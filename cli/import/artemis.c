/* Artemis and HornetQ, also as JBoss and WildFly configure them: address settings and the id cache.
 */
#include "cli/core/support.h"
#include "cli/import/import.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Without a cap of its own, Artemis stops a growing wait at this many times the first. */
enum { ARTEMIS_CAP_FACTOR = 10 };

/* Dropping these can make two matches one pattern. Then the later in this list wins. */
static const char *const jms_prefixes[] = {"jms.topic.", "", "jms.queue."};

static size_t prefix_rank(const char *address)
{
    for (size_t i = 0; i < LENGTH(jms_prefixes); i++)
        if (*jms_prefixes[i] && strncmp(address, jms_prefixes[i], strlen(jms_prefixes[i])) == 0)
            return i;
    return 1;
}

static const char *without_prefix(const char *address)
{
    return address + strlen(jms_prefixes[prefix_rank(address)]);
}

/* How the settings of dead letters, and those of expiry, are named. */
static const struct fate {
    const char *key, *address, *automatic, *prefix, *suffix, *default_prefix;
} fates[] = {
    {"dead-letter", "dead-letter-address", "auto-create-dead-letter-resources",
     "dead-letter-queue-prefix", "dead-letter-queue-suffix", "DLQ."},
    {"expiry", "expiry-address", "auto-create-expiry-resources", "expiry-queue-prefix",
     "expiry-queue-suffix", "EXP."},
};

static void fate_rule(const struct scope *scope, const struct fate *fate)
{
    const char *address = "", *prefix = fate->default_prefix, *suffix = "";
    bool one_each = false;
    struct xml *from = scope_text(scope, fate->address, &address);
    struct xml *automatic = scope_boolean(scope, fate->automatic, &one_each);
    if (from && !*address) {
        scope_set(scope, from, fate->key, "discard");
    } else if (one_each) {
        scope_text(scope, fate->prefix, &prefix);
        scope_text(scope, fate->suffix, &suffix);
        scope_set_target(scope, automatic, fate->key, false, prefix, "{queue}", suffix);
    } else if (from) {
        scope_set_target(scope, from, fate->key, prefix_rank(address) == 0, "",
                         without_prefix(address), "");
    }
}

/* A count where -1 stands for `unbounded`. */
static void count_rule(const struct scope *scope, const char *name, const char *key,
                       const char *unbounded)
{
    int64_t count = 0;
    struct xml *from = scope_integer(scope, name, &count);
    if (from && count < 0)
        scope_set(scope, from, key, "%s", unbounded);
    else if (from && count == 0)
        import_omit(scope->import, from, "%s is 1 at least", key);
    else if (from)
        scope_set(scope, from, key, "%" PRId64, count);
}

static void retry_rule(const struct scope *scope)
{
    int64_t delay_ms = 0, cap_ms = 0;
    double multiplier = 1, jitter = 0;
    count_rule(scope, "max-delivery-attempts", "max-deliveries", "unlimited");
    const struct xml *from = scope_integer(scope, "redelivery-delay", &delay_ms);
    if (from)
        scope_set_duration(scope, from, "retry-delay", larger(delay_ms, 0));
    if ((from = scope_number(scope, "redelivery-delay-multiplier", 1, 1000, &multiplier)) ||
        (from = scope_number(scope, "redelivery-multiplier", 1, 1000, &multiplier)))
        scope_set(scope, from, "retry-multiplier", "%g", multiplier);
    const struct xml *cap = scope_integer(scope, "max-redelivery-delay", &cap_ms);
    if (cap && cap_ms > 0)
        scope_set_duration(scope, cap, "retry-max-delay", cap_ms);
    else if (cap)
        scope_set(scope, cap, "retry-max-delay", "none");
    else if (from && multiplier > 1 && delay_ms > 0)
        scope_set_duration(scope, from, "retry-max-delay", ARTEMIS_CAP_FACTOR * delay_ms);
    if ((from = scope_number(scope, "redelivery-collision-avoidance-factor", 0, 1, &jitter)))
        scope_set(scope, from, "retry-jitter", "%g", jitter);
}

/* Artemis also writes sizes as "10M", "10Mb" or "10MiB", all in powers of 1024. */
static void size_rule(const struct scope *scope)
{
    const char *text = "";
    struct xml *from = scope_text(scope, "max-size-bytes", &text);
    size_t digits = strspn(text, "0123456789");
    const char *unit = text + digits + strspn(text + digits, " ");
    bool scaled = *unit && strchr("kKmMgG", *unit);
    const char *rest = unit + scaled;
    if (!from)
        return;
    if (strcmp(text, "-1") == 0)
        scope_set(scope, from, "max-bytes", "none");
    else if (digits > 0 && (!*rest || strcasecmp(rest, "b") == 0 || strcasecmp(rest, "ib") == 0))
        scope_set(scope, from, "max-bytes", "%.*s%.*s%s", (int)digits, text, scaled, unit,
                  scaled ? "iB" : "");
    else
        import_omit(scope->import, from, "expected a size in bytes, or -1");
}

/* A full address that pages has no limit to speak of, and here every backlog is on disk. */
static void limit_rule(const struct scope *scope)
{
    const char *when_full = "PAGE";
    struct xml *from = scope_text(scope, "address-full-policy", &when_full);
    if (strcasecmp(when_full, "PAGE") == 0)
        return;
    bool fails = strcasecmp(when_full, "FAIL") == 0;
    if (!fails)
        import_omit(scope->import, from, "a full queue refuses sends");
    if (fails || strcasecmp(when_full, "BLOCK") == 0) {
        size_rule(scope);
        count_rule(scope, "max-size-messages", "max-length", "none");
    }
}

static void id_cache_rule(const struct scope *scope)
{
    int64_t size = 0;
    const struct xml *from = scope_integer(scope, "id-cache-size", &size);
    if (from)
        scope_set(scope, from, "dedupe-size", "%" PRId64, larger(size, 0));
}

static void address_rule(const struct scope *scope)
{
    for (size_t i = 0; i < LENGTH(fates); i++)
        fate_rule(scope, &fates[i]);
    retry_rule(scope);
    limit_rule(scope);
    id_cache_rule(scope);
    int64_t ttl_ms = 0;
    const struct xml *from = scope_integer(scope, "expiry-delay", &ttl_ms);
    if (from && ttl_ms > 0)
        scope_set_duration(scope, from, "ttl", ttl_ms);
    else if (from)
        scope_set(scope, from, "ttl", "none");
    bool creates = true;
    from = scope_boolean(scope, "auto-create-jms-queues", &creates);
    const struct xml *newer = scope_boolean(scope, "auto-create-queues", &creates);
    if (from || newer)
        scope_set(scope, newer ? newer : from, "auto-create", creates ? "true" : "false");
}

struct wildcards {
    const char *delimiter, *any, *single;
};

/* Release it with free(). */
static char *pattern_of(const char *match, const struct wildcards *wildcards)
{
    char *pattern = need(strdup(strcmp(match, "jms.#") == 0 ? "#" : without_prefix(match)));
    for (char *at = pattern; *at; at++) {
        if (*at == *wildcards->any)
            *at = '>';
        else if (*at == *wildcards->single)
            *at = '*';
    }
    return pattern;
}

static void read_address_setting(struct import *import, struct xml *node, const char *match,
                                 const struct wildcards *wildcards)
{
    char *pattern = pattern_of(match, wildcards);
    if (strcmp(wildcards->delimiter, ".") != 0 && strpbrk(pattern, "*>") && pattern[1])
        import_omit(import, node, "only dots part the segments of a pattern");
    else if (import_check_name(import, node, pattern, true))
        address_rule(&(struct scope){import, node, pattern});
    free(pattern);
}

void import_artemis(struct import *import)
{
    struct xml *root = import->root;
    struct wildcards wildcards = {".", "#", "*"};
    struct scope syntax = {import, xml_find(root, "wildcard-addresses"), NULL};
    scope_text(&syntax, "delimiter", &wildcards.delimiter);
    scope_text(&syntax, "any-words", &wildcards.any);
    scope_text(&syntax, "single-word", &wildcards.single);
    for (struct xml *node = root; node; node = xml_next(root, node))
        if (!xml_is(node, "address-setting"))
            id_cache_rule(&(struct scope){import, node, ">"});
    for (size_t rank = 0; rank < LENGTH(jms_prefixes); rank++) {
        for (struct xml *node = root; node; node = xml_next(root, node)) {
            if (!xml_is(node, "address-setting"))
                continue;
            struct xml *match = xml_child(node, xml_child(node, "match") ? "match" : "name");
            if (match && prefix_rank(match->text) == rank)
                read_address_setting(import, node, xml_use(match)->text, &wildcards);
        }
    }
}
