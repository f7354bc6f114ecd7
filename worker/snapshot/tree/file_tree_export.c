/* Writes a tree as a pax tar. */
#include <string.h>

#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/snapshot/tree/extents.h"
#include "worker/snapshot/tree/links.h"
#include "worker/snapshot/tree/pair_walk.h"

#define MAX_REGIONS 100000 /* of a sparse file; its later holes are written as zeros */
#define USUAL_DEFAULT_USER 1000

struct exporter {
    struct pack_reader reader;
    struct tar_writer *writer;
    struct memo link_names;
};

static void exporter_free(struct exporter *exporter)
{
    pack_reader_free(&exporter->reader);
    tar_writer_cleanup(&exporter->writer);
    memo_free(&exporter->link_names);
}

static void add_region(struct tar_region **regions, size_t *count, int64_t offset, int64_t length)
{
    struct tar_region *last = *count ? &(*regions)[*count - 1] : NULL;
    if (last && (last->offset + last->length == offset || *count == MAX_REGIONS)) {
        last->length = offset + length - last->offset;
        return;
    }
    *regions = mem_grow(*regions, *count, sizeof **regions);
    (*regions)[(*count)++] = (struct tar_region){offset, length};
}

/* Finds none for a file without holes. An empty last region stands for a hole at the end. */
static bool find_regions(struct exporter *exporter, const struct item *file,
                         struct tar_region **regions, size_t *count, struct error *err)
{
    int64_t data_bytes = file->has_node          ? file->below.bytes
                         : file->body.ref.length ? file->body.size
                                                 : 0;
    if (data_bytes == file->body.size)
        return true;
    AUTO_EXTENT_CURSOR struct extent_cursor cursor = {&exporter->reader, file};
    while (extent_cursor_next(&cursor, err)) {
        if (!cursor.extent) {
            if (*count < MAX_REGIONS)
                add_region(regions, count, file->body.size, 0);
            return true;
        }
        if (cursor.extent->kind == ITEM_CHUNK)
            add_region(regions, count, cursor.offset, cursor.extent->body.size);
    }
    return false;
}

/* The tar writer wants them, and then leaves them out. */
static bool write_zeros(struct exporter *exporter, int64_t len, struct error *err)
{
    struct sink sink = tar_content(exporter->writer);
    size_t block_len = (size_t)MIN(len, 16 * MIB);
    AUTO_FREE char *zeros = len ? mem_alloc(block_len) : NULL;
    for (; len > 0; len -= (int64_t)block_len)
        if (!repo_report_progress(exporter->reader.repo, err) ||
            !sink.write(sink.arg, (struct bytes){zeros, MIN(block_len, (size_t)len)}, err))
            return false;
    return true;
}

static bool write_content(struct exporter *exporter, const struct item *file, struct error *err)
{
    struct sink sink = tar_content(exporter->writer);
    AUTO_EXTENT_CURSOR struct extent_cursor cursor = {&exporter->reader, file};
    AUTO_BUF struct buf data = {0};
    for (int64_t written = 0; extent_cursor_next(&cursor, err);) {
        if (!cursor.extent) /* libarchive writes the map of regions with the first byte */
            return written || write_zeros(exporter, MIN(file->body.size, 1), err);
        if (cursor.extent->kind == ITEM_HOLE)
            continue;
        buf_truncate(&data, 0);
        if (!write_zeros(exporter, cursor.offset - written, err) ||
            !value_read(&exporter->reader, &cursor.extent->body, &data, err) ||
            !sink.write(sink.arg, buf_bytes(&data), err))
            return false;
        written = cursor.offset + (int64_t)data.len;
    }
    return false;
}

static struct tar_xattr *list_xattrs(struct bytes encoded, size_t *count)
{
    struct tar_xattr *xattrs = NULL;
    for (struct tar_xattr xattr; xattrs_next(&encoded, &xattr.name, &xattr.value);) {
        xattrs = mem_grow(xattrs, *count, sizeof xattr);
        xattrs[(*count)++] = xattr;
    }
    return xattrs;
}

static struct tar_entry header_of(const char *path, const struct item *item)
{
    unsigned root_mode = text_equal(path, "tmp") ? 01777 : 0755;
    int64_t default_owner = item->kind == ITEM_ROOT ? 0 : USUAL_DEFAULT_USER;
    return (struct tar_entry){
        .type = item_is_directory(item)      ? TAR_DIR
                : item->kind == ITEM_FILE    ? TAR_FILE
                : item->kind == ITEM_SYMLINK ? TAR_SYMLINK
                                             : TAR_SPECIAL,
        .path = path,
        .mode = item->kind == ITEM_ROOT ? root_mode : item->mode,
        .size = item->body.size,
        .mtime = item->mtime,
        .mtime_ns = item->mtime_ns,
        .is_pipe = item->kind == ITEM_FIFO,
        .owner = item->owner.is_set ? item->owner.user : default_owner,
        .group = item->owner.is_set ? item->owner.group : default_owner,
    };
}

static bool export_whiteout(struct exporter *exporter, const char *path, struct error *err)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *marker = mem_printf("%s/.wh.%s", parent, path_base(path));
    return tar_add(exporter->writer, &(struct tar_entry){TAR_FILE, marker, .mode = 0644}, err);
}

static bool export_item(struct exporter *exporter, const char *path, const struct item *item,
                        struct error *err)
{
    if (item->kind == ITEM_WHITEOUT)
        return export_whiteout(exporter, path, err);
    struct tar_entry header = header_of(path, item);
    AUTO_BUF struct buf target = {0};
    if (item->link_id && !links_find_or_add(&exporter->link_names, item, path, &target, err))
        return false;
    if (target.len) {
        header.type = TAR_HARDLINK;
        header.is_pipe = false;
    }
    AUTO_BUF struct buf encoded = {0};
    AUTO_FREE struct tar_region *regions = NULL;
    if (!value_read(&exporter->reader, &item->xattrs, &encoded, err) ||
        (header.type == TAR_SYMLINK && !value_read(&exporter->reader, &item->body, &target, err)) ||
        (header.type == TAR_FILE &&
         !find_regions(exporter, item, &regions, &header.region_count, err)))
        return false;
    AUTO_FREE struct tar_xattr *xattrs = list_xattrs(buf_bytes(&encoded), &header.xattr_count);
    header.target = target.data;
    header.xattrs = xattrs;
    header.regions = regions;
    return tar_add(exporter->writer, &header, err) &&
           (header.type != TAR_FILE || write_content(exporter, item, err));
}

bool file_tree_export(const struct repo *repo, const struct file_tree *tree, struct sink sink,
                      struct error *err)
{
    CLEANUP(exporter_free)
    struct exporter exporter = {{repo}, tar_writer_new_exact(sink), memo_make(repo->store)};
    AUTO_PAIR_WALK struct pair_walk walk = {&exporter.reader};
    if (!pair_walk_start(&walk, item_of_tree(&(struct file_tree){0}), item_of_tree(tree), err))
        return false;
    while (pair_walk_next(&walk, err)) {
        if (!walk.to)
            return tar_writer_finish(exporter.writer, &(struct tar_totals){0}, err);
        if (!export_item(&exporter, walk.path.data, walk.to, err) || !pair_walk_enter(&walk, err))
            return false;
    }
    return false;
}
