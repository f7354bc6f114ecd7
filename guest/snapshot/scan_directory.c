/* Examines a directory, and then what is queued in it. */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/snapshot/private.h"
#include "guest/snapshot/watch.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define MAX_OPEN_DEPTH 32 /* deeper directories are closed while their children are scanned */
#define LIST_BYTES ((size_t)(32 * KIB))
#define MAX_ENTRIES 8000000

static size_t longest_path_below(const struct directory *directory)
{
    size_t longest = 0;
    TABLE_EACH (struct entry, child, &directory->children) {
        const struct version *base = index_base_of(child);
        size_t below =
            base && base->type == ENTRY_DIRECTORY ? longest_path_below(base->directory) : 0;
        longest = MAX(longest, base ? 1 + strlen(child->name) + below : 0);
    }
    return longest;
}

/* If the base has this directory elsewhere, copies it. Returns the clone, or NULL. */
static struct directory *copy_if_renamed(struct scan *scan, const struct look *look,
                                         uint64_t *attributes)
{
    const struct entry *source = index_find_in_base(look->inode, status_birth(&look->status));
    const struct version *base = source ? index_base_of(source) : NULL;
    if (!base || base->type != ENTRY_DIRECTORY ||
        scan->path.len - 1 + longest_path_below(base->directory) > MAX_CHANGE_PATH)
        return NULL;
    AUTO_BUF struct buf path = {0};
    index_path(source, &path);
    scan_add(scan, look, (struct change){CHANGE_COPY, .source = path.data + 1});
    *attributes = base->attributes;
    return index_clone_directory(look->entry, base->directory);
}

/* TMP_DIR comes and goes in OWN_DIR, whose time therefore does not count. */
static uint64_t hash_attributes(const struct scan *scan, struct attributes attributes)
{
    if (text_equal(scan->path.data, WORKSPACE "/" OWN_DIR))
        attributes.mtime = attributes.mtime_ns = 0;
    return status_hash_attributes(&attributes);
}

static bool update_version(struct scan *scan, struct look *look, int fd, struct error *err)
{
    if (!look->entry->parent || look_is_unchanged(look))
        return true;
    struct change change = {CHANGE_DIRECTORY};
    if (!status_attributes(&look->status, fd, &scan->xattrs, &change.attributes))
        return error_system(err, "reading %s", scan->path.data);
    const struct version *now = &look->entry->now;
    struct version next = look_version(look, ENTRY_DIRECTORY);
    next.attributes = hash_attributes(scan, change.attributes);
    next.is_unsent = scan->adopts && now->is_unsent;
    bool was_directory = now->type == ENTRY_DIRECTORY;
    bool is_same = was_directory && now->inode == next.inode;
    if (is_same && now->attributes == next.attributes) {
        look_refresh(look, &next);
        return true;
    }
    uint64_t sent_attributes = was_directory ? now->attributes : 0;
    if (!is_same)
        look->marks |= MARK_LOST;
    if (!is_same && !scan->adopts)
        next.directory = copy_if_renamed(scan, look, &sent_attributes);
    if (!next.directory)
        next.directory = was_directory ? now->directory : index_new_directory(look->entry);
    if (!is_same)
        next.directory->listed_stamp = 0;
    if (sent_attributes != next.attributes)
        scan_add(scan, look, change);
    return scan_apply(scan, look, next, err);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct entry *const *)a)->name, (*(struct entry *const *)b)->name);
}

/* The worker then packs files in the order in which a restore reads them. */
static void sort_queue(struct directory *directory)
{
    AUTO_FREE struct entry **entries = mem_resize(NULL, directory->children.count * sizeof(void *));
    size_t count = 0;
    for (struct entry *entry = STEAL(directory->queue); entry; entry = entry->next_queued)
        entries[count++] = entry;
    qsort(entries, count, sizeof(void *), compare_names);
    while (count-- > 0) {
        entries[count]->next_queued = directory->queue;
        directory->queue = entries[count];
    }
}

static bool add_names(struct scan *scan, struct directory *directory, int fd, struct error *err)
{
    buf_truncate(&scan->window, 0);
    char *block = buf_reserve(&scan->window, LIST_BYTES);
    for (ssize_t len; (len = getdents64(fd, block, LIST_BYTES)) != 0;) {
        if (len < 0)
            return errno == ENOENT || error_system(err, "listing %s", scan->path.data);
        for (struct dirent64 *found; len > 0; len -= found->d_reclen, block += found->d_reclen) {
            found = (struct dirent64 *)block;
            if (!text_equal(found->d_name, ".") && !text_equal(found->d_name, ".."))
                index_queue(index_add_child(directory, found->d_name), 0);
        }
        block = scan->window.data;
        if (index_entry_count() > MAX_ENTRIES)
            return error_set(err, ERROR_TOO_LARGE, "the sandbox has over %d files", MAX_ENTRIES);
        if (!scan_continue(scan, err))
            return false;
    }
    return true;
}

/* For a directory whose events are incomplete. */
static bool list(struct scan *scan, const struct look *look, int fd, struct error *err)
{
    struct directory *directory = look->entry->now.directory;
    uint64_t stamp = status_stamp(&look->status);
    watch_add_cost(directory->children.count + 1);
    watch_add(directory, fd);
    if (directory->listed_stamp == stamp)
        return true;
    look->root->may_hide_changes = true;
    bool was_empty = !directory->children.count;
    if (!add_names(scan, directory, fd, err))
        return false;
    if (was_empty)
        sort_queue(directory);
    directory->listed_stamp = look->is_recent ? 0 : stamp;
    return true;
}

static void queue_children(const struct scan *scan, const struct look *look)
{
    struct directory *directory = look->entry->now.directory;
    bool has_lost_events = look->marks & (MARK_LIST | MARK_LOST);
    bool was_walked = directory->walked_round == scan->round.number;
    unsigned file_marks = has_lost_events && !look->root->has_mapping_times ? MARK_READ : 0;
    TABLE_EACH (struct entry, child, &directory->children) {
        if (child->now.type == ENTRY_DIRECTORY)
            index_queue(child, look->marks & (MARK_WALK | MARK_LOST));
        else if (has_lost_events || !was_walked)
            index_queue(child, file_marks);
    }
    look->root->walked_directories += !was_walked;
    directory->walked_round = scan->round.number;
}

static bool scan_child(struct scan *scan, const struct look *parent, struct entry *entry, int *fd,
                       struct error *err)
{
    struct look look = {.entry = entry,
                        .root = parent->root,
                        .marks = entry->marks,
                        .dir = fd,
                        .depth = parent->depth + 1};
    entry->marks = 0;
    if (*fd < 0 && (*fd = open(scan->path.data, DIR_FLAGS)) < 0)
        return look_again(scan, &look);
    size_t parent_len = scan->path.len;
    buf_add_char(&scan->path, '/');
    buf_add_text(&scan->path, entry->name);
    bool is_done = scan_continue(scan, err) && scan_entry(scan, &look, err);
    buf_truncate(&scan->path, parent_len);
    if (!is_done)
        index_mark(entry, look.marks);
    index_prune(entry);
    return is_done;
}

static bool scan_queue(struct scan *scan, const struct look *look, int *fd, struct error *err)
{
    bool is_done = true;
    for (struct entry *entry = STEAL(look->entry->now.directory->queue), *next; entry;
         entry = next) {
        next = entry->next_queued;
        if (is_done) {
            is_done = scan_child(scan, look, entry, fd, err);
        } else {
            unsigned marks = entry->marks;
            entry->marks = 0;
            index_queue(entry, marks);
        }
    }
    return is_done;
}

/* Its children were examined after it. Unless it is still the same, they may be from later. */
static void check_afterwards(struct scan *scan, const struct look *look)
{
    struct statx after;
    bool is_readable = look->entry->parent
                           ? status_read(AT_FDCWD, scan->path.data, &after)
                           : !statx(AT_FDCWD, scan->path.data, 0, STATX_ALL, &after);
    if (!is_readable || after.stx_ino != look->status.stx_ino ||
        status_stamp(&after) != status_stamp(&look->status))
        look_again(scan, look);
}

static bool scan_open_directory(struct scan *scan, struct look *look, struct error *err)
{
    AUTO_FD int fd = look->dir ? openat(*look->dir, look->entry->name, DIR_FLAGS | O_NOFOLLOW)
                               : open(scan->path.data, DIR_FLAGS);
    if (fd < 0)
        return look->dir ? look_fail(scan, look, err)
                         : errno == EACCES || error_system(err, "opening %s", scan->path.data);
    if (look->depth > MAX_OPEN_DEPTH)
        fd_close(look->dir);
    if (!update_version(scan, look, fd, err) ||
        (look->marks & (MARK_LIST | MARK_LOST) && !list(scan, look, fd, err)))
        return false;
    if (look->marks & (MARK_LIST | MARK_WALK | MARK_LOST))
        queue_children(scan, look);
    look->marks = 0;
    return scan_queue(scan, look, &fd, err);
}

bool scan_directory(struct scan *scan, struct look *look, struct error *err)
{
    enum access access = access_unlock(scan, look);
    if (access == ACCESS_DEFERRED)
        return look_again(scan, look);
    bool is_done = scan_open_directory(scan, look, err);
    if (access == ACCESS_UNLOCKED)
        access_relock(scan, look);
    else if (is_done && scan_may_be_disturbed(scan))
        check_afterwards(scan, look);
    return is_done;
}
