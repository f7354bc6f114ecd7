#include "guest/snapshot/overlay.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/snapshot/status.h"
#include "proto/paths.h"

#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

static struct snapshot_fds layers;

void overlay_init(const struct snapshot_fds *fds)
{
    layers = *fds;
}

/* Where the layers are on different file systems, the overlay tells their inode numbers apart by
 * the high bits. With the wrong ones every entry would seem replaced, which is only slow. */
static uint64_t find_inode_bits(const struct root *root, const struct stat *lower)
{
    struct stat merged;
    uint64_t bits = stat(root->path, &merged) == 0 ? merged.st_ino ^ lower->st_ino : 0;
    return (uint32_t)bits ? 0 : bits;
}

bool overlay_become_base(void)
{
    if (layers.upper < 0 || layers.lower < 0)
        return false;
    ROOTS_EACH (root) {
        struct stat lower;
        if (fstatat(layers.lower, root->name, &lower, 0) != 0)
            continue;
        struct directory *directory = root->entry->now.directory;
        directory->is_lower = directory->is_partial = directory->has_upper = true;
        root->lower_inode_bits = find_inode_bits(root, &lower);
        root->has_unloaded_links = false;
    }
    return true;
}

void overlay_store_chunks(uint64_t number, const struct restore_chunk *chunks, size_t count)
{
    AUTO_FREE char *name = mem_printf("%llu", (unsigned long long)number);
    struct bytes list = {(const char *)chunks, MIN(count, MAX_LISTED_CHUNKS) * sizeof *chunks};
    struct error ignored; /* a fork then sends more */
    if (layers.chunks >= 0)
        fs_write_file(layers.chunks, name, list, 0644, &ignored);
}

static struct chunks *load_chunks(uint64_t number)
{
    AUTO_FREE char *path = mem_printf(CHUNKS_DIR "/%llu", (unsigned long long)number);
    AUTO_BUF struct buf list = {0};
    if (!fs_read_file(layers.lower, path, &list, MAX_LISTED_CHUNKS * sizeof(struct restore_chunk)))
        return NULL;
    return chunks_of_restored((const struct restore_chunk *)list.data,
                              list.len / sizeof(struct restore_chunk));
}

/* False if it cannot be read, which in a read-only layer no chmod can change. */
static bool load_directory(struct entry *entry, int dir, const char *name,
                           const struct statx *status, struct version *version)
{
    AUTO_FD int fd = openat(dir, name, DIR_FLAGS);
    AUTO_BUF struct buf xattrs = {0};
    struct attributes attributes;
    if (fd < 0 || !fs_exists(fd, ".") || !status_attributes(status, fd, &xattrs, &attributes))
        return false;
    version->type = ENTRY_DIRECTORY;
    version->attributes = index_hash_directory(entry, attributes);
    version->directory = index_new_lower_directory(entry);
    return true;
}

/* `name` leads from `dir` to the entry's place in the lower layer. */
static void load_entry(struct entry *entry, int dir, const char *name)
{
    struct root *root = entry->parent->root;
    struct statx status;
    bool is_known = status_read(dir, name, &status);
    if (!is_known && errno == ENOENT)
        return;
    struct version version = {.type = ENTRY_FIFO};
    if (is_known) {
        version.inode = status_inode(root, root->device, status.stx_ino | root->lower_inode_bits);
        version.stamp = status_stamp(&status);
    }
    if (!is_known ||
        (S_ISDIR(status.stx_mode) && !load_directory(entry, dir, name, &status, &version))) {
        version = index_unknown_version();
        root->has_unloaded_links = true; /* for all that is known */
        index_mark(entry, 0);
    } else if (S_ISLNK(status.stx_mode)) {
        version.type = ENTRY_SYMLINK;
    } else if (S_ISREG(status.stx_mode)) {
        version.type = ENTRY_FILE;
        version.bytes = status_allocated_bytes(&status);
        version.is_linked = status.stx_nlink > 1;
        version.chunks = status.stx_size > MAX_CUT_BYTES ? load_chunks(status.stx_ino) : NULL;
    }
    root->has_unloaded_links |= is_known && !S_ISDIR(status.stx_mode) && status.stx_nlink > 1;
    index_load(entry, version);
}

struct entry *overlay_add_child(struct directory *directory, const char *name)
{
    if (!directory->is_partial || index_child(directory, name))
        return index_add_child(directory, name);
    struct entry *entry = index_add_child(directory, name);
    AUTO_BUF struct buf path = {0};
    index_path(entry, &path);
    load_entry(entry, layers.lower, path.data + 1);
    return entry;
}

int overlay_open_upper(const char *path)
{
    return openat(layers.upper, path + 1, DIR_FLAGS);
}

static int open_in_layer(int layer, const struct directory *directory, struct error *err)
{
    AUTO_BUF struct buf path = {0};
    index_path(directory->entry, &path);
    int fd = openat(layer, path.data + 1, DIR_FLAGS);
    if (fd < 0)
        error_system(err, "listing %s", path.data);
    return fd;
}

static void load_hidden_below(struct directory *directory)
{
    AUTO_NAMES struct names names = {0};
    struct error ignored;
    int fd = directory->is_partial ? open_in_layer(layers.upper, directory, &ignored) : -1;
    if (fd >= 0)
        fs_list(fd, &names, &ignored);
    fd_close(&fd);
    for (size_t i = 0; i < names.count; i++) {
        struct entry *child = overlay_add_child(directory, names.items[i]);
        if (child->now.type == ENTRY_DIRECTORY)
            load_hidden_below(child->now.directory);
        else if (child->now.type == ENTRY_NONE) /* not pruned, as a scan may be at it */
            index_mark(child, 0);
    }
}

void overlay_load_hidden(struct root *root)
{
    load_hidden_below(root->entry->now.directory);
}

struct loading {
    struct directory *directory;
    int fd;
    struct progress progress;
};

static bool load_child(void *arg, const char *name, struct error *err)
{
    const struct loading *self = arg;
    if (!index_child(self->directory, name))
        load_entry(index_add_child(self->directory, name), self->fd, name);
    return self->progress.may_continue(self->progress.arg, err);
}

static bool load_children(struct directory *directory, struct progress progress, struct error *err)
{
    AUTO_FD int fd = open_in_layer(layers.lower, directory, err);
    return fd >= 0 && fs_each_name(fd, load_child, &(struct loading){directory, fd, progress}, err);
}

/* Only a partial directory has partial ones below it. */
bool overlay_load_tree(struct directory *directory, struct progress progress, struct error *err)
{
    if (!directory->is_partial)
        return true;
    if (!load_children(directory, progress, err))
        return false;
    TABLE_EACH (struct entry, child, &directory->children)
        if (child->now.type == ENTRY_DIRECTORY &&
            !overlay_load_tree(child->now.directory, progress, err))
            return false;
    directory->is_partial = false;
    return true;
}

/* A file that was copied up still shows the inode number of the lower layer. */
void overlay_note_link(struct root *root, const char *path, uint64_t number)
{
    struct statx upper;
    if (root->entry->now.directory->is_partial &&
        (!status_read(layers.upper, path + 1, &upper) || upper.stx_ino != number))
        root->has_unloaded_links = true;
}

bool overlay_load_links(struct root *root, struct progress progress, struct error *err)
{
    return !root->has_unloaded_links ||
           overlay_load_tree(root->entry->now.directory, progress, err);
}
