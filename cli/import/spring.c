/* Spring has several ways to write one object. This rewrites them all as ActiveMQ's own elements.
 */
#include "cli/core/support.h"
#include "cli/import/import.h"

#include <stdlib.h>
#include <strings.h>

#define POLICY_PATH "redeliveryPolicy."

/* What is worth following a reference to. */
#define FOLLOWED                                                                                   \
    CLASSIC_STRATEGIES "|" CLASSIC_QUEUES "|" CLASSIC_TOPICS "|list|policyEntry|policyMap|"        \
                       "redeliveryPolicy|redeliveryPolicyMap|" CLASSIC_PLUGINS                     \
                       "|virtualDestinationInterceptor|compositeTopic|virtualTopic"

static void replace_text(char **text, const char *with)
{
    char *copy = need(strdup(with));
    free(*text);
    *text = copy;
}

static void hide(struct xml *top)
{
    for (struct xml *node = top; node; node = xml_next(top, node))
        node->hidden = node->used = true;
}

/* <bean class="a.B"> becomes <B>, and <property name="c" value="d"/> becomes c="d". */
static void unwrap(struct xml *node)
{
    struct xml *class = xml_is(node, "bean") ? xml_child(node, "class") : NULL;
    struct xml *name = xml_is(node, "property") ? xml_child(node, "name") : NULL;
    struct xml *value = xml_is(node, "property|constructor-arg") ? xml_child(node, "value") : NULL;
    if (class) {
        bool is_activemq = strncmp(class->text, "org.apache.activemq.", 20) == 0;
        replace_text(&node->name, is_activemq ? strrchr(class->text, '.') + 1 : class->text);
        hide(class);
    }
    if (name) {
        replace_text(&node->name, name->text);
        node->is_property = true;
        hide(name);
    }
    if (value) {
        replace_text(&node->text, value->text);
        node->is_attribute = true;
        hide(value);
    }
}

/* a="#b" and p:a-ref="b" both become <a ref="b"/>. */
static void unwrap_reference(struct xml *node)
{
    size_t size = strlen(node->name);
    bool has_suffix = size > 4 && strcmp(node->name + size - 4, "-ref") == 0;
    if (!node->is_attribute || node->is_property ||
        !(has_suffix ||
          (node->text[0] == '#' && xml_is(node, "deadLetterStrategy|deadLetterQueue|"
                                                "destination|destinationPolicy|"
                                                "defaultEntry|policyEntries|plugins|"
                                                "redeliveryPolicy|redeliveryPolicyMap"))))
        return;
    xml_add(node, "ref", node->text + !has_suffix, node->line)->is_attribute = true;
    node->name[size - (has_suffix ? 4 : 0)] = node->text[0] = '\0';
    node->is_attribute = false;
    node->is_property = true;
}

/* Gathers the options that are written as redeliveryPolicy.NAME, in URLs and property names. */
static void gather_redelivery_options(struct xml *owner)
{
    struct xml *policy = NULL;
    for (struct xml *node = owner->first; node && node != policy; node = node->next) {
        bool is_path = strncmp(node->name, POLICY_PATH, strlen(POLICY_PATH)) == 0;
        char *options = is_path ? format_text("jms.%s=%s", node->name, node->text)
                                : need(strdup(node->hidden ? "" : node->text));
        for (char *rest = options, *option; (option = strsep(&rest, "?&,()"));) {
            char *value = strchr(option, '=');
            if (!value || strncmp(option, "jms." POLICY_PATH, strlen("jms." POLICY_PATH)) != 0)
                continue;
            if (!policy)
                policy = xml_add(owner, "redeliveryPolicy", "", node->line);
            *value++ = '\0';
            xml_add(policy, option + strlen("jms." POLICY_PATH), value, node->line)->is_attribute =
                true;
            xml_use(node);
        }
        free(options);
    }
}

/* Returns the number of nodes copied. */
static size_t copy_into(struct xml *parent, const struct xml *top)
{
    size_t count = 0;
    for (const struct xml *node = top, *next; node; node = next, count++) {
        struct xml *copy = xml_add(parent, node->name, node->text, node->line);
        copy->is_attribute = node->is_attribute;
        copy->is_property = node->is_property;
        copy->hidden = node->hidden;
        copy->used = node->used;
        parent = copy;
        next = xml_next(top, node);
        for (const struct xml *up = node; next && up != next->parent; up = up->parent)
            parent = parent->parent;
    }
    return count;
}

struct spring_bean {
    const char *id;
    struct xml *node;
    bool followed;
};

static bool is_inside_bean(const struct xml *node, const char *id)
{
    for (; node; node = node->parent)
        if (xml_child(node, "id") && strcmp(xml_child(node, "id")->text, id) == 0)
            return true;
    return false;
}

/* Copies each bean to where it is referred to, and hides the original. */
static void follow_references(struct import *import, struct spring_bean *beans, size_t count)
{
    size_t work = 0;
    for (struct xml *node = import->root; node && !import->fault;
         node = xml_next(import->root, node)) {
        if (!xml_is(node, "ref"))
            continue;
        const struct xml *id = node->is_attribute ? node : xml_child(node, "bean|local");
        for (struct spring_bean *bean = beans; id && bean < beans + count; bean++) {
            if (strcmp(bean->id, id->text) != 0 || is_inside_bean(node, bean->id))
                continue;
            hide(node);
            work += copy_into(node->parent, bean->node);
            bean->followed = true;
            break;
        }
        if (++work > XML_NODE_LIMIT)
            import->fault = "its references expand past the limit of 200,000 elements";
    }
    for (size_t i = 0; i < count; i++)
        if (beans[i].followed && xml_is(beans[i].node->parent, "beans|fragment"))
            hide(beans[i].node);
}

void import_unwrap_spring(struct import *import)
{
    struct xml *root = import->root;
    struct spring_bean *beans = NULL;
    size_t count = 0;
    for (struct xml *node = root; node; node = xml_next(root, node)) {
        unwrap(node);
        unwrap_reference(node);
        const struct xml *id = xml_is_object(node, FOLLOWED) ? xml_child(node, "id") : NULL;
        if (id) {
            beans = grow_array(beans, count, sizeof *beans);
            beans[count++] = (struct spring_bean){id->text, node, false};
        }
    }
    for (struct xml *node = root; node; node = xml_next(root, node))
        gather_redelivery_options(node);
    follow_references(import, beans, count);
    free(beans);
}
