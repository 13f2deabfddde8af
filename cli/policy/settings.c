#include "cli/policy/settings.h"

#include "cli/core/steps.h"
#include "cli/core/support.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void settings_add(struct settings *settings, const char *pattern, const char *key,
                  const char *value, size_t line)
{
    struct setting setting = {need(strdup(pattern)), need(strdup(key)), need(strdup(value)), line};
    for (char *at = setting.key; *at; at++)
        *at = (char)(*at == '_' || *at == ' ' ? '-' : tolower((unsigned char)*at));
    settings->items = grow_array(settings->items, settings->count, sizeof setting);
    settings->items[settings->count++] = setting;
}

struct setting *settings_find(const struct settings *settings, const char *pattern, const char *key)
{
    for (size_t i = 0; i < settings->count; i++) {
        struct setting *setting = &settings->items[i];
        if (strcmp(setting->pattern, pattern) == 0 && strcmp(setting->key, key) == 0)
            return setting;
    }
    return NULL;
}

static qc_status set_first(const struct settings *settings, size_t count,
                           const struct qctl_call *call, bool dry_run)
{
    const char **arguments = need(calloc(4 * count + 5, sizeof *arguments)), **at = arguments;
    for (const struct setting *item = settings->items; item < settings->items + count; item++) {
        if (item == settings->items || strcmp(item->pattern, item[-1].pattern) != 0) {
            *at++ = "pattern";
            *at++ = item->pattern;
        }
        *at++ = item->key;
        *at++ = item->value;
    }
    *at++ = "replace";
    *at++ = call_switch(call, OPT_REPLACE);
    *at++ = "dry_run";
    *at = dry_run ? "true" : NULL;
    qc_status status = qc_admin(call->client, "policy.set", arguments);
    free(arguments);
    return status;
}

static int refuse_setting(const struct settings *settings, size_t index, const char *why)
{
    if (!settings->file || index >= settings->count)
        return say_failure(EXIT_REFUSED, "%s", why);
    say_note("%s, line %zu: %s", settings->file, settings->items[index].line, why);
    return say_failure(EXIT_REFUSED, "nothing was changed");
}

/* The cluster judges values but knows nothing of lines, so find the shortest start it refuses. */
static int locate_refusal(const struct settings *settings, const struct qctl_call *call)
{
    char *why = need(strdup(qc_error(call->client)));
    bool has_culprit = qc_result_refusal(qc_last(call->client)) == QC_REFUSAL_INVALID;
    size_t accepted = 0, refused = settings->count;
    while (settings->file && has_culprit && accepted + 1 < refused) {
        size_t middle = (accepted + refused) / 2;
        qc_status status = set_first(settings, middle, call, true);
        *(status == QC_OK ? &accepted : &refused) = middle;
        has_culprit = status == QC_OK || status == QC_REFUSED;
        if (status == QC_REFUSED) {
            free(why);
            why = need(strdup(qc_error(call->client)));
        }
    }
    int code = refuse_setting(settings, has_culprit ? accepted : SIZE_MAX, why);
    free(why);
    return code;
}

int settings_apply(const struct settings *settings, const struct qctl_call *call, bool dry_run)
{
    /* The verb would take these for its own arguments. */
    for (size_t i = 0; i < settings->count; i++)
        if (strcmp(settings->items[i].key, "pattern") == 0 ||
            strcmp(settings->items[i].key, "replace") == 0)
            return refuse_setting(settings, i,
                                  "'pattern' and 'replace' are not policy keys; for the keys, see: "
                                  "qctl help policy set");
    qc_status status = set_first(settings, settings->count, call, dry_run);
    return status == QC_REFUSED ? locate_refusal(settings, call) : say_status(call->client, status);
}

void settings_print(const struct settings *settings, const struct qctl_call *call)
{
    struct table table = {.headings = {"PATTERN", "KEY", "VALUE"}};
    for (size_t i = 0; i < settings->count; i++) {
        const struct setting *item = &settings->items[i];
        if (call->json) {
            say_json(json_pack("{ssssss}", "pattern", item->pattern, "key", item->key, "value",
                               item->value));
            continue;
        }
        table_text(&table, item->pattern);
        table_text(&table, item->key);
        table_text(&table, item->value);
    }
    table_print(&table);
}

void settings_release(struct settings *settings)
{
    for (size_t i = 0; i < settings->count; i++) {
        free(settings->items[i].pattern);
        free(settings->items[i].key);
        free(settings->items[i].value);
    }
    free(settings->items);
}
