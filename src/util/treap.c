#include "util/treap.h"

static uint64_t priority(const struct treap *node)
{
    return mix64(node->key);
}

static struct treap **towards(struct treap *node, uint64_t key)
{
    return key < node->key ? &node->left : &node->right;
}

void treap_insert(struct treap **root, struct treap *node)
{
    uint64_t own_priority = priority(node);

    while (*root && priority(*root) > own_priority)
        root = towards(*root, node->key);

    /* The subtree that node displaces is split into its two children. */
    struct treap **smaller = &node->left;
    struct treap **larger = &node->right;
    for (struct treap *rest = *root; rest; rest = *towards(rest, node->key)) {
        if (rest->key < node->key) {
            *smaller = rest;
            smaller = &rest->right;
        } else {
            *larger = rest;
            larger = &rest->left;
        }
    }
    *smaller = *larger = NULL;
    *root = node;
}

void treap_remove(struct treap **root, struct treap *node)
{
    while (*root != node)
        root = towards(*root, node->key);

    struct treap *smaller = node->left;
    struct treap *larger = node->right;
    while (smaller && larger) {
        if (priority(smaller) > priority(larger)) {
            *root = smaller;
            root = &smaller->right;
            smaller = smaller->right;
        } else {
            *root = larger;
            root = &larger->left;
            larger = larger->left;
        }
    }
    *root = smaller ? smaller : larger;
}

struct treap *treap_find(struct treap *root, uint64_t key)
{
    while (root && root->key != key)
        root = *towards(root, key);
    return root;
}

struct treap *treap_floor(struct treap *root, uint64_t key)
{
    struct treap *best = NULL;

    for (; root; root = *towards(root, key))
        if (root->key <= key)
            best = root;
    return best;
}

struct treap *treap_ceiling(struct treap *root, uint64_t key)
{
    struct treap *best = NULL;

    for (; root && root->key != key; root = *towards(root, key))
        if (root->key > key)
            best = root;
    return root ? root : best;
}
