#include "worker/backend/image/layer.h"

#include <stdio.h>
#include <string.h>

#include "lib/util/digest.h"
#include "lib/util/map.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/backend/image/resolve.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARK ".wh..wh..opq"
#define MAX_ENTRIES 2000000
#define MAX_PADDING (16 * MIB) /* bytes of the tar beyond those that the tree is charged for */

/* A path that this layer has written, or written below. */
struct own_path {
    char key[33];    /* half its digest, which takes less memory than a long path */
    bool is_cleared; /* nothing below it is from an earlier layer */
};

struct layer {
    struct image_tree *tree;
    struct source tar;
    int64_t offset; /* the tree's bytes before this layer, plus the tar's so far */
    bool is_first;
    struct map own_paths;
};

static void layer_free(struct layer *layer)
{
    MAP_EACH (item, &layer->own_paths)
        free(item.value);
    map_free(&layer->own_paths);
}

static bool read_tar(void *arg, struct bytes *data, struct error *err)
{
    struct layer *layer = arg;
    if (!layer->tar.read(layer->tar.arg, data, err))
        return false;
    layer->offset += (int64_t)data->len;
    return layer->offset <= layer->tree->bytes + MAX_PADDING ||
           error_set(err, ERROR_DAMAGED, "over %lld MiB of it belong to no file",
                     MAX_PADDING / MIB);
}

static struct own_path key_of(const char *path)
{
    struct own_path own = {0};
    snprintf(own.key, sizeof own.key, "%.32s", digest_hex(digest_of(bytes_of(path)).text));
    return own;
}

/* Marks a path and its parents. */
static void mark_own(struct layer *layer, const char *path)
{
    struct own_path wanted = key_of(path);
    if (layer->is_first || map_get(&layer->own_paths, wanted.key))
        return;
    struct own_path *own = mem_alloc(sizeof *own);
    *own = wanted;
    map_put(&layer->own_paths, own->key, own);
    AUTO_FREE char *parent = path_parent(path);
    mark_own(layer, parent);
}

/* Removes what earlier layers have at or below `path`. A whiteout may come after this layer's own
 * entries, which stay. */
static bool remove_earlier(struct layer *layer, const char *path, struct error *err)
{
    struct own_path *own = map_get(&layer->own_paths, key_of(path).key);
    if (!own)
        return image_tree_remove(layer->tree, path, err);
    struct stat status;
    if (own->is_cleared ||
        fstatat(layer->tree->root, path, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 ||
        !S_ISDIR(status.st_mode))
        return true;
    own->is_cleared = true;
    AUTO_NAMES struct names names = {0};
    AUTO_FD int dir = fs_open_dir(layer->tree->root, path, FS_EXISTING, err);
    if (dir < 0 || !fs_list(dir, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *child = path_join(path, names.items[i]);
        if (!remove_earlier(layer, child, err))
            return false;
    }
    return true;
}

static bool apply_whiteout(struct layer *layer, const char *path, struct error *err)
{
    AUTO_FREE char *dir = path_parent(path);
    const char *name = path_base(path) + strlen(WHITEOUT_PREFIX);
    if (text_in(name, (const char *[]){"", ".", "..", NULL}))
        return error_set(err, ERROR_DAMAGED, "it is a whiteout that names no file");
    /* Like a device, it is charged for, gets its parents, and is left out. */
    if (!image_tree_add(layer->tree, &(struct tar_entry){TAR_SPECIAL, path},
                        (struct image_content){0}, err))
        return false;
    mark_own(layer, dir);
    AUTO_FREE char *hidden = path_join(dir, text_equal(path_base(path), OPAQUE_MARK) ? "" : name);
    return layer->is_first || remove_earlier(layer, hidden, err);
}

/* Resolves all but the last part of an entry's name. A leading slash means the image's root. */
static char *locate(const struct layer *layer, const char *name, struct error *err)
{
    AUTO_FREE char *clean = path_clean_relative(name + strspn(name, "/"));
    if (!clean) {
        error_set(err, ERROR_DAMAGED, "\"..\" could lead out of the image");
        return NULL;
    }
    AUTO_FREE char *parent = path_parent(clean);
    AUTO_FREE char *resolved = image_resolve(layer->tree->root, parent, err);
    return resolved ? path_join(resolved, path_base(clean)) : NULL;
}

static bool copy_entry(void *reader, struct sink sink, struct error *err)
{
    return tar_copy(reader, sink, err);
}

static bool apply_entry(struct layer *layer, struct tar_reader *reader, struct tar_entry entry,
                        struct error *err)
{
    AUTO_FREE char *path = locate(layer, entry.path, err);
    AUTO_FREE char *target = NULL;
    if (!path || (entry.type == TAR_HARDLINK && !(target = locate(layer, entry.target, err))))
        return false;
    if (!*path)
        return entry.type == TAR_DIR ||
               error_set(err, ERROR_DAMAGED, "the image's root must be a directory");
    if (text_starts(path_base(path), WHITEOUT_PREFIX))
        return apply_whiteout(layer, path, err);
    mark_own(layer, path);
    entry.path = path;
    entry.target = target ? target : entry.target;
    return image_tree_add(layer->tree, &entry, (struct image_content){copy_entry, reader}, err);
}

static bool read_to_end(struct layer *layer, struct error *err)
{
    struct bytes data;
    do {
        if (!read_tar(layer, &data, err))
            return false;
    } while (data.len);
    return true;
}

bool image_layer_apply(struct image_tree *tree, struct source tar, bool is_first, struct error *err)
{
    CLEANUP(layer_free) struct layer layer = {tree, tar, tree->bytes, is_first};
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_new((struct source){read_tar, &layer});
    struct tar_entry entry;
    for (size_t count = 0; tar_next(reader, &entry, err); count++) {
        if (entry.type == TAR_END)
            return read_to_end(&layer, err);
        if (MAX(count, map_count(&layer.own_paths)) >= MAX_ENTRIES)
            return error_set(err, ERROR_TOO_LARGE, "it has over %d entries", MAX_ENTRIES);
        if (!apply_entry(&layer, reader, entry, err))
            return error_prefix(err, "its entry \"%.200s\"", entry.path);
    }
    return false;
}
