/* Turns the difference between two trees into the changes of a restore. */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/snapshot/tree/extents.h"
#include "worker/snapshot/tree/links.h"
#include "worker/snapshot/tree/pair_walk.h"

#define MAX_SILENCE_MS 1000

struct sender {
    struct pack_reader reader;
    struct item from;
    struct item to;
    struct change_sink sink;
    bool skips_rootfs;
    int64_t progress_ms;
    struct memo link_names; /* those that the receiver has by now */
    bool has_unchanged_names;
    struct buf data;
};

static void sender_free(struct sender *sender)
{
    pack_reader_free(&sender->reader);
    memo_free(&sender->link_names);
    buf_free(&sender->data);
}

static bool emit(struct sender *sender, struct change change, struct error *err)
{
    return sender->sink.take(sender->sink.arg, &change, err);
}

/* Also when changes were sent meanwhile, as they may be too few to leave the sink's buffer. */
static bool keep_alive(struct sender *sender, struct error *err)
{
    if (clock_ms() - sender->progress_ms < MAX_SILENCE_MS)
        return true;
    sender->progress_ms = clock_ms();
    return repo_report_progress(sender->reader.repo, err) &&
           emit(sender, (struct change){CHANGE_PROGRESS}, err);
}

static bool emit_entry(struct sender *sender, enum change_kind kind, const char *path,
                       const char *source, const struct item *entry, struct error *err)
{
    AUTO_BUF struct buf xattrs = {0};
    if (entry->xattrs.size && !value_read(&sender->reader, &entry->xattrs, &xattrs, err))
        return false;
    struct attributes attributes = {.mode = entry->mode,
                                    .mtime = entry->mtime,
                                    .mtime_ns = entry->mtime_ns,
                                    .link_id = entry->link_id,
                                    .xattrs = buf_bytes(&xattrs),
                                    .owner = entry->owner,
                                    .is_in_image = entry->is_in_image,
                                    .has_image_access = entry->has_image_access};
    return emit(sender, (struct change){kind, path, source, attributes}, err);
}

static bool send_extent(struct sender *sender, const struct item *extent, bool is_there,
                        struct error *err)
{
    const struct value *body = &extent->body;
    if (extent->kind == ITEM_HOLE)
        return emit(sender, (struct change){CHANGE_HOLE, .length = body->size}, err);
    struct change change = {CHANGE_REUSE, .length = body->size, .digest = body->ref.digest};
    if (is_there)
        return emit(sender, change, err);
    buf_truncate(&sender->data, 0);
    if (!value_read(&sender->reader, body, &sender->data, err))
        return false;
    change =
        (struct change){CHANGE_DATA, .data = buf_bytes(&sender->data), .digest = change.digest};
    return emit(sender, change, err);
}

/* The receiver changes the file in place if there is an `old` one. */
static bool send_file(struct sender *sender, const char *path, const struct item *old,
                      const struct item *file, struct error *err)
{
    AUTO_EXTENT_CURSOR struct extent_cursor had = {&sender->reader, old};
    AUTO_EXTENT_CURSOR struct extent_cursor has = {&sender->reader, file};
    if (!emit_entry(sender, CHANGE_FILE, path, old ? path : "", file, err) ||
        (old && !extent_cursor_next(&had, err)))
        return false;
    while (extent_cursor_next(&has, err)) {
        if (!has.extent)
            return emit(sender, (struct change){CHANGE_FILE_END}, err);
        while (had.extent && had.offset < has.offset)
            if (!extent_cursor_next(&had, err))
                return false;
        bool is_there = had.extent && had.offset == has.offset &&
                        value_is_equal(&had.extent->body, &has.extent->body);
        if (!send_extent(sender, has.extent, is_there, err) || !keep_alive(sender, err))
            return false;
    }
    return false;
}

/* The receiver has these all along, so a new name anywhere in the tree can link to them. */
static bool note_unchanged_names(struct sender *sender, struct error *err)
{
    AUTO_PAIR_WALK struct pair_walk walk = {&sender->reader, .finds_links = true};
    sender->has_unchanged_names = true;
    if (!sender->from.has_node)
        return true;
    if (!pair_walk_start(&walk, sender->from, sender->to, err))
        return false;
    while (pair_walk_next(&walk, err) && keep_alive(sender, err)) {
        if (!walk.from && !walk.to)
            return true;
        if (!walk.from || !walk.to)
            continue;
        AUTO_BUF struct buf earlier = {0};
        if (walk.to->link_id && item_is_equal(walk.from, walk.to) &&
            !links_find_or_add(&sender->link_names, walk.to, walk.path.data, &earlier, err))
            return false;
        if (walk.from->below.linked && walk.to->below.linked && !pair_walk_enter(&walk, err))
            return false;
    }
    return false;
}

/* `old` is NULL or of the same kind. A file that has other names must get a new inode. */
static bool send_leaf(struct sender *sender, const char *path, const struct item *old,
                      const struct item *entry, struct error *err)
{
    AUTO_BUF struct buf source = {0};
    if (entry->link_id && ((!sender->has_unchanged_names && !note_unchanged_names(sender, err)) ||
                           !links_find_or_add(&sender->link_names, entry, path, &source, err)))
        return false;
    if (source.len)
        return emit(sender, (struct change){CHANGE_HARDLINK, path, source.data}, err);
    if (entry->kind == ITEM_WHITEOUT)
        return emit(sender, (struct change){CHANGE_WHITEOUT, path}, err);
    if (entry->kind == ITEM_FIFO)
        return emit_entry(sender, CHANGE_FIFO, path, NULL, entry, err);
    if (entry->kind == ITEM_SYMLINK)
        return value_read(&sender->reader, &entry->body, &source, err) &&
               emit_entry(sender, CHANGE_SYMLINK, path, source.data, entry, err);
    bool keeps_inode = old && !old->link_id && !entry->link_id;
    if (keeps_inode && item_has_same_content(old, entry))
        return emit_entry(sender, CHANGE_ATTRIBUTES, path, NULL, entry, err);
    bool has_chunks_to_reuse = keeps_inode && (old->has_node || entry->has_node);
    return send_file(sender, path, has_chunks_to_reuse ? old : NULL, entry, err);
}

static bool send_pair(struct sender *sender, struct pair_walk *walk, struct error *err)
{
    const char *path = walk->path.data;
    const struct item *old = walk->from;
    const struct item *entry = walk->to;
    if ((entry ? entry : old)->kind == ITEM_ROOT)
        return (sender->skips_rootfs && text_equal(path, ROOTFS)) || pair_walk_enter(walk, err);
    if (old && (!entry || old->kind != entry->kind)) {
        if (!emit(sender, (struct change){CHANGE_REMOVE, path}, err))
            return false;
        old = NULL;
    }
    if (!entry)
        return true;
    bool is_equal = old && item_is_equal(old, entry);
    if (entry->kind != ITEM_DIRECTORY)
        return is_equal || send_leaf(sender, path, old, entry, err);
    return (is_equal && item_has_same_node(old, entry)) ||
           (emit_entry(sender, CHANGE_DIRECTORY, path, NULL, entry, err) &&
            pair_walk_enter(walk, err));
}

static bool send_tree(const struct repo *repo, const struct file_tree *from,
                      const struct file_tree *to, struct change_sink sink, bool skips_rootfs,
                      struct error *err)
{
    CLEANUP(sender_free)
    struct sender sender = {
        .reader = {repo},
        .from = item_of_tree(from),
        .to = item_of_tree(to),
        .sink = sink,
        .skips_rootfs = skips_rootfs,
        .progress_ms = clock_ms(),
        .link_names = memo_make(repo->store),
    };
    AUTO_PAIR_WALK struct pair_walk walk = {&sender.reader};
    if (!pair_walk_start(&walk, sender.from, sender.to, err))
        return false;
    while (pair_walk_next(&walk, err)) {
        if (!walk.from && !walk.to)
            return true;
        if (!send_pair(&sender, &walk, err) || !keep_alive(&sender, err))
            return false;
    }
    return false;
}

bool file_tree_send(const struct repo *repo, const struct file_tree *from,
                    const struct file_tree *to, struct change_sink sink, struct error *err)
{
    return send_tree(repo, from, to, sink, false, err);
}

bool file_tree_send_without_rootfs(const struct repo *repo, const struct file_tree *from,
                                   const struct file_tree *to, struct change_sink sink,
                                   struct error *err)
{
    return send_tree(repo, from, to, sink, true, err);
}
