/*
 * An ordered set whose nodes live in its members, so that inserting cannot fail. A node's priority
 * is a hash of its key, which keeps the depth logarithmic without any stored balance.
 */
#pragma once

#include "util/base.h"

struct treap {
    struct treap *left, *right;
    uint64_t key; /* unique, and constant while the node is in a tree */
};

void treap_insert(struct treap **root, struct treap *node);
void treap_remove(struct treap **root, struct treap *node);

/* The node with this key, the last one up to it, and the first one from it on; or NULL. */
struct treap *treap_find(struct treap *root, uint64_t key);
struct treap *treap_floor(struct treap *root, uint64_t key);
struct treap *treap_ceiling(struct treap *root, uint64_t key);
