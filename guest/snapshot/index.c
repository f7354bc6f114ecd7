#include "guest/snapshot/index.h"

#include <string.h>

#include "guest/snapshot/hash.h"
#include "guest/snapshot/inodes.h"
#include "guest/snapshot/slab.h"
#include "guest/snapshot/status.h"
#include "guest/snapshot/watch.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define MAX_NAMES_TRIED 4

static uint64_t epoch = 1;
static size_t entry_count;
static struct table changed;  /* the entries that have a `base` */
static struct table departed; /* by their inode in the base: entries that have lost it since */
static struct table left_out;
static struct directory *garbage;

static uint64_t name_key(const void *entry)
{
    return table_key_of_name(((const struct entry *)entry)->name);
}

static uint64_t base_inode_key(const void *entry)
{
    return index_base_of(entry)->inode;
}

static size_t entry_size(const char *name)
{
    return offsetof(struct entry, name) + strlen(name) + 1;
}

static struct entry *entry_new(struct directory *parent, const char *name)
{
    struct entry *entry = slab_alloc(entry_size(name));
    entry->parent = parent;
    memcpy(entry->name, name, strlen(name) + 1);
    entry_count++;
    return entry;
}

static void entry_free(struct entry *entry)
{
    slab_free(entry, entry_size(entry->name));
    entry_count--;
}

struct entry *index_child(const struct directory *directory, const char *name)
{
    return table_get_named(&directory->children, offsetof(struct entry, name), name);
}

struct entry *index_add_child(struct directory *directory, const char *name)
{
    struct entry *entry = index_child(directory, name);
    if (!entry) {
        entry = entry_new(directory, name);
        table_add(&directory->children, name_key, entry);
    }
    return entry;
}

struct entry *index_find_pristine(const char *absolute_path)
{
    const struct root *root = &roots[root_count - 1];
    struct entry *entry = root->has_image ? root->entry : NULL;
    AUTO_FREE char *names = mem_strdup(absolute_path + 1);
    for (char *rest = names, *name; entry && (name = strsep(&rest, "/"));)
        entry = entry->now.type == ENTRY_DIRECTORY ? index_child(entry->now.directory, name) : NULL;
    return entry && entry->now.is_pristine ? entry : NULL;
}

void index_prune(struct entry *entry)
{
    bool hides_lower = entry->was_loaded && entry->parent->is_partial;
    if (entry->now.type == ENTRY_NONE && !entry->base && !entry->marks && !hides_lower) {
        table_remove(&entry->parent->children, name_key, entry);
        entry_free(entry);
    }
}

void index_queue(struct entry *entry, unsigned marks)
{
    if (!entry->marks && entry->parent) {
        entry->next_queued = entry->parent->queue;
        entry->parent->queue = entry;
    }
    entry->marks |= (uint8_t)(marks | MARK_QUEUED);
}

void index_mark(struct entry *entry, unsigned marks)
{
    index_queue(entry, marks);
    for (struct directory *above = entry->parent;
         above && above->is_attached && !above->entry->marks; above = above->entry->parent)
        index_queue(above->entry, 0);
}

const struct version *index_base_of(const struct entry *entry)
{
    const struct version *version = entry->base ? entry->base : &entry->now;
    bool is_new = entry->parent && entry->parent->epoch == epoch;
    return !is_new && version->type >= ENTRY_UNKNOWN ? version : NULL;
}

static bool had_inode(const struct entry *entry, uint64_t inode, uint32_t birth)
{
    const struct version *base = entry && entry->parent ? index_base_of(entry) : NULL;
    return base && base->inode == inode && !base->is_unsent &&
           (!base->birth || base->birth == birth);
}

const struct entry *index_find_in_base(uint64_t inode, uint32_t birth)
{
    const struct entry *entry = table_get(&departed, base_inode_key, inode);
    if (had_inode(entry, inode, birth))
        return entry;
    entry = inodes_first_name(inode);
    for (int i = 0; entry && i < MAX_NAMES_TRIED; i++, entry = entry->next_name)
        if (had_inode(entry, inode, birth))
            return entry;
    return NULL;
}

struct chunks *index_chunks_of(const struct entry *entry, const struct version *version)
{
    struct chunks *chunks = version && version->type == ENTRY_FILE ? version->chunks : NULL;
    if (chunks && chunks->epoch != epoch) {
        chunks->source = entry;
        chunks->epoch = epoch;
    }
    return chunks;
}

static struct directory *directory_of(const struct version *version)
{
    return version && version->type == ENTRY_DIRECTORY ? version->directory : NULL;
}

static void attach_directory(struct directory *directory);
static void detach_directory(struct directory *directory);

/* These two enter an entry in what lists the present tree, and take it out. */
static void attach(struct entry *entry, struct root *root)
{
    if (entry->now.type == ENTRY_LEFT_OUT)
        table_add(&left_out, table_key_is_item, entry);
    if (entry->now.type >= ENTRY_UNKNOWN) {
        inodes_add(entry);
        root->entries++;
    }
}

static void detach(struct entry *entry, struct root *root, bool keeps_inode)
{
    if (entry->now.type == ENTRY_LEFT_OUT)
        table_remove(&left_out, table_key_is_item, entry);
    if (entry->now.type < ENTRY_UNKNOWN)
        return;
    /* The file may have been written through this name. One other name tells the rest. */
    if (!keeps_inode && entry->next_name != entry)
        index_mark(entry->next_name, root->has_mapping_times ? 0 : MARK_READ);
    inodes_remove(entry);
    root->entries--;
    const struct version *base = index_base_of(entry);
    if (!keeps_inode && base && !table_get(&departed, base_inode_key, base->inode))
        table_add(&departed, base_inode_key, entry);
}

static void attach_directory(struct directory *directory)
{
    directory->is_attached = true;
    directory->root->directories++;
    watch_on_attach(directory);
    TABLE_EACH (struct entry, child, &directory->children) {
        attach(child, directory->root);
        if (directory_of(&child->now))
            attach_directory(child->now.directory);
    }
}

static void detach_directory(struct directory *directory)
{
    watch_on_detach(directory);
    directory->is_attached = false;
    directory->root->directories--;
    TABLE_EACH (struct entry, child, &directory->children) {
        detach(child, directory->root, false);
        if (directory_of(&child->now))
            detach_directory(child->now.directory);
    }
}

/* Returns the version that it had. */
static struct version replace(struct entry *entry, struct version version)
{
    struct version old = entry->now;
    struct directory *from = directory_of(&old);
    struct directory *to = directory_of(&version);
    bool is_attached = entry->parent->is_attached;
    if (is_attached)
        detach(entry, entry->parent->root, old.inode == version.inode && from == to);
    if (is_attached && from && from != to)
        detach_directory(from);
    entry->now = version;
    if (is_attached)
        attach(entry, entry->parent->root);
    if (is_attached && to && from != to)
        attach_directory(to);
    return old;
}

/* Releases a version that `entry` no longer has. */
static void release(const struct entry *entry, const struct version *version)
{
    struct directory *directory = directory_of(version);
    if (version->type == ENTRY_FILE) {
        chunks_release(version->chunks);
    } else if (directory && directory != directory_of(&entry->now) &&
               directory != directory_of(entry->base)) {
        directory->next_garbage = garbage;
        garbage = directory;
    }
}

void index_set(struct entry *entry, struct version version)
{
    bool keeps_base = !entry->base && entry->parent->epoch != epoch;
    if (keeps_base) {
        entry->base = slab_alloc(sizeof *entry->base);
        *entry->base = entry->now;
        table_add(&changed, table_key_is_item, entry);
    }
    struct version old = replace(entry, version);
    if (!keeps_base)
        release(entry, &old);
}

static struct directory *directory_new(struct entry *entry, struct root *root, uint64_t made_in)
{
    struct directory *directory = slab_alloc(sizeof *directory);
    *directory = (struct directory){.entry = entry, .root = root, .epoch = made_in};
    return directory;
}

struct directory *index_new_directory(struct entry *entry)
{
    return directory_new(entry, entry->parent->root, epoch);
}

struct directory *index_new_lower_directory(struct entry *entry)
{
    struct directory *directory = directory_new(entry, entry->parent->root, 0);
    directory->is_lower = directory->is_partial = true;
    return directory;
}

void index_load(struct entry *entry, struct version version)
{
    entry->was_loaded = true;
    replace(entry, version);
}

struct version index_unknown_version(void)
{
    return (struct version){.type = ENTRY_UNKNOWN, .inode = hash_random()};
}

bool index_is_own_dir(const struct entry *entry)
{
    return entry->parent && entry->parent->entry == roots->entry &&
           text_equal(entry->name, OWN_DIR);
}

/* TMP_DIR comes and goes in OWN_DIR, whose time therefore does not count. */
uint64_t index_hash_directory(const struct entry *entry, struct attributes attributes)
{
    if (index_is_own_dir(entry))
        attributes.mtime = attributes.mtime_ns = 0;
    return status_hash_attributes(&attributes);
}

struct directory *index_clone_directory(struct entry *entry, const struct directory *source)
{
    struct directory *clone = index_new_directory(entry);
    clone->is_lower = source->is_lower;
    TABLE_EACH (struct entry, original, &source->children) {
        const struct version *base = index_base_of(original);
        if (!base)
            continue;
        struct entry *child = index_add_child(clone, original->name);
        child->now = *base;
        chunks_retain(index_chunks_of(original, base));
        if (directory_of(base))
            child->now.directory = index_clone_directory(child, base->directory);
        if (base->is_linked)
            index_mark(child, MARK_RELINK);
    }
    return clone;
}

static void directory_free(struct directory *directory)
{
    watch_remove(directory);
    TABLE_EACH (struct entry, child, &directory->children) {
        struct version version = child->now;
        child->now.type = ENTRY_NONE;
        release(child, &version);
        entry_free(child);
    }
    table_free(&directory->children);
    slab_free(directory, sizeof *directory);
}

void index_collect_garbage(void)
{
    while (garbage) {
        struct directory *directory = garbage;
        garbage = directory->next_garbage;
        directory_free(directory);
    }
}

void index_commit(void)
{
    table_free(&departed);
    TABLE_EACH (struct entry, entry, &changed) {
        struct version *base = STEAL(entry->base);
        release(entry, base);
        slab_free(base, sizeof *base);
        index_prune(entry);
    }
    table_free(&changed);
    index_collect_garbage();
    epoch++;
}

void index_roll_back(void)
{
    TABLE_EACH (struct entry, entry, &changed) {
        if (entry->base->type == ENTRY_FILE)
            chunks_retain(entry->base->chunks);
        struct version sent = replace(entry, *entry->base);
        release(entry, &sent);
        bool is_same_directory = directory_of(&sent) && sent.inode == entry->now.inode &&
                                 sent.directory == directory_of(&entry->now);
        index_mark(entry, is_same_directory ? 0 : MARK_READ | MARK_LOST);
    }
    index_commit();
}

void index_reset(void)
{
    index_commit();
    ROOTS_EACH (root) {
        if (!root->entry)
            root->entry = entry_new(NULL, root->path + 1);
        struct version old = root->entry->now;
        if (directory_of(&old))
            detach_directory(old.directory);
        root->entry->now = (struct version){.type = ENTRY_DIRECTORY,
                                            .directory = directory_new(root->entry, root, 0)};
        release(root->entry, &old);
        attach_directory(root->entry->now.directory);
    }
    index_commit();
}

uint64_t index_epoch(void)
{
    return epoch;
}

void index_path(const struct entry *entry, struct buf *path)
{
    if (entry->parent)
        index_path(entry->parent->entry, path);
    if (!entry->parent || *entry->parent->entry->name)
        buf_add_char(path, '/');
    buf_add_text(path, entry->name);
}

void index_change_path(const struct entry *entry, struct buf *path)
{
    if (!entry->parent) {
        buf_add_text(path, entry->now.directory->root->name);
        return;
    }
    index_change_path(entry->parent->entry, path);
    buf_add_char(path, '/');
    buf_add_text(path, entry->name);
}

const struct table *index_left_out(void)
{
    return &left_out;
}

size_t index_entry_count(void)
{
    return entry_count;
}
