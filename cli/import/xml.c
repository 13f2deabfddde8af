#include "cli/import/xml.h"

#include "cli/core/say.h"
#include "cli/core/support.h"
#include "wire/base/text.h"

#include <ctype.h>
#include <expat.h>
#include <stdlib.h>
#include <strings.h>

enum { XML_DEPTH_LIMIT = 64, XML_TEXT_LIMIT = 16 << 20 };

struct xml_builder {
    XML_Parser parser;
    const char *text;
    struct xml *root, *open;
    size_t depth, nodes, text_bytes;
    size_t skipped_lines;
    size_t first_element_offset;
    bool is_decoded;
    char encoding[48]; /* Declared, and still to be converted from. */
    const char *fault;
};

static const char *local_name(const char *name)
{
    const char *colon = strrchr(name, ':');
    return colon ? colon + 1 : name;
}

static void stop(struct xml_builder *builder, const char *fault)
{
    builder->fault = fault;
    XML_StopParser(builder->parser, XML_FALSE);
}

static void check_limits(struct xml_builder *builder, size_t more_text_bytes)
{
    builder->text_bytes += more_text_bytes;
    if (builder->depth > XML_DEPTH_LIMIT)
        stop(builder, "elements are nested deeper than the limit of 64");
    else if (builder->nodes > XML_NODE_LIMIT)
        stop(builder, "it has more than the limit of 200,000 elements and attributes");
    else if (builder->text_bytes > XML_TEXT_LIMIT)
        stop(builder, "its text, with entities expanded, passes the limit of 16 MiB");
}

static size_t current_line(const struct xml_builder *builder)
{
    return builder->skipped_lines + XML_GetCurrentLineNumber(builder->parser);
}

struct xml *xml_add(struct xml *parent, const char *name, const char *text, size_t line)
{
    struct xml *node = need(malloc(sizeof *node));
    *node = (struct xml){.name = need(strdup(name)),
                         .text = need(strdup(text)),
                         .text_size = strlen(text),
                         .line = line,
                         .parent = parent};
    if (parent) {
        *(parent->last ? &parent->last->next : &parent->first) = node;
        parent->last = node;
    }
    return node;
}

static void add_text(struct xml *node, const char *text, size_t size)
{
    if (node->text_size + size >= node->text_capacity) {
        node->text_capacity = 2 * (node->text_size + size) + 1;
        node->text = need(realloc(node->text, node->text_capacity));
    }
    memcpy(node->text + node->text_size, text, size);
    node->text[node->text_size += size] = '\0';
}

static void trim_text(struct xml *node)
{
    const char *kept = text_trim_string(node->text);
    memmove(node->text, kept, (node->text_size = strlen(kept)) + 1);
}

/* Expat's own namespace support refuses a pasted fragment, whose prefixes are not declared. */
static const char *namespace_of(const struct xml *node, const char *name)
{
    size_t size = (size_t)(local_name(name) - name);
    char *declaration = format_text("xmlns%s%.*s", size ? ":" : "", (int)size - (size > 0), name);
    const char *found = NULL;
    for (; node && !found; node = node->parent)
        for (const struct xml *at = node->first; at && at->is_attribute; at = at->next)
            if (strcmp(at->name, declaration) == 0)
                found = at->text;
    free(declaration);
    return found ? found : "";
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct xml_builder *builder = context;
    if (!builder->root->first)
        builder->first_element_offset = (size_t)XML_GetCurrentByteIndex(builder->parser);
    struct xml *node = xml_add(builder->open, local_name(name), "", current_line(builder));
    builder->open = node;
    builder->depth++;
    builder->nodes++;
    check_limits(builder, strlen(name));
    for (; *attributes && !builder->fault; attributes += 2) {
        bool is_markup =
            strncmp(*attributes, "xmlns", 5) == 0 || strncmp(*attributes, "xsi:", 4) == 0;
        struct xml *attribute = xml_add(node, is_markup ? *attributes : local_name(*attributes),
                                        attributes[1], node->line);
        attribute->is_attribute = true;
        attribute->used = is_markup;
        trim_text(attribute);
        builder->nodes++;
        check_limits(builder, strlen(attributes[0]) + strlen(attributes[1]));
    }
    /* Camel shares Spring files with the broker, and has a redeliveryPolicy of its own. */
    node->hidden = xml_is(node, "camelContext|errorHandler|onException") ||
                   strstr(namespace_of(node, name), "camel.apache.org") || node->parent->hidden;
}

static void on_end(void *context, const char *name)
{
    (void)name;
    struct xml_builder *builder = context;
    trim_text(builder->open);
    builder->open = builder->open->parent;
    builder->depth--;
}

static void on_text(void *context, const char *text, int size)
{
    struct xml_builder *builder = context;
    add_text(builder->open, text, (size_t)size);
    check_limits(builder, (size_t)size);
}

static size_t name_size(const char *text)
{
    size_t size = 0;
    while (isalpha((unsigned char)text[size]) || text[size] & 0x80 || text[size] == '_' ||
           (size > 0 && text[size] && strchr("0123456789.-:", text[size])))
        size++;
    return size;
}

/* Under a DTD that it has not read, Expat drops unknown entities from attributes without a word.
 * So it is given a DTD that defines each entity as a placeholder. The file's own come first. */
static bool define_entities(XML_Parser parser, const char *text)
{
    XML_Parser dtd = need(XML_ExternalEntityParserCreate(parser, NULL, "UTF-8"));
    bool defined = true;
    for (const char *at = text; defined && (at = strchr(at, '&'));) {
        int size = (int)name_size(++at);
        if (size == 0 || at[size] != ';')
            continue;
        char *line = format_text("<!ENTITY %.*s '${%.*s}'>", size, at, size, at);
        defined = XML_Parse(dtd, line, (int)strlen(line), false) == XML_STATUS_OK;
        free(line);
    }
    defined = defined && XML_Parse(dtd, "", 0, true) == XML_STATUS_OK;
    XML_ParserFree(dtd);
    return defined;
}

static int on_external_entity(XML_Parser parser, const char *context, const char *base,
                              const char *system_id, const char *public_id)
{
    (void)base, (void)system_id, (void)public_id;
    static const char placeholder[] = "${entity}";
    struct xml_builder *builder = XML_GetUserData(parser);
    if (!context)
        return define_entities(parser, builder->text);
    on_text(builder, placeholder, (int)strlen(placeholder));
    return XML_STATUS_OK;
}

static void on_skipped_entity(void *context, const char *name, int is_parameter)
{
    (void)name, (void)is_parameter;
    stop(context, "an entity is not defined; write its text in its place");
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

static void on_declaration(void *context, const char *version, const char *encoding, int standalone)
{
    (void)version, (void)standalone;
    struct xml_builder *builder = context;
    if (builder->is_decoded || !encoding || strncasecmp(encoding, "UTF", 3) == 0)
        return;
    snprintf(builder->encoding, sizeof builder->encoding, "%s", encoding);
    stop(builder, "it is not UTF-8");
}

static void start_parser(struct xml_builder *builder)
{
    xml_free(builder->root);
    XML_ParserFree(builder->parser);
    XML_Parser parser = builder->parser = need(XML_ParserCreate("UTF-8"));
    XML_SetUserData(parser, builder);
    XML_SetXmlDeclHandler(parser, on_declaration);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetParamEntityParsing(parser, XML_PARAM_ENTITY_PARSING_UNLESS_STANDALONE);
    XML_SetEntityDeclHandler(parser, on_entity_declared);
    XML_SetExternalEntityRefHandler(parser, on_external_entity);
    XML_SetSkippedEntityHandler(parser, on_skipped_entity);
    builder->depth = builder->nodes = builder->text_bytes = 0;
    builder->fault = NULL;
    builder->root = builder->open = xml_add(NULL, "", "", 1);
}

static bool parse_part(const struct xml_builder *builder, const char *text, size_t size, bool last)
{
    return XML_Parse(builder->parser, text, (int)size, last) == XML_STATUS_OK;
}

static bool parse_text(struct xml_builder *builder, const char *text)
{
    static const char opening[] = "<fragment>", closing[] = "</fragment>";
    for (builder->skipped_lines = 0; isspace((unsigned char)*text); text++)
        builder->skipped_lines += *text == '\n';
    builder->text = text;
    start_parser(builder);
    if (parse_part(builder, text, strlen(text), true))
        return true;
    if (XML_GetErrorCode(builder->parser) != XML_ERROR_JUNK_AFTER_DOC_ELEMENT)
        return false;
    /* A fragment with several elements at the top is a document once they are wrapped in one. */
    size_t prolog = builder->first_element_offset;
    start_parser(builder);
    return parse_part(builder, text, prolog, false) &&
           parse_part(builder, opening, strlen(opening), false) &&
           parse_part(builder, text + prolog, strlen(text + prolog), false) &&
           parse_part(builder, closing, strlen(closing), true);
}

static void explain_fault(const struct xml_builder *builder, const struct text_reader *file)
{
    const char *fault =
        builder->fault ? builder->fault : XML_ErrorString(XML_GetErrorCode(builder->parser));
    say_note("%s, line %zu, column %zu: %s", file->name, current_line(builder),
             (size_t)XML_GetCurrentColumnNumber(builder->parser) + 1, fault);
    say_note("nothing was changed; %s",
             *builder->text != '<' ? "this is not XML; for an INI file, use: qctl policy apply"
             : text_is_utf8(slice_of(builder->text))
                 ? "correct the XML; a fragment must close what it opens"
                 : "the file is not UTF-8; save it as UTF-8, or declare its encoding");
}

struct xml *xml_parse(struct text_reader *file)
{
    /* A byte order mark outranks a declaration that an editor left as it was. */
    struct xml_builder builder = {.is_decoded = file->has_mark};
    bool parsed = parse_text(&builder, (const char *)file->text.data);
    if (builder.encoding[0]) {
        const char *text = text_reader_recode(file, builder.encoding);
        builder.is_decoded = true;
        parsed = text && parse_text(&builder, text);
    }
    if (file->failed)
        say_note("%s", file->problem.text);
    else if (!parsed)
        explain_fault(&builder, file);
    if (!parsed)
        xml_free(builder.root);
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

bool xml_is(const struct xml *node, const char *names)
{
    while (node && !node->hidden && *names) {
        size_t size = strcspn(names, "|");
        if (strncasecmp(node->name, names, size) == 0 && !node->name[size])
            return true;
        names += size + (names[size] != '\0');
    }
    return false;
}

bool xml_is_object(const struct xml *node, const char *names)
{
    return xml_is(node, names) && !node->is_attribute && !node->is_property;
}

struct xml *xml_child(const struct xml *node, const char *names)
{
    struct xml *child = node ? node->first : NULL;
    while (child && !xml_is(child, names))
        child = child->next;
    return child;
}

struct xml *xml_enclosing(struct xml *node, const char *names)
{
    while (node && !xml_is(node, names))
        node = node->parent;
    return node;
}

struct xml *xml_next(const struct xml *top, const struct xml *node)
{
    if (node && node->first)
        return node->first;
    while (node && node != top && !node->next)
        node = node->parent;
    return node && node != top ? node->next : NULL;
}

struct xml *xml_find(const struct xml *top, const char *names)
{
    struct xml *node = xml_next(top, top);
    while (node && !xml_is_object(node, names))
        node = xml_next(top, node);
    return node;
}

bool xml_has_gap(const struct xml *node)
{
    return node && !node->is_attribute &&
           (strstr(node->text, "${") || xml_child(node, "include|ref|parent"));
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
