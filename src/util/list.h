/* A circular, doubly linked list whose links live in its members. */
#pragma once

#include "util/base.h"

struct list {
    struct list *prev, *next;
};

/* The member after link, or NULL. The head is in no member, and must not be cast to one. */
#define list_after(link, head, type, member)                                                       \
    ((link)->next == (head) ? NULL : CONTAINER_OF((link)->next, type, member))

#define list_first(head, type, member) list_after(head, head, type, member)

/* The body must not remove the current member. */
#define list_for_each(type, item, head, member)                                                    \
    for (type *item = list_first(head, type, member); item;                                        \
         item = list_after(&item->member, head, type, member))

static inline void list_init(struct list *list)
{
    list->prev = list->next = list;
}

/* Of a member's link: whether it is in no list. */
static inline bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

/* Harmless on a link that is in no list. */
static inline void list_remove(struct list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* Moves link, from wherever it is, to the back. */
static inline void list_move_back(struct list *head, struct list *link)
{
    list_remove(link);
    link->prev = head->prev;
    link->next = head;
    head->prev->next = link;
    head->prev = link;
}
