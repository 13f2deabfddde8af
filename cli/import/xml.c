#include "cli/import/xml.h"

#include "cli/core/say.h"
#include "cli/core/support.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { XML_DEPTH_LIMIT = 64, XML_NODE_LIMIT = 200000, XML_TEXT_LIMIT = 16 << 20 };

struct builder {
    XML_Parser parser;
    struct xml *root, *open;
    size_t depth, nodes, text_bytes;
    size_t skipped_lines;
    size_t first_element; /* Its offset. */
    const char *fault;
};

static const char *after_last(const char *text, char separator)
{
    const char *found = strrchr(text, separator);
    return found ? found + 1 : text;
}

static void stop(struct builder *builder, const char *fault)
{
    builder->fault = fault;
    XML_StopParser(builder->parser, XML_FALSE);
}

static void check_limits(struct builder *builder, size_t more_text_bytes)
{
    builder->text_bytes += more_text_bytes;
    if (builder->depth > XML_DEPTH_LIMIT)
        stop(builder, "elements are nested deeper than the limit of 64");
    else if (builder->nodes > XML_NODE_LIMIT)
        stop(builder, "it has more than the limit of 200,000 elements and attributes");
    else if (builder->text_bytes > XML_TEXT_LIMIT)
        stop(builder, "its text, with entities expanded, passes the limit of 16 MiB");
}

static size_t current_line(const struct builder *builder)
{
    return builder->skipped_lines + XML_GetCurrentLineNumber(builder->parser);
}

static struct xml *add_node(struct builder *builder, const char *name)
{
    struct xml *node = need(calloc(1, sizeof *node)), *parent = builder->open;
    node->name = need(strdup(name));
    node->text = need(strdup(""));
    node->line = current_line(builder);
    node->parent = parent;
    if (parent) {
        *(parent->last ? &parent->last->next : &parent->first) = node;
        parent->last = node;
    }
    builder->nodes++;
    return node;
}

static void add_text(struct xml *node, const char *text, size_t size)
{
    node->text = need(realloc(node->text, node->text_size + size + 1));
    memcpy(node->text + node->text_size, text, size);
    node->text[node->text_size += size] = '\0';
}

static void trim_text(struct xml *node)
{
    const char *kept = trim(node->text);
    memmove(node->text, kept, (node->text_size = strlen(kept)) + 1);
}

static void add_attribute(struct builder *builder, const char *name, const char *value)
{
    struct xml *owner = builder->open;
    if (strncmp(name, "xmlns", 5) == 0 || strncmp(name, "xsi:", 4) == 0)
        return;
    struct xml *attribute = add_node(builder, after_last(name, ':'));
    attribute->is_attribute = true;
    attribute->line = owner->line;
    add_text(attribute, value, strlen(value));
    trim_text(attribute);
}

static void remove_child(struct xml *parent, struct xml *child)
{
    struct xml **link = &parent->first;
    while (*link != child)
        link = &(*link)->next;
    *link = child->next;
    child->parent = child->next = NULL;
    xml_free(child);
}

/* <bean class="a.B"> becomes <B>, and <property name="c" value="d"/> becomes <c>d</c>. */
static void unwrap_spring(struct xml *node)
{
    bool is_bean = xml_is(node, "bean");
    struct xml *name = is_bean                    ? xml_child(node, "class")
                       : xml_is(node, "property") ? xml_child(node, "name")
                                                  : NULL;
    if (!name)
        return;
    free(node->name);
    node->name = need(strdup(is_bean ? after_last(name->text, '.') : name->text));
    remove_child(node, name);
    struct xml *value = is_bean ? NULL : xml_child(node, "value");
    if (value) {
        add_text(node, value->text, value->text_size);
        remove_child(node, value);
    }
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct builder *builder = context;
    if (!builder->root->first)
        builder->first_element = (size_t)XML_GetCurrentByteIndex(builder->parser);
    builder->open = add_node(builder, after_last(name, ':'));
    builder->depth++;
    check_limits(builder, strlen(name));
    for (; *attributes && !builder->fault; attributes += 2) {
        add_attribute(builder, attributes[0], attributes[1]);
        check_limits(builder, strlen(attributes[0]) + strlen(attributes[1]));
    }
}

static void on_end(void *context, const char *name)
{
    (void)name;
    struct builder *builder = context;
    struct xml *node = builder->open;
    trim_text(node);
    unwrap_spring(node);
    builder->open = node->parent;
    builder->depth--;
}

static void on_text(void *context, const char *text, int size)
{
    struct builder *builder = context;
    add_text(builder->open, text, (size_t)size);
    check_limits(builder, (size_t)size);
}

/* The placeholder keeps a value with an entity in it from being taken for empty, or for whole. */
static void add_unread_entity(struct builder *builder, const char *what)
{
    static const char placeholder[] = "${entity}";
    add_text(add_node(builder, "entity"), what, strlen(what));
    add_text(builder->open, placeholder, strlen(placeholder));
    check_limits(builder, strlen(what));
}

static int on_external_entity(XML_Parser parser, const char *context, const char *base,
                              const char *system_id, const char *public_id)
{
    (void)context, (void)base, (void)public_id;
    add_unread_entity(XML_GetUserData(parser), system_id);
    return XML_STATUS_OK;
}

static void on_skipped_entity(void *context, const char *name, int is_parameter)
{
    if (!is_parameter)
        add_unread_entity(context, name);
}

/* After an unread parameter entity, Expat drops the entities in attributes without a word. */
static void on_entity_declared(void *context, const char *name, int is_parameter, const char *value,
                               int value_size, const char *base, const char *system_id,
                               const char *public_id, const char *notation)
{
    (void)name, (void)value, (void)value_size;
    (void)base, (void)system_id, (void)public_id, (void)notation;
    if (is_parameter)
        stop(context, "parameter entities are never read; write the declarations in its place");
}

/* Any encoding of one byte a character, such as windows-1252. */
static int on_encoding(void *context, const char *name, XML_Encoding *encoding)
{
    (void)context;
    iconv_t converter = iconv_open("WCHAR_T", name);
    if ((intptr_t)converter == -1)
        return XML_STATUS_ERROR;
    *encoding = (XML_Encoding){0};
    for (int i = 0; i < 256; i++) {
        wchar_t character = 0;
        char byte = (char)i, *in = &byte, *out = (char *)&character;
        size_t left = 1, room = sizeof character;
        bool known = iconv(converter, &in, &left, &out, &room) == 0;
        encoding->map[i] = known ? (int)character : -1;
    }
    iconv_close(converter);
    return XML_STATUS_OK;
}

static void start_parser(struct builder *builder, const struct source *source)
{
    /* A byte order mark outranks a declaration that an editor left as it was. */
    XML_Parser parser = builder->parser = need(XML_ParserCreate(source->marked ? "UTF-8" : NULL));
    XML_SetUserData(parser, builder);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetEntityDeclHandler(parser, on_entity_declared);
    XML_SetExternalEntityRefHandler(parser, on_external_entity);
    XML_SetSkippedEntityHandler(parser, on_skipped_entity);
    XML_SetUnknownEncodingHandler(parser, on_encoding, NULL);
    builder->open = NULL;
    builder->depth = builder->nodes = builder->text_bytes = 0;
    builder->root = builder->open = add_node(builder, "");
}

static bool feed(const struct builder *builder, const char *text, size_t size, bool last)
{
    return XML_Parse(builder->parser, text, (int)size, last) == XML_STATUS_OK;
}

/* A fragment with several elements at the top is a document once they are wrapped in one. */
static bool parse_wrapped(struct builder *builder, const struct source *source, const char *text)
{
    static const char opening[] = "<fragment>", closing[] = "</fragment>";
    size_t prolog = builder->first_element;
    xml_free(builder->root);
    XML_ParserFree(builder->parser);
    start_parser(builder, source);
    bool parsed = feed(builder, text, prolog, false) &&
                  feed(builder, opening, strlen(opening), false) &&
                  feed(builder, text + prolog, strlen(text + prolog), false) &&
                  feed(builder, closing, strlen(closing), true);
    if (parsed)
        xml_use(builder->root->first);
    return parsed;
}

struct xml *xml_parse(const struct source *source)
{
    struct builder builder = {0};
    const char *text = source->data;
    for (; *text && strchr(" \t\r\n", *text); text++)
        builder.skipped_lines += *text == '\n';
    start_parser(&builder, source);
    bool parsed = feed(&builder, text, strlen(text), true);
    if (!parsed && XML_GetErrorCode(builder.parser) == XML_ERROR_JUNK_AFTER_DOC_ELEMENT)
        parsed = parse_wrapped(&builder, source, text);
    if (!parsed) {
        say_note("%s, line %zu, column %zu: %s", source->name, current_line(&builder),
                 (size_t)XML_GetCurrentColumnNumber(builder.parser) + 1,
                 builder.fault ? builder.fault : XML_ErrorString(XML_GetErrorCode(builder.parser)));
        say_note("nothing was changed; %s",
                 *text == '<' ? "a fragment must close what it opens, and be UTF-8 unless declared"
                              : "this is not XML; for an INI file, use: qctl policy apply");
        xml_free(builder.root);
    }
    XML_ParserFree(builder.parser);
    return parsed ? builder.root : NULL;
}

void xml_free(struct xml *root)
{
    for (struct xml *node = root; node;) {
        struct xml *child = node->first, *parent = node->parent;
        if (child) {
            node->first = child->next;
            node = child;
            continue;
        }
        free(node->name);
        free(node->text);
        free(node);
        node = parent;
    }
}

bool xml_is(const struct xml *node, const char *name)
{
    return node && strcasecmp(node->name, name) == 0;
}

struct xml *xml_child(const struct xml *node, const char *name)
{
    struct xml *child = node ? node->first : NULL;
    while (child && !xml_is(child, name))
        child = child->next;
    return child;
}

struct xml *xml_next(const struct xml *top, const struct xml *node)
{
    if (node && node->first)
        return node->first;
    while (node && node != top && !node->next)
        node = node->parent;
    return node && node != top ? node->next : NULL;
}

struct xml *xml_find(const struct xml *top, const char *name)
{
    struct xml *node = xml_next(top, top);
    while (node && !xml_is(node, name))
        node = xml_next(top, node);
    return node;
}

struct xml *xml_use(struct xml *node)
{
    for (struct xml *at = node; at; at = at->parent)
        at->used = true;
    return node;
}

void xml_use_all(struct xml *node)
{
    xml_use(node);
    for (struct xml *at = node; at; at = xml_next(node, at))
        at->used = true;
}
