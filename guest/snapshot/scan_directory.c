/* Examines a directory, and then what is queued in it. */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/snapshot/overlay.h"
#include "guest/snapshot/private.h"
#include "guest/snapshot/watch.h"
#include "lib/util/text.h"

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

/* The entry that the base has this directory at, if it has been renamed and can be copied. */
static bool find_source(struct scan *scan, const struct look *look, const struct entry **source,
                        struct error *err)
{
    const struct entry *original = look_find_original(scan, look);
    const struct version *base = original ? index_base_of(original) : NULL;
    if (!base || base->type != ENTRY_DIRECTORY || base->directory->is_in_image)
        return true;
    struct progress progress = {scan_continue, scan};
    if (!overlay_load_tree(base->directory, progress, err) ||
        !overlay_load_links(look->root, progress, err))
        return false;
    if (scan_change_path_len(scan, look) + longest_path_below(base->directory) <= MAX_CHANGE_PATH)
        *source = original;
    return true;
}

/* For a directory that is new at its path. Sets `next` to what the worker will have there, but for
 * its attributes. The contents of an earlier one stay, as a copy of a tree often has the same. */
static bool replace_directory(struct scan *scan, struct look *look, struct version *next,
                              struct error *err)
{
    const struct version *now = &look->entry->now;
    const struct entry *source = NULL;
    if (!find_source(scan, look, &source, err))
        return false;
    if (source) {
        AUTO_BUF struct buf path = {0};
        index_change_path(source, &path);
        scan_add(scan, look, (struct change){CHANGE_COPY, .source = path.data});
        next->directory = index_clone_directory(look->entry, index_base_of(source)->directory);
    } else if (now->type == ENTRY_DIRECTORY && !now->directory->is_lower) {
        next->directory = now->directory;
        next->directory->listed_stamp = 0;
    } else {
        if (now->type == ENTRY_DIRECTORY)
            scan_add(scan, look, (struct change){CHANGE_REMOVE});
        next->directory = index_new_directory(look->entry);
    }
    look->marks |= MARK_LOST;
    return true;
}

static bool update_version(struct scan *scan, struct look *look, int fd, struct error *err)
{
    if (!look->entry->parent || look->is_pristine || look_is_unchanged(look))
        return true;
    struct change change = {CHANGE_DIRECTORY};
    if (!look_attributes(scan, look, fd, &change.attributes))
        return error_system(err, "reading %s", scan->path.data);
    const struct version *now = &look->entry->now;
    struct version next = look_version(look, ENTRY_DIRECTORY);
    next.attributes = index_hash_directory(look->entry, change.attributes);
    next.is_unsent = scan->adopts && now->is_unsent;
    if (now->type != ENTRY_DIRECTORY || now->inode != next.inode) {
        if (!replace_directory(scan, look, &next, err))
            return false;
    } else if (now->attributes == next.attributes) {
        look_refresh(look, &next);
        return true;
    } else {
        next.directory = now->directory;
    }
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
    buf_consume(&scan->window, scan->window.len); /* which aligns it */
    char *block = buf_reserve(&scan->window, LIST_BYTES);
    for (ssize_t len; (len = getdents64(fd, block, LIST_BYTES)) != 0;) {
        if (len < 0)
            return errno == ENOENT || error_system(err, "listing %s", scan->path.data);
        for (struct dirent64 *found; len > 0; len -= found->d_reclen, block += found->d_reclen) {
            found = (struct dirent64 *)block;
            if (!text_equal(found->d_name, ".") && !text_equal(found->d_name, ".."))
                index_queue(overlay_add_child(directory, found->d_name), 0);
        }
        block = scan->window.data;
        if (index_entry_count() > MAX_ENTRIES)
            return error_set(err, ERROR_TOO_LARGE, "the sandbox has over %d files", MAX_ENTRIES);
        if (!scan_continue(scan, err))
            return false;
    }
    return true;
}

/* For a directory whose events are incomplete. Of one from the lower layer, only the names in the
 * upper one can have changed. */
static bool list(struct scan *scan, const struct look *look, int fd, struct error *err)
{
    struct directory *directory = look->entry->now.directory;
    uint64_t stamp = status_stamp(&look->status);
    watch_add_cost(directory->children.count + 1);
    bool is_overlay = directory->is_lower || look->image.has_lower_directory;
    AUTO_FD int upper = !is_overlay           ? -1
                        : directory->is_lower ? overlay_open_upper(scan->path.data)
                                              : image_open_upper(scan->path.data);
    if (is_overlay && upper < 0)
        return errno == ENOENT || errno == ENOTDIR
                   ? look_again(scan, look)
                   : error_system(err, "listing %s", scan->path.data);
    watch_add(directory, fd, upper);
    if (directory->listed_stamp == stamp)
        return true;
    look->root->may_have_missed_link = true;
    bool was_empty = !directory->children.count;
    if (!add_names(scan, directory, upper >= 0 ? upper : fd, err) ||
        !scan_queue_image_names(scan, look, fd, err))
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
                        .parent = parent,
                        .marks = entry->marks,
                        .dir = fd,
                        .depth = parent->depth + 1};
    entry->marks = 0;
    if (*fd < 0 && (*fd = open(scan->path.data, DIR_FLAGS)) < 0)
        return look_again(scan, &look);
    size_t parent_len = scan->path.len;
    if (parent_len > 1)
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

/* Nothing can change in a directory of the lower layer until it has been copied up. */
static void check_upper_layer(const struct scan *scan, struct look *look)
{
    struct directory *directory = look->entry->now.directory;
    if (!directory->is_lower || directory->has_upper)
        return;
    AUTO_FD int upper = overlay_open_upper(scan->path.data);
    if (upper < 0 && errno == ENOENT) {
        look->marks = 0;
        return;
    }
    directory->has_upper = true;
    watch_on_attach(directory);
    look->marks |= MARK_LIST;
}

static bool scan_open_directory(struct scan *scan, struct look *look, struct error *err)
{
    AUTO_FD int fd = look->dir ? look_open(look, O_DIRECTORY) : open(scan->path.data, DIR_FLAGS);
    if (fd < 0)
        return look->dir ? look_fail(scan, look, err)
                         : errno == EACCES || error_system(err, "opening %s", scan->path.data);
    if (look->depth > MAX_OPEN_DEPTH)
        fd_close(look->dir);
    if (!update_version(scan, look, fd, err))
        return false;
    look->entry->now.directory->is_in_image = look->image.exists;
    check_upper_layer(scan, look);
    if (look->marks & (MARK_LIST | MARK_LOST) && !list(scan, look, fd, err))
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
