#include "cli/import/import.h"

#include "cli/core/support.h"

#include <stdlib.h>
#include <strings.h>

/* What to do instead, for the settings that people will look for. */
static const struct {
    const char *names, *advice;
} advices[] = {
    {"diverts", "publish to a topic, and use qctl subscribe"},
    {"compositeQueue", "a queue does not forward; publish to a topic, and use qctl subscribe"},
    {"memoryLimit|producerFlowControl|max-size-bytes|max-size-messages",
     "a backlog is kept on disk; to refuse sends past a size, set max-bytes"},
    {"prioritizedMessages", "priorities always count"},
    {"persist-id-cache", "dedupe ids are always stored"},
    {"expiration", "for dead letters to expire, set ttl on their queue's exact name"},
    {"include|import", "other files are never read; paste its content in its place"},
    {"ref|parent", "that bean is not followed; write its content in its place"},
};

static const char *advice_for(const struct xml *node)
{
    for (size_t i = 0; i < LENGTH(advices); i++)
        if (xml_is(node, advices[i].names))
            return advices[i].advice;
    return node->hidden ? "it belongs to Camel, not to the broker" : "no policy corresponds";
}

void import_add_omission(struct import *import, size_t line, char *what, char *why)
{
    import->omissions =
        grow_array(import->omissions, import->omission_count, sizeof *import->omissions);
    import->omissions[import->omission_count] =
        (struct import_omission){line, import->omission_count, what, why};
    import->omission_count++;
}

static char *describe(const struct xml *node)
{
    static const char *const labels[] = {"match", "name", "queue", "topic", "physicalName"};
    for (size_t i = 0; i < LENGTH(labels); i++) {
        const struct xml *label = xml_child(node, labels[i]);
        if (label && label->is_attribute)
            return format_text("<%.60s %s=\"%.80s\">", node->name, label->name, label->text);
    }
    if (node->first || (!*node->text && !node->is_attribute))
        return format_text("<%.60s>", node->name);
    return format_text("%.60s=%.80s", node->name, node->text);
}

void import_omit(struct import *import, struct xml *node, const char *why, ...)
{
    if (node->omitted)
        return;
    node->omitted = true;
    va_list arguments;
    va_start(arguments, why);
    import_add_omission(import, node->line, describe(node), format_list(why, arguments));
    va_end(arguments);
    xml_use_all(node);
}

bool import_boolean(struct import *import, struct xml *node, bool *truth)
{
    if (!xml_use(node))
        return true;
    bool is_true = strcasecmp(node->text, "true") == 0 || strcmp(node->text, "1") == 0;
    if (is_true || strcasecmp(node->text, "false") == 0 || strcmp(node->text, "0") == 0) {
        *truth = is_true;
        return true;
    }
    import_omit(import, node, "expected true or false");
    return false;
}

static void omit_unused(struct import *import)
{
    struct xml *root = import->root;
    /* Containers are opened up, so that their settings are named one by one. An id only labels. */
    for (struct xml *node = root; node; node = xml_next(root, node)) {
        if (xml_is_object(node, "fragment|beans|broker|configuration|core"))
            xml_use(node);
        if (node->is_attribute && xml_is(node, "id"))
            node->used = true;
    }
    for (struct xml *node = xml_next(root, root); node; node = xml_next(root, node)) {
        node->omitted |= node->parent->omitted;
        if (!node->used)
            import_omit(import, node, "%s", advice_for(node));
        else if (!node->omitted && node->first && !node->is_attribute && strstr(node->text, "${"))
            import_add_omission(
                import, node->line, format_text("%.80s in <%.60s>", node->text, node->name),
                need(strdup("other files are never read; write the text in its place")));
    }
}

static int compare_omissions(const void *left, const void *right)
{
    const struct import_omission *a = left, *b = right;
    if (a->line != b->line)
        return a->line < b->line ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static void apply_rules(struct import *import)
{
    size_t brokers = 0;
    import_unwrap_spring(import);
    for (const struct xml *node = import->root; node; node = xml_next(import->root, node))
        brokers +=
            xml_is_object(node, "broker|BrokerService") || xml_child(node, "address-setting");
    if (!import->fault)
        import_activemq(import);
    size_t from_classic = import->settings.count;
    if (!import->fault)
        import_artemis(import);
    if (brokers > 1 || (from_classic > 0 && import->settings.count > from_classic))
        import->fault = "it configures several brokers, whose settings would mix; cut one out and "
                        "import that";
}

bool import_read(struct import *import, struct text_reader *file)
{
    import->root = xml_parse(file);
    if (!import->root)
        return false;
    import->settings.file = file->name;
    apply_rules(import);
    if (import->fault) {
        say_note("%s: %s; nothing was changed", file->name, import->fault);
        return false;
    }
    omit_unused(import);
    if (import->omission_count > 0)
        qsort(import->omissions, import->omission_count, sizeof *import->omissions,
              compare_omissions);
    return true;
}

/* A bean is met once for each reference to it. */
static bool repeats_earlier(const struct import_omission *all, size_t index)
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
        const struct import_omission *omission = &import->omissions[i];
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
    for (size_t i = 0; i < import->queue_count; i++) {
        free(import->queues[i].name);
        free(import->queues[i].topic);
        free(import->queues[i].selector);
    }
    free(import->omissions);
    free(import->queues);
    settings_release(&import->settings);
    xml_free(import->root);
}
