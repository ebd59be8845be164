/* Which file a name leads to: identity.c has the rule. Locks are as in tree.h. */
#pragma once

#include <sys/statvfs.h>

#include "meta/directory/directory.h"

/* A file system of the source, as one mount shows it. Constant, but for the last fields. */
struct volume {
    struct treap link;
    struct device *device;
    uint64_t mount_id;
    blksize_t block_size;
    uint16_t index;
    bool is_foreign; /* it is not on the root's mount */
    bool is_read_only;
    bool is_stored; /* it stands for the source as an earlier mount saw it, with other numbers */
    bool is_mirror; /* an earlier volume shows the same device, with other rights */
    enum letter_case letter_case;
    struct statvfs space;
    uint64_t space_ns, space_changes; /* when that was true; 0 if it is not known */
};

/* Another name of a node. */
struct alias {
    struct treap link; /* in the tree's aliases, by name_key */
    struct alias *next;
    struct node *node;
    struct node *parent; /* with a reference */
    char name[];
};

/* ---- volume.c ---- */

/* Completes an answer from a status of this name, which may be "". Sleeps. */
int tree_take_status(struct vmio_tree *tree, int dirfd, const char *name,
                     const struct file_status *status, struct node_attributes *attrs);

/* Asks the source. Sleeps. */
int tree_ask(struct vmio_tree *tree, int dirfd, const char *name, struct node_attributes *attrs);

/* For entries from the tier. Returns NULL without the memory for it. */
struct volume *tree_stored_volume(struct vmio_tree *tree, blksize_t block_size);

bool node_is_mirror(const struct node *node);
void tree_free_volumes(struct vmio_tree *tree);

/* ---- letter_case.c ---- */

bool directory_folds_case(const struct directory *directory);

/* Whether two spellings are known to be two names. */
bool directory_minds_case(const struct directory *directory);

/* What was found out on one volume holds for all of its device that do not know yet. */
void tree_note_letter_case(struct vmio_tree *tree, const struct volume *volume,
                           enum letter_case letter_case);

/* These find out, from a name that exists or from the open directory. They sleep. */
void directory_probe_name(struct directory *directory, int dirfd, const char *name);
void directory_probe_flags(struct directory *directory, int fd);

/* ---- aliases.c ---- */

/* The node that is bound to a name, without a word to the source; or NULL. */
struct node *node_bound_to(const struct node *directory, const char *name);

/* The same for one name in one directory, and for no other. */
uint64_t name_key(const struct node *directory, uint64_t hash);

struct node *tree_bound_node(const struct vmio_tree *tree, uint64_t key);

/* A directory that is bound to any spelling of the name, or NULL. */
struct node *directory_bound_to_spelling(const struct node *parent, const char *name);

/* For node_move: binds the node to its own name if its numbers are weak, and undoes that. */
void node_bind(struct node *node);
void node_unbind(struct node *node);

/* Without the memory for it, the name will get a node of its own. */
void node_add_alias(struct node *node, struct node *parent, const char *name);
void node_drop_aliases(struct node *node);

/* The name, which may be an alias, leads elsewhere now. Another may take its place. */
void node_lose_name(struct node *node, const struct node *parent, const char *name);

/* ---- identity.c ---- */

static inline bool has_weak_numbers(const struct volume *volume)
{
    return volume->device->traits.has_weak_numbers;
}

/* The device and inode number by which the engine knows the node's data. */
struct stat node_record(const struct node *node);

uint64_t node_shown_number_locked(const struct node *node, const struct node_attributes *attrs);

/* The same for all that the source gives one device and inode number. */
uint64_t tree_number_key(const struct vmio_tree *tree, const struct volume *volume,
                         uint64_t number);

/* The id of the node that these attributes under this name belong to, or would get. */
uint64_t directory_id_of(const struct directory *directory, uint64_t hash,
                         const struct node_attributes *attrs);

/* That node if it exists, and the record that it has or would have. */
struct node *directory_find_node(const struct directory *directory, uint64_t hash,
                                 const struct node_attributes *attrs);
struct stat directory_record_of(const struct directory *directory, uint64_t hash,
                                const struct node_attributes *attrs);

/* The inode number to list, for an answer that may lack all but the number and the type. */
uint64_t directory_shown_number(const struct directory *directory, uint64_t hash,
                                const struct node_attributes *attrs);

/* files_overlay, for the file with this record. */
enum overlay tree_overlay(const struct vmio_tree *tree, const struct stat *record, struct stat *st,
                          uint64_t ticket);

/* Finds out whether the name belongs to a node of ours. Returns false if there is none. Sleeps. */
bool directory_resolve_identity(struct directory *directory, const struct entry_key *key,
                                const struct node_attributes *attrs);

/* Returns the node with a reference, known by this name from now on; NULL if the heap is full. */
struct node *directory_get_node(struct directory *directory, const struct entry_key *key,
                                const struct node_attributes *attrs);

/* The same for a file that has no name. */
struct node *tree_add_anonymous_node(struct vmio_tree *tree, const struct node_attributes *attrs);

/* Whether what was just opened as fd, under the name with this key, is the node. Sleeps. */
bool node_recognizes(struct node *node, uint64_t key, int fd, const struct node_attributes *attrs);

/* These attributes are known to be the node's. */
void node_confirm(struct node *node, const struct node_attributes *attrs);

/* After a move any number is accepted, until this has asked a file in use for its own. Sleeps. */
void node_confirm_move(struct node *node);

/* For a bound one: whether its name proves to lead elsewhere, with the same number. Sleeps. */
bool directory_has_lost_name(struct directory *directory);

/* Whether another node may be the same file, without our knowing. */
bool node_may_have_twin(const struct node *node, const struct node_attributes *attrs);

/* For open_request's identify: gives the file the node's number, and the node as its owner. */
void node_claim_file(struct node *node, struct file_status *status, void **owner);

/* No name leads to it any more, so nothing will find its record again. */
void node_disown_file(struct node *node);
