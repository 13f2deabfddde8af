/* The queues and subscriptions that a file declares. */
#include "cli/core/support.h"
#include "cli/import/effective.h"
#include "wire/base/text.h"

#include <stdlib.h>

static char *copy_or_null(const char *text)
{
    return text ? need(strdup(text)) : NULL;
}

/* A queue has one subscription to a topic, so two selectors become alternatives. */
static void widen_selector(struct import_queue *queue, const char *selector)
{
    char *old = queue->selector;
    queue->selector = old && selector ? format_text("(%s) OR (%s)", old, selector) : NULL;
    free(old);
}

void import_add_queue(struct import *import, struct xml *node, const char *name, const char *topic,
                      const char *selector, const char *address)
{
    const char *fault = import_name_fault(name, false);
    if (!fault && topic)
        fault = import_name_fault(topic, true);
    if (!fault && selector && strstr(selector, "${"))
        fault = import_name_fault(selector, false);
    if (fault) {
        import_omit(import, node, "%s", fault);
        import->unread_queues = node;
        return;
    }
    selector = selector && *selector ? selector : NULL;
    for (size_t i = 0; i < import->queue_count; i++) {
        struct import_queue *queue = &import->queues[i];
        if (strcmp(queue->name, name) == 0 &&
            slice_equal(slice_of(queue->topic), slice_of(topic))) {
            widen_selector(queue, selector);
            return;
        }
    }
    if (import->queue_count == SETTINGS_LIMIT) {
        import->fault = "it declares more than the limit of 20,000 queues and subscriptions";
        return;
    }
    import->queues = grow_array(import->queues, import->queue_count, sizeof *import->queues);
    import->queues[import->queue_count++] = (struct import_queue){
        need(strdup(name)), copy_or_null(topic), copy_or_null(selector), address, node};
}

/* ---- ActiveMQ Classic ---- */

struct xml *classic_name_of(struct xml *destination)
{
    struct xml *name = xml_child(destination, "physicalName|constructor-arg");
    if (!name)
        name = xml_child(destination, "name");
    xml_use_all(destination);
    return name ? name : destination;
}

static void add_queues(struct import *import, struct xml *node, const char *names,
                       const char *topic, const char *selector)
{
    char *list = need(strdup(names));
    for (char *rest = list, *name; (name = strsep(&rest, ","));) {
        name[strcspn(name, "?")] = '\0';
        import_add_queue(import, node, text_trim_string(name), topic, selector, NULL);
    }
    free(list);
}

static void read_composite_topic(struct import *import, struct xml *composite)
{
    const struct xml *topic = xml_use(xml_child(composite, "name"));
    struct xml *list = xml_child(composite, "forwardTo");
    /* A topic's other subscribers always get their copies here. */
    xml_use(xml_child(composite, "forwardOnly"));
    for (struct xml *node = list; node && topic; node = xml_next(list, node)) {
        bool is_filtered = xml_is_object(node, "filteredDestination");
        const struct xml *selector = is_filtered ? xml_use(xml_child(node, "selector")) : NULL;
        struct xml *queue = is_filtered ? xml_find(node, CLASSIC_QUEUES) : node;
        if (is_filtered && !queue && xml_child(node, "queue"))
            add_queues(import, node, xml_use(xml_child(node, "queue"))->text, topic->text,
                       selector ? selector->text : NULL);
        else if (xml_is_object(queue, CLASSIC_QUEUES) &&
                 (is_filtered || !xml_enclosing(node, "filteredDestination")))
            add_queues(import, node, classic_name_of(queue)->text, topic->text,
                       selector ? selector->text : NULL);
        else if (is_filtered || xml_is_object(node, CLASSIC_TOPICS))
            import_omit(import, node,
                        "a topic does not forward to a topic; subscribe its queues to %.80s too",
                        topic->text);
    }
}

/* Classic finds a virtual topic's queues by their names, whenever they appear. We do that only for
 * its default names, so for others the declared queues are subscribed. */
static void read_virtual_topic(struct import *import, struct xml *node)
{
    const struct xml *name = xml_use(xml_child(node, "name")),
                     *prefix = xml_use(xml_child(node, "prefix"));
    const char *start = prefix ? prefix->text : "Consumer.*.";
    char *pattern = format_text("%s%s", start, name ? name->text : ">");
    bool is_usable = !import_name_fault(pattern, true) && !xml_child(node, "postfix") && *start &&
                     start[strlen(start) - 1] == '.';
    xml_use(node);
    if (!is_usable || !import_pattern_covers("Consumer.*.VirtualTopic.>", pattern))
        import_add_omission(import, node->line, format_text("undeclared queues of %.160s", pattern),
                            need(strdup("only Consumer.NAME.VirtualTopic.> queues subscribe by "
                                        "themselves; use qctl subscribe")));
    for (size_t i = 0, count = import->queue_count; i < count && is_usable; i++) {
        const char *queue = import->queues[i].name, *topic = queue;
        if (!import_pattern_covers(pattern, queue))
            continue;
        for (const char *dot = start; topic && (dot = strchr(dot, '.')); dot++)
            topic = strchr(topic, '.') ? strchr(topic, '.') + 1 : NULL;
        if (topic)
            import_add_queue(import, node, queue, topic, NULL, NULL);
    }
    free(pattern);
}

void import_classic_queues(struct import *import, struct xml *broker)
{
    for (struct xml *node = broker; node; node = xml_next(broker, node)) {
        bool is_declared = xml_enclosing(node, "destinations");
        if (is_declared && xml_is_object(node, CLASSIC_QUEUES))
            add_queues(import, node, classic_name_of(node)->text, NULL, NULL);
        else if (is_declared && xml_is_object(node, CLASSIC_TOPICS))
            xml_use_all(node);
        else if (xml_is_object(node, "compositeTopic"))
            read_composite_topic(import, node);
        else if (xml_is_object(node, "virtualDestinations"))
            xml_use(node);
    }
    for (struct xml *node = broker; node; node = xml_next(broker, node))
        if (xml_is_object(node, "virtualTopic"))
            read_virtual_topic(import, node);
}

/* ---- On the cluster ---- */

static qc_status create_queue(qc_client *client, const struct import_queue *queue)
{
    qc_status status = qc_admin(client, "queue.create", QC_ARGS("queue", queue->name));
    if (status != QC_OK || !queue->topic)
        return status;
    return qc_admin(
        client, "subscribe",
        QC_ARGS("topic", queue->topic, "queue", queue->name, "selector", queue->selector));
}

int import_create_queues(const struct import *import, const struct qctl_call *call)
{
    for (size_t i = 0; i < import->queue_count; i++) {
        const struct import_queue *queue = &import->queues[i];
        qc_status status = call_has(call, OPT_DRY_RUN) ? QC_OK : create_queue(call->client, queue);
        if (status != QC_OK) {
            int code = say_status(call->client, status);
            return say_failure(code,
                               "%s, line %zu: the import stopped at %s, before any policy was set; "
                               "correct that and import again",
                               import->settings.file, queue->node->line, queue->name);
        }
        json_t *row = json_pack("{ssss*ss*}", "queue", queue->name, "topic", queue->topic,
                                "selector", queue->selector);
        say_done(call, row, "queue %s%s%s%s%s", queue->name, queue->topic ? ", subscribed to " : "",
                 queue->topic ? queue->topic : "", queue->selector ? " where " : "",
                 queue->selector ? queue->selector : "");
    }
    return EXIT_DONE;
}
