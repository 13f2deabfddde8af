/* An intrusive, circular, doubly linked list. A head and a link are the same type, and both start
 * with list_init. */
#ifndef WIRE_BASE_LIST_H
#define WIRE_BASE_LIST_H

#include <stdbool.h>

struct list {
    struct list *next, *previous;
};

static inline void list_init(struct list *list)
{
    list->next = list->previous = list;
}

/* For a link, true means that it is in no list. */
static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

/* Harmless for a link that is in no list. */
static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Moves `link` from wherever it is to the end of `head`. */
static inline void list_append(struct list *head, struct list *link)
{
    list_remove(link);
    link->previous = head->previous;
    link->next = head;
    head->previous->next = link;
    head->previous = link;
}

/* Moves everything in `from` to the end of `head`. */
static inline void list_splice(struct list *head, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->previous = head->previous;
    head->previous->next = from->next;
    from->previous->next = head;
    head->previous = from->previous;
    list_init(from);
}

/* The body may remove `link`, and no other. */
#define LIST_EACH(link, head)                                                                      \
    for (struct list * (link) = (head)->next, *link##_next = (link)->next; (link) != (head);       \
         (link) = link##_next, link##_next = (link)->next)

#endif
