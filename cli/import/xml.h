/* A broker's configuration as a tree of named values. Attributes are children like any other, since
 * the same setting is an element in one product and an attribute in the next. Spring's <bean> and
 * <property> read as the elements that they stand for. Names match whatever their case and prefix.
 */
#ifndef CLI_IMPORT_XML_H
#define CLI_IMPORT_XML_H

#include "cli/core/source.h"

struct xml {
    char *name;
    char *text; /* Trimmed. */
    size_t text_size;
    size_t line;
    bool is_attribute;
    bool used; /* It, or something inside it, has been dealt with. */
    struct xml *parent, *first, *last, *next;
};

/* A nameless root that holds a document, or the several elements of a fragment. Nothing is ever
 * fetched. Explains a fault, and returns NULL. */
struct xml *xml_parse(const struct source *source);
void xml_free(struct xml *root);

/* These accept a NULL node. */
bool xml_is(const struct xml *node, const char *name);
struct xml *xml_child(const struct xml *node, const char *name);
/* What follows `node` in the document, within `top`; `top` itself starts the walk. */
struct xml *xml_next(const struct xml *top, const struct xml *node);
/* The first of that name at any depth. */
struct xml *xml_find(const struct xml *top, const char *name);
/* Marks it as used, and returns it. */
struct xml *xml_use(struct xml *node);
/* The same, with all that is inside it. */
void xml_use_all(struct xml *node);

#endif
