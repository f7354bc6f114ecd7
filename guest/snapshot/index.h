/* The index mirrors the tree that the worker has once it has applied all that was sent. It also
 * keeps the base, as the earlier version of each entry that has changed since. The time between two
 * bases is an *epoch*.
 *
 * An entry is one name in one directory, and never moves. A renamed directory becomes a clone. */
#pragma once

#include <sys/queue.h>

#include "guest/snapshot/chunks.h"
#include "guest/snapshot/roots.h"
#include "guest/snapshot/table.h"

/* The worker has those from ENTRY_UNKNOWN on, unless they are pristine. */
enum entry_type {
    ENTRY_NONE, /* removed, or not yet examined */
    ENTRY_LEFT_OUT,
    ENTRY_UNKNOWN, /* the worker has something there, which must be removed */
    ENTRY_DIRECTORY,
    ENTRY_FILE,
    ENTRY_SYMLINK,
    ENTRY_FIFO,
    ENTRY_WHITEOUT,
    ENTRY_OTHER_ROOT, /* the mode and owner of /workspace or /tmp, as an entry of "/" */
    ENTRY_IMAGE,      /* pristine, and not a directory that is looked into */
};

/* The three hashes are 0 while they are unknown. */
struct version {
    uint64_t inode;      /* of status_inode */
    uint64_t stamp;      /* of status_stamp */
    uint64_t attributes; /* a hash of those that were sent */
    uint64_t content;    /* a hash of a file's bytes and holes, or of a link's target */
    int64_t bytes;       /* without holes */
    union {
        struct directory *directory;
        struct chunks *chunks; /* of a file, or NULL */
        int cause;             /* of being left out: an errno */
    };
    uint32_t birth; /* of status_birth */
    uint8_t type;
    bool is_linked;   /* a file with several names */
    bool is_unsure;   /* it could change without a new stamp */
    bool is_unsent;   /* a restore found it there, and the worker lacks it */
    bool is_pristine; /* as the image has it, with all below it, so the worker lacks it */
};

/* Why an entry is in its directory's queue. Without a reason, its stamp is checked. */
enum mark {
    MARK_QUEUED = 1,
    MARK_READ = 2,    /* whatever its stamp says */
    MARK_RELINK = 4,  /* another of its names has got a new link_id */
    MARK_ARRIVED = 8, /* the name was given to an inode that has not been examined */
    MARK_LIST = 16,   /* a directory whose events are incomplete */
    MARK_WALK = 32,   /* check everything below it */
    MARK_LOST = 64,   /* MARK_LIST for it and every directory below it */
};

struct entry {
    struct directory *parent; /* NULL for a root */
    struct entry *next_queued;
    struct entry *next_name; /* the ring of inodes.h */
    struct entry *previous_name;
    struct version now;
    struct version *base; /* NULL unless it has changed in this epoch */
    uint8_t marks;
    bool was_loaded; /* from the lower layer of overlay.h */
    char name[];
};

struct directory {
    struct entry *entry;
    struct root *root;
    struct table children;
    struct entry *queue;
    uint64_t epoch;        /* in which it was made; 0 if it has always been in the base */
    uint64_t listed_stamp; /* while it has this stamp, it has no names but its children's */
    uint64_t walked_round; /* the latest that checked all its children */
    bool is_attached;      /* it is in the present tree, and not just in the base */
    int watch;             /* an inotify descriptor, or 0 */
    LIST_ENTRY(directory) unwatched;
    bool is_in_image; /* so the worker has only a part of it */

    /* Of overlay.h. */
    bool is_lower;   /* it is from the lower layer */
    bool is_partial; /* that has further names, or further ones below them */
    bool has_upper;  /* without that, nothing in it has changed through its name there */
    int upper_watch;

    struct directory *next_garbage;
};

/* Starts again from an empty base. */
void index_reset(void);

struct entry *index_child(const struct directory *directory, const char *name); /* or NULL */
struct entry *index_add_child(struct directory *directory, const char *name);   /* if it is new */

struct entry *index_find_pristine(const char *absolute_path); /* or NULL */

/* Frees the entry if nothing is known of it, and it is not queued. */
void index_prune(struct entry *entry);

/* An empty directory for the next version of `entry`. */
struct directory *index_new_directory(struct entry *entry);

/* The same with the contents that `source`, which is not partial, has in the base. */
struct directory *index_clone_directory(struct entry *entry, const struct directory *source);

/* These add an entry of the lower layer to the base, and so to the present tree. */
struct directory *index_new_lower_directory(struct entry *entry);
void index_load(struct entry *entry, struct version version);

struct version index_unknown_version(void);

/* The `attributes` of a directory's version. */
uint64_t index_hash_directory(const struct entry *entry, struct attributes attributes);

/* Whether the entry is OWN_DIR. */
bool index_is_own_dir(const struct entry *entry);

/* Gives an entry of the present tree a new version, and takes over its directory or chunks. */
void index_set(struct entry *entry, struct version version);

/* Queues the entry and its ancestors. index_queue leaves out the ancestors. */
void index_mark(struct entry *entry, unsigned marks);
void index_queue(struct entry *entry, unsigned marks);

/* NULL unless the base has the entry. */
const struct version *index_base_of(const struct entry *entry);

/* An entry that has this inode in the base, or NULL. */
const struct entry *index_find_in_base(uint64_t inode, uint32_t birth);

/* The chunks of an entry's version, or NULL, with a `source` that is valid in this epoch. */
struct chunks *index_chunks_of(const struct entry *entry, const struct version *version);

uint64_t index_epoch(void);

/* These append the absolute path, and the one that a change has. */
void index_path(const struct entry *entry, struct buf *path);
void index_change_path(const struct entry *entry, struct buf *path);

/* The entries of the present tree that are ENTRY_LEFT_OUT. */
const struct table *index_left_out(void);

size_t index_entry_count(void); /* all that take memory */

/* These end the epoch. A commit makes the present tree the base. A rollback returns to the base,
 * and queues what had changed. */
void index_commit(void);
void index_roll_back(void);

/* Frees the directories that neither tree has. Until then, pointers to them stay valid. */
void index_collect_garbage(void);
