/* A broker's configuration as a tree of named values. Attributes are children like any other, since
 * the same setting is an element in one product and an attribute in the next. Names match whatever
 * their case and prefix. An entity that is defined in another file reads as "${name}". */
#ifndef CLI_IMPORT_XML_H
#define CLI_IMPORT_XML_H

#include "wire/base/text_reader.h"

enum { XML_NODE_LIMIT = 200000 };

struct xml {
    char *name;
    char *text; /* Trimmed. */
    size_t text_size, text_capacity;
    size_t line;
    bool is_attribute, is_property;
    bool hidden;  /* The node matches no name: it is Camel's, or was rewritten. */
    bool used;    /* The node, or something inside it, has been dealt with. */
    bool omitted; /* The node has been named as not carried over. */
    struct xml *parent, *first, *last, *next;
};

/* A nameless root that holds a document, or the several elements of a fragment. Nothing is ever
 * fetched. Explains a fault, and returns NULL. */
struct xml *xml_parse(struct text_reader *file);
void xml_free(struct xml *root);
struct xml *xml_add(struct xml *parent, const char *name, const char *text, size_t line);

/* The functions below accept a NULL node. `names` are alternatives, as in "queue|topic". */
bool xml_is(const struct xml *node, const char *names);
/* As above, but false for an attribute or a Spring property, which can only hold such an object. */
bool xml_is_object(const struct xml *node, const char *names);
struct xml *xml_child(const struct xml *node, const char *names);
/* The node itself, or its nearest ancestor, of such a name. */
struct xml *xml_enclosing(struct xml *node, const char *names);
/* What follows `node` in the document, within `top`; `top` itself starts the walk. */
struct xml *xml_next(const struct xml *top, const struct xml *node);
/* The first object of such a name, at any depth. */
struct xml *xml_find(const struct xml *top, const char *names);
/* Whether some of the element's content is elsewhere: in an include, entity, reference or parent
 * bean that was not followed. */
bool xml_has_gap(const struct xml *node);
/* Marks the node as used, and returns it. */
struct xml *xml_use(struct xml *node);
/* Covers the node and all that is inside it. */
void xml_use_all(struct xml *node);

#endif
