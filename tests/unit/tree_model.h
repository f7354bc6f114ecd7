/* A model of a tree of files: a sorted list of paths. It takes the changes of saves, and those of
 * restores, which it checks as strictly as a guest could. */
#pragma once

#include <assert.h>

#include "lib/util/text.h"
#include "tests/unit/tree_fixture.h"

struct extent {
    int64_t length;
    unsigned char digest[DIGEST_BYTES]; /* zeros for a hole */
};

/* Its bytes are never changed or freed before the test ends, so copies share them. */
struct file {
    const char *path;
    enum change_kind kind;
    struct attributes attributes;
    struct bytes content; /* a target, or an array of extents */
    uint64_t inode;
};

struct model {
    struct file *files; /* in the order of a depth-first walk */
    size_t count;
    bool is_restoring;
    const struct model *base;
    struct file open;
    struct buf extents;
};

static struct {
    char **items;
    size_t count;
} kept;

static uint64_t last_inode;

static inline struct bytes keep(struct bytes data)
{
    char *copy = mem_alloc(data.len + 1);
    kept.items = mem_grow(kept.items, kept.count, sizeof copy);
    kept.items[kept.count++] = copy;
    return (struct bytes){data.len ? memcpy(copy, data.data, data.len) : copy, data.len};
}

static inline int compare_paths(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    int left = *a == '/' ? 1 : *a ? (unsigned char)*a + 1 : 0;
    int right = *b == '/' ? 1 : *b ? (unsigned char)*b + 1 : 0;
    return left - right;
}

static inline size_t model_search(const struct model *model, const char *path)
{
    assert(model->files || !model->count);
    size_t low = 0;
    for (size_t high = model->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare_paths(model->files[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static inline struct file *model_find(const struct model *model, const char *path)
{
    size_t index = model_search(model, path);
    return index < model->count && text_equal(model->files[index].path, path) ? &model->files[index]
                                                                              : NULL;
}

static inline void model_remove(struct model *model, const char *path)
{
    size_t first = model_search(model, path);
    size_t end = first;
    while (end < model->count && path_below(model->files[end].path, path))
        end++;
    if (end > first)
        memmove(&model->files[first], &model->files[end],
                (model->count - end) * sizeof(struct file));
    model->count -= end - first;
}

static inline void model_put(struct model *model, const char *path, struct file file)
{
    AUTO_FREE char *parent = path_parent(path);
    const struct file *directory = model_find(model, parent);
    EXPECT(!strchr(parent, '/') || (directory && directory->kind == CHANGE_DIRECTORY));
    model_remove(model, path);
    size_t index = model_search(model, path);
    model->files = mem_grow(model->files, model->count, sizeof file);
    memmove(&model->files[index + 1], &model->files[index], (model->count++ - index) * sizeof file);
    file.path = keep(bytes_of(path)).data;
    model->files[index] = file;
}

static inline struct model model_clone(const struct model *model)
{
    struct model clone = {0};
    for (; clone.count < model->count; clone.count++) {
        clone.files = mem_grow(clone.files, clone.count, sizeof(struct file));
        clone.files[clone.count] = model->files[clone.count];
    }
    return clone;
}

static inline void model_free(struct model *model)
{
    free(model->files);
    buf_free(&model->extents);
}

static inline const struct extent *extents_of(const struct file *file, size_t *count)
{
    *count = file->kind == CHANGE_FILE ? file->content.len / sizeof(struct extent) : 0;
    return (const struct extent *)file->content.data;
}

static inline bool is_hole(const struct extent *extent)
{
    return memcmp(extent->digest, (unsigned char[DIGEST_BYTES]){0}, DIGEST_BYTES) == 0;
}

static inline int64_t size_of(const struct file *file)
{
    size_t count;
    const struct extent *extents = extents_of(file, &count);
    int64_t size = file->kind == CHANGE_SYMLINK ? (int64_t)file->content.len : 0;
    for (size_t i = 0; i < count; i++)
        size += extents[i].length;
    return size;
}

static inline bool has_same_time(const struct file *a, const struct file *b)
{
    return a->attributes.mtime == b->attributes.mtime &&
           a->attributes.mtime_ns == b->attributes.mtime_ns;
}

static inline bool looks_same(const struct file *a, const struct file *b)
{
    return a->kind == b->kind && a->attributes.mode == b->attributes.mode &&
           bytes_equal(a->attributes.xattrs, b->attributes.xattrs) &&
           bytes_equal(a->content, b->content) &&
           (!a->attributes.link_id == !b->attributes.link_id || has_same_time(a, b));
}

static inline bool is_same_file(const struct file *a, const struct file *b)
{
    return looks_same(a, b) && has_same_time(a, b) &&
           a->attributes.link_id == b->attributes.link_id;
}

static inline void expect_one_name(const struct model *model, const struct file *file)
{
    EXPECT(file);
    for (size_t i = 0; model->is_restoring && i < model->count; i++)
        EXPECT(&model->files[i] == file || model->files[i].inode != file->inode);
}

static inline void expect_in_place(const struct model *model, const struct extent *extent)
{
    struct file written = {.kind = CHANGE_FILE, .content = buf_bytes(&model->extents)};
    int64_t offset = size_of(&written);
    size_t count;
    const struct extent *old = extents_of(&model->open, &count);
    for (; count && offset > 0; count--)
        offset -= old++->length;
    EXPECT(count && !offset && memcmp(old, extent, sizeof *extent) == 0);
}

static inline void model_add_extent(struct model *model, const struct change *change)
{
    struct extent extent = {change->length + (int64_t)change->data.len};
    if (change->kind == CHANGE_DATA)
        hash(change->data, extent.digest);
    if (change->kind == CHANGE_DATA && model->is_restoring)
        EXPECT(memcmp(extent.digest, change->digest, DIGEST_BYTES) == 0);
    if (change->kind == CHANGE_REUSE)
        memcpy(extent.digest, change->digest, DIGEST_BYTES);
    if (change->kind == CHANGE_REUSE && model->is_restoring)
        expect_in_place(model, &extent);
    struct extent *last =
        model->extents.len ? (struct extent *)(model->extents.data + model->extents.len) - 1 : NULL;
    if (last && is_hole(last) && is_hole(&extent))
        last->length += extent.length;
    else
        buf_add(&model->extents, &extent, sizeof extent);
}

static inline void model_copy(struct model *model, const struct change *change)
{
    const struct model *base = model->base;
    for (size_t i = model_search(base, change->source); i < base->count; i++) {
        const char *rest = path_below(base->files[i].path, change->source);
        if (!rest)
            break;
        AUTO_FREE char *path = path_join(change->path, rest);
        model_put(model, path, base->files[i]);
    }
}

static inline void model_change_entry(struct model *model, const struct change *change)
{
    struct file *present = model_find(model, change->path);
    struct file file = {keep(bytes_of(change->path)).data, change->kind, change->attributes,
                        .inode = ++last_inode};
    file.attributes.xattrs = keep(file.attributes.xattrs);
    if (change->kind == CHANGE_HARDLINK) {
        EXPECT(model_find(model, change->source));
        file = *model_find(model, change->source);
    }
    if (change->kind == CHANGE_ATTRIBUTES ||
        (present && present->kind == CHANGE_DIRECTORY && file.kind == CHANGE_DIRECTORY)) {
        expect_one_name(model, present);
        present->attributes = file.attributes;
        return;
    }
    EXPECT(!model->is_restoring || !present || present->kind == file.kind);
    if (change->kind == CHANGE_SYMLINK)
        file.content = keep(bytes_of(change->source));
    if (change->kind == CHANGE_FILE && model->is_restoring && *change->source) {
        EXPECT(text_equal(change->source, change->path));
        expect_one_name(model, present);
        file.content = present->content;
    }
    if (change->kind == CHANGE_FILE)
        model->open = file;
    else
        model_put(model, change->path, file);
}

static inline bool model_take(void *arg, const struct change *change, struct error *err)
{
    (void)err;
    struct model *model = arg;
    if (change->kind == CHANGE_REMOVE) {
        model_remove(model, change->path);
    } else if (change->kind == CHANGE_COPY) {
        model_copy(model, change);
    } else if (change->kind == CHANGE_FILE_END) {
        model->open.content = keep(buf_bytes(&model->extents));
        buf_truncate(&model->extents, 0);
        model_put(model, model->open.path, model->open);
    } else if (change->path) {
        model_change_entry(model, change);
    } else if (change->kind != CHANGE_PROGRESS) {
        model_add_extent(model, change);
    }
    return true;
}

/* Names must share an inode exactly if they are equal and have a link_id. */
static inline void expect_restored(const struct model *restored, const struct model *expected)
{
    ck_assert_uint_eq(restored->count, expected->count);
    for (size_t i = 0; i < expected->count; i++) {
        const struct file *file = &restored->files[i];
        EXPECT(text_equal(file->path, expected->files[i].path));
        EXPECT(is_same_file(file, &expected->files[i]));
        for (size_t k = 0; file->attributes.link_id && k < i; k++)
            EXPECT((restored->files[k].inode == file->inode) ==
                   is_same_file(&restored->files[k], file));
    }
}
