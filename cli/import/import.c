#include "cli/import/import.h"

#include "cli/core/support.h"

#include <stdlib.h>
#include <string.h>

/* What to do instead, for the settings that people will look for. */
static const struct {
    const char *name, *advice;
} advices[] = {
    {"destinations", "queues come into being on first use"},
    {"addresses", "queues come into being on first use; for multicast, use qctl subscribe"},
    {"queues", "queues come into being on first use"},
    {"diverts", "publish to a topic, and use qctl subscribe"},
    {"destinationInterceptors", "Consumer.NAME.VirtualTopic.> queues subscribe by themselves; for "
                                "other virtual or composite destinations, use qctl subscribe"},
    {"memoryLimit", "a backlog is kept on disk; to bound it, set max-bytes"},
    {"producerFlowControl", "a backlog is kept on disk; to bound it, set max-bytes"},
    {"max-size-bytes", "a backlog is kept on disk; to bound it, set max-bytes"},
    {"prioritizedMessages", "priorities always count"},
    {"persist-id-cache", "dedupe ids are always stored"},
    {"expiration", "for dead letters to expire, set ttl on their queue's exact name"},
    {"include", "import that file too"},
    {"import", "import that file too"},
    {"entity", "an entity from another file is never fetched; write its text in its place"},
};

static const char *advice_for(const struct xml *node)
{
    for (size_t i = 0; i < LENGTH(advices); i++)
        if (xml_is(node, advices[i].name))
            return advices[i].advice;
    return "no policy corresponds";
}

/* What holds settings is opened up, even if none of them was used; an id only labels. */
static void use_frames(struct xml *root)
{
    static const char *const frames[] = {"beans", "broker", "configuration", "core", "policyEntry"};
    for (struct xml *node = root; node; node = xml_next(root, node)) {
        for (size_t i = 0; i < LENGTH(frames); i++)
            if (xml_is(node, frames[i]) && !node->is_attribute)
                xml_use(node);
        if (node->is_attribute && xml_is(node, "id"))
            node->used = true;
    }
}

static int compare_omissions(const void *left, const void *right)
{
    const struct omission *a = left, *b = right;
    if (a->line != b->line)
        return a->line < b->line ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

bool import_read(struct import *import, const struct source *source)
{
    struct xml *root = import->root = xml_parse(source);
    if (!root)
        return false;
    import->settings.file = source->name;
    import_activemq(import);
    import_artemis(import);
    if (import->too_large) {
        say_note("%s gives more than the limit of 20,000 settings; nothing was changed",
                 source->name);
        return false;
    }
    use_frames(root);
    for (struct xml *node = root->first; node; node = xml_next(root, node))
        if (!node->used)
            import_omit(import, node, "%s", advice_for(node));
    if (import->omission_count > 0)
        qsort(import->omissions, import->omission_count, sizeof *import->omissions,
              compare_omissions);
    return true;
}

/* A node that several patterns share is met once for each. */
static bool repeats_earlier(const struct omission *all, size_t index)
{
    for (size_t i = index; i-- > 0 && all[i].line == all[index].line && index - i < 64;)
        if (strcmp(all[i].what, all[index].what) == 0)
            return true;
    return false;
}

void import_print_omissions(const struct import *import, const struct qctl_call *call)
{
    if (import->omission_count > 0 && !call->json)
        say("not carried over:");
    for (size_t i = 0; i < import->omission_count; i++) {
        const struct omission *omission = &import->omissions[i];
        if (repeats_earlier(import->omissions, i))
            continue;
        json_t *line = json_pack("{so?sIss}", "not_carried", json_string(omission->what), "line",
                                 (json_int_t)omission->line, "why", omission->why);
        say_done(call, line, "  line %zu: %s: %s", omission->line, omission->what, omission->why);
    }
}

void import_release(struct import *import)
{
    for (size_t i = 0; i < import->omission_count; i++) {
        free(import->omissions[i].what);
        free(import->omissions[i].why);
    }
    free(import->omissions);
    settings_release(&import->settings);
    xml_free(import->root);
}
