/* Chunks go to packs as they arrive. Nodes stay in a draft and its scratch until the end, so only
 * their last versions are stored, whatever the order of the changes. */
#include "worker/snapshot/tree/tree_editor.h"

#include <string.h>

#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "worker/snapshot/tree/draft.h"
#include "worker/snapshot/tree/extents.h"
#include "worker/snapshot/tree/pair_walk.h"
#include "worker/snapshot/tree/persist.h"

#define CHANGES_PER_REPORT 16
#define MAX_CHANGES_PER_ENTRY 16 /* on average; a stream cannot go on for ever */
#define MAX_METADATA_PER_ENTRY KIB
#define MIN_METADATA_BYTES (64 * MIB)
#define MAX_LIMIT (1LL << 48)

static const char *const roots[] = {"workspace", "tmp", ROOTFS, NULL};

struct tree_editor {
    struct file_tree base;
    struct tree_limits limits;
    struct scratch scratch;
    struct pack_reader reader;
    struct pack_writer writer;
    struct piece_index index;
    struct draft old; /* the base, which it only reads */
    struct draft new;

    char *file_path; /* between CHANGE_FILE and CHANGE_FILE_END */
    struct item file;
    char file_xattrs[MAX_INLINE_BYTES];
    struct extent_builder extents;

    int64_t changes;
    int64_t entry_changes;
    int64_t data_bytes;
    int64_t value_bytes; /* of xattrs and targets that it has stored as chunks */
    bool is_entry_made;
};

struct tree_editor *tree_editor_new(const struct repo *repo, const struct file_tree *base,
                                    struct pack_id entry, struct tree_limits limits)
{
    struct tree_editor *editor = mem_alloc(sizeof *editor);
    limits.max_bytes = MIN(limits.max_bytes, MAX_LIMIT);
    limits.max_entries = MIN(limits.max_entries, MAX_LIMIT);
    int64_t max_metadata =
        MIN_METADATA_BYTES + limits.max_entries * MAX_METADATA_PER_ENTRY + limits.max_bytes / 8;
    editor->base = *base;
    editor->limits = limits;
    editor->scratch = (struct scratch){repo->store, max_metadata};
    editor->reader = (struct pack_reader){repo, &editor->scratch};
    editor->writer = (struct pack_writer){repo, entry, persist_choose_level(base)};
    editor->index.store = repo->store;
    editor->old = (struct draft){&editor->reader, item_of_tree(base)};
    editor->new = editor->old;
    editor->extents = (struct extent_builder){&editor->index, &editor->scratch};
    return editor;
}

static bool fail_bytes(const struct tree_editor *editor, struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE, "the files hold over %lld bytes",
                     (long long)editor->limits.max_bytes);
}

static bool fail_missing(const char *path, struct error *err)
{
    return error_set(err, ERROR_CONFLICT, "a change needs /%.200s, which is not saved", path);
}

static bool store_chunk(struct tree_editor *editor, struct bytes data, struct value *value,
                        struct error *err)
{
    struct indexed chunk = {0};
    piece_hash(&editor->writer.codec, data, chunk.ref.digest);
    if (!piece_index_find(&editor->index, INDEX_CHUNK, &chunk, err))
        return false;
    chunk.size = (uint32_t)data.len;
    if (!chunk.ref.length &&
        !(pack_writer_add(&editor->writer, PIECE_CHUNK, data, &chunk.ref, err) &&
          piece_index_add(&editor->index, INDEX_CHUNK, &chunk, err)))
        return false;
    *value = (struct value){(int64_t)data.len, .ref = chunk.ref};
    return true;
}

/* A short value borrows `data`. */
static bool make_value(struct tree_editor *editor, struct bytes data, struct value *value,
                       struct error *err)
{
    if (data.len <= MAX_INLINE_BYTES) {
        *value = (struct value){(int64_t)data.len, data.len ? data.data : NULL};
        return true;
    }
    int64_t before = editor->writer.added_bytes;
    if (!store_chunk(editor, data, value, err))
        return false;
    editor->value_bytes += editor->writer.added_bytes - before;
    return editor->value_bytes <= editor->scratch.max_bytes ||
           error_set(err, ERROR_TOO_LARGE, "extended attributes and links take over %lld MiB",
                     editor->scratch.max_bytes / MIB);
}

/* Makes the pieces that the base has at a path available for reuse. */
static bool index_base(struct tree_editor *editor, const char *path, struct error *err)
{
    const struct item *entry;
    return draft_find(&editor->old, path, &entry, err) &&
           (!entry || extents_index(&editor->reader, entry, &editor->index, err));
}

static bool set_attributes(struct tree_editor *editor, struct item *entry,
                           const struct change *change, struct error *err)
{
    const struct attributes *attributes = &change->attributes;
    entry->mode = attributes->mode;
    entry->mtime = attributes->mtime;
    entry->mtime_ns = attributes->mtime_ns;
    entry->owner = attributes->owner;
    entry->is_in_image = attributes->is_in_image;
    entry->has_image_access = attributes->has_image_access;
    uint64_t link_id = entry->kind == ITEM_DIRECTORY ? 0 : attributes->link_id;
    entry->is_alias = entry->is_alias && link_id == entry->link_id;
    entry->link_id = link_id;
    return (attributes->xattrs.len <= MAX_INLINE_BYTES || index_base(editor, change->path, err)) &&
           make_value(editor, attributes->xattrs, &entry->xattrs, err);
}

/* For all but copies of directories. What is there stays if it is equal. */
static bool put_entry(struct tree_editor *editor, const char *path, const struct item *entry,
                      struct error *err)
{
    const struct item *present;
    return draft_find(&editor->new, path, &present, err) &&
           ((present && item_is_equal(present, entry)) ||
            draft_put(&editor->new, path, entry, err));
}

static bool change_attributes(struct tree_editor *editor, const struct change *change,
                              struct error *err)
{
    const struct item *present;
    if (!draft_find(&editor->new, change->path, &present, err))
        return false;
    bool is_kept = present && present->kind != ITEM_WHITEOUT &&
                   (change->kind == CHANGE_ATTRIBUTES || item_is_directory(present));
    if (!is_kept && change->kind == CHANGE_ATTRIBUTES)
        return fail_missing(change->path, err);
    struct item entry = is_kept ? *present : (struct item){ITEM_DIRECTORY};
    return set_attributes(editor, &entry, change, err) &&
           put_entry(editor, change->path, &entry, err);
}

static bool make_special(struct tree_editor *editor, const struct change *change, struct error *err)
{
    struct item entry = {change->kind == CHANGE_FIFO ? ITEM_FIFO : ITEM_SYMLINK};
    return (entry.kind == ITEM_FIFO ||
            (index_base(editor, change->path, err) &&
             make_value(editor, bytes_of(change->source), &entry.body, err))) &&
           set_attributes(editor, &entry, change, err) &&
           put_entry(editor, change->path, &entry, err);
}

/* A tar does not say that a file has other names until they come, so it gets its link_id here. */
static bool make_hardlink(struct tree_editor *editor, const struct change *change,
                          struct error *err)
{
    const struct item *source;
    if (!draft_find(&editor->new, change->source, &source, err))
        return false;
    if (!source || item_is_directory(source) || source->kind == ITEM_WHITEOUT)
        return fail_missing(change->source, err);
    struct item entry = *source;
    if (!entry.link_id) {
        entry.link_id = token_number() | 1;
        if (!draft_put(&editor->new, change->source, &entry, err))
            return false;
    }
    entry.is_alias = true;
    return put_entry(editor, change->path, &entry, err);
}

static bool copy_from_base(struct tree_editor *editor, const struct change *change,
                           struct error *err)
{
    const struct item *source;
    if (!draft_find(&editor->old, change->source, &source, err))
        return false;
    if (!source || !item_is_entry(source))
        return fail_missing(change->source, err);
    if (path_below(change->source, ROOTFS) && !path_below(change->path, ROOTFS))
        return error_set(err, ERROR_CONFLICT, "a copy would take whiteouts out of " ROOTFS);
    if ((int64_t)strlen(change->path) + source->below.path_bytes > MAX_CHANGE_PATH)
        return error_set(err, ERROR_TOO_LARGE, "a path below /%.200s is over %d bytes long",
                         change->path, MAX_CHANGE_PATH);
    struct item entry = *source;
    entry.loaded = NULL;
    return draft_put(&editor->new, change->path, &entry, err);
}

static bool begin_file(struct tree_editor *editor, const struct change *change, struct error *err)
{
    struct item *file = &editor->file;
    *file = (struct item){ITEM_FILE};
    mem_set(&editor->file_path, change->path);
    if (!index_base(editor, change->path, err) ||
        (change->source && *change->source && !index_base(editor, change->source, err)) ||
        !set_attributes(editor, file, change, err))
        return false;
    if (file->xattrs.data)
        file->xattrs.data =
            memcpy(editor->file_xattrs, file->xattrs.data, (size_t)file->xattrs.size);
    return true;
}

static bool add_data(struct tree_editor *editor, struct bytes data, struct error *err)
{
    struct value chunk;
    editor->data_bytes += (int64_t)data.len;
    if (editor->data_bytes > editor->limits.max_bytes)
        return fail_bytes(editor, err);
    return store_chunk(editor, data, &chunk, err) &&
           extent_builder_add(&editor->extents, chunk, err);
}

static bool reuse_chunk(struct tree_editor *editor, const struct change *change, struct error *err)
{
    struct indexed chunk = {0};
    memcpy(chunk.ref.digest, change->digest, DIGEST_BYTES);
    if (!piece_index_find(&editor->index, INDEX_CHUNK, &chunk, err))
        return false;
    if (!chunk.ref.length || chunk.size != change->length)
        return error_set(err, ERROR_CONFLICT, "/%.200s reuses a chunk that is not saved",
                         editor->file_path);
    return extent_builder_add(&editor->extents, (struct value){chunk.size, .ref = chunk.ref}, err);
}

static bool change_root(struct tree_editor *editor, const struct change *change, struct error *err)
{
    if (change->kind == CHANGE_REMOVE)
        return draft_remove(&editor->new, change->path, err);
    return change->kind == CHANGE_DIRECTORY || change->kind == CHANGE_ATTRIBUTES ||
           error_set(err, ERROR_CONFLICT, "/%s must be a directory", change->path);
}

static bool change_entry(struct tree_editor *editor, const struct change *change, struct error *err)
{
    AUTO_FREE char *root = mem_strndup(change->path, strcspn(change->path, "/"));
    if (!text_in(root, roots))
        return error_set(err, ERROR_CONFLICT, "/%s is not among the directories to save", root);
    if (++editor->entry_changes / MAX_CHANGES_PER_ENTRY >
        editor->limits.max_entries + editor->base.entries)
        return error_set(err, ERROR_TOO_LARGE, "there are over %lld files",
                         (long long)editor->limits.max_entries);
    if (!draft_trim(&editor->old, err) || !draft_trim(&editor->new, err))
        return false;
    if (text_equal(change->path, root))
        return change_root(editor, change, err);
    switch (change->kind) {
    case CHANGE_SYMLINK:
    case CHANGE_FIFO:
        return make_special(editor, change, err);
    case CHANGE_HARDLINK:
        return make_hardlink(editor, change, err);
    case CHANGE_REMOVE:
        return draft_remove(&editor->new, change->path, err);
    case CHANGE_WHITEOUT:
        return put_entry(editor, change->path, &(struct item){ITEM_WHITEOUT, .is_in_image = true},
                         err);
    case CHANGE_COPY:
        return copy_from_base(editor, change, err);
    case CHANGE_FILE:
        return begin_file(editor, change, err);
    default:
        return change_attributes(editor, change, err);
    }
}

static bool take_change(void *arg, const struct change *change, struct error *err)
{
    struct tree_editor *editor = arg;
    bool must_report = editor->changes++ % CHANGES_PER_REPORT == 0 ||
                       change->kind == CHANGE_PROGRESS || change->data.len >= 16 * KIB;
    if (must_report && !repo_report_progress(editor->reader.repo, err))
        return false;
    switch (change->kind) {
    case CHANGE_END:
    case CHANGE_PROGRESS:
        return true;
    case CHANGE_DATA:
        return add_data(editor, change->data, err);
    case CHANGE_HOLE:
        return extent_builder_add(&editor->extents, (struct value){change->length}, err);
    case CHANGE_REUSE:
        return reuse_chunk(editor, change, err);
    case CHANGE_FILE_END:
        return extent_builder_finish(&editor->extents, &editor->file, err) &&
               put_entry(editor, editor->file_path, &editor->file, err);
    default:
        return change_entry(editor, change, err);
    }
}

struct change_sink tree_editor_sink(struct tree_editor *editor)
{
    return (struct change_sink){take_change, editor};
}

/* Only the result counts: a rename is a copy, and then a removal. A tree that is past a limit
 * already, as after that was lowered, may change as long as it does not grow. */
static bool check_limits(const struct tree_editor *editor, struct error *err)
{
    const struct totals *totals = &editor->new.top.below;
    if (totals->entries > MAX(editor->limits.max_entries, editor->base.entries))
        return error_set(err, ERROR_TOO_LARGE, "there are over %lld files",
                         (long long)editor->limits.max_entries);
    bool has_overflowed = totals->disk_bytes == MAX_TOTAL || totals->stored_bytes == MAX_TOTAL;
    return (totals->bytes <= MAX(editor->limits.max_bytes, editor->base.bytes) &&
            !has_overflowed) ||
           fail_bytes(editor, err);
}

bool tree_editor_finish(struct tree_editor *editor, struct file_tree *tree, struct error *err)
{
    const struct item *top = &editor->new.top;
    const struct item *rootfs;
    bool is_base;
    draft_free(&editor->old);
    piece_index_free(&editor->index);
    if (!draft_spill(&editor->new, err) ||
        !pair_walk_compare(&editor->reader, editor->old.top, *top, &is_base, err))
        return false;
    if (is_base || !top->has_node) {
        pack_writer_discard(&editor->writer);
        *tree = is_base ? editor->base : (struct file_tree){0};
        return true;
    }
    if (!check_limits(editor, err) || !draft_find(&editor->new, ROOTFS, &rootfs, err))
        return false;
    bool has_rootfs = rootfs;
    if (!persist_tree(&editor->reader, &editor->writer, &editor->base, *top, tree, err))
        return false;
    tree->has_rootfs = has_rootfs;
    return pack_writer_flush(&editor->writer, err);
}

int64_t tree_editor_added_bytes(const struct tree_editor *editor)
{
    return editor->writer.added_bytes;
}

void tree_editor_make_entry(struct tree_editor *editor, struct bytes header, struct buf *out)
{
    if (editor) {
        editor->is_entry_made = true;
        pack_writer_make_entry(&editor->writer, header, out);
        return;
    }
    struct pack_writer empty = {0};
    pack_writer_make_entry(&empty, header, out);
    pack_writer_free(&empty);
}

void tree_editor_cleanup(struct tree_editor **slot)
{
    AUTO_FREE struct tree_editor *editor = STEAL(*slot);
    if (!editor)
        return;
    if (!editor->is_entry_made)
        pack_writer_discard(&editor->writer);
    pack_writer_free(&editor->writer);
    pack_reader_free(&editor->reader);
    scratch_free(&editor->scratch);
    piece_index_free(&editor->index);
    draft_free(&editor->old);
    draft_free(&editor->new);
    extent_builder_free(&editor->extents);
    free(editor->file_path);
}
