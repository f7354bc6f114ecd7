/* The layers of an image, separated by '|', write nothing outside its root, nothing special, and no
 * more than they were allowed. */
#include <errno.h>
#include <unistd.h>

#include "tests/fuzz/archives.h"
#include "worker/backend/image/layer.h"

#define MAX_BYTES MIB

static bool may_grow(void *arg, int64_t bytes, struct error *err)
{
    (void)arg;
    return bytes <= MAX_BYTES || error_set(err, ERROR_TOO_LARGE, "it is too large");
}

static enum tree_step check_item(void *arg, const struct tree_item *item, struct error *err)
{
    (void)err;
    if (item->fault == ENAMETOOLONG)
        return TREE_SKIP;
    mode_t mode = item->status.st_mode;
    assert(!item->fault && (S_ISDIR(mode) || S_ISREG(mode) || S_ISLNK(mode)));
    assert(!(mode & (S_ISUID | S_ISGID)));
    if (S_ISREG(mode))
        *(int64_t *)arg += item->status.st_size / (int64_t)item->status.st_nlink;
    return TREE_CONTINUE;
}

static bool apply_layers(struct image_tree *tree, struct bytes input, struct error *err)
{
    for (bool is_first = true; input.len; is_first = false) {
        const char *end = memchr(input.data, '|', input.len);
        struct bytes part = {input.data, end ? (size_t)(end - input.data) : input.len};
        AUTO_BUF struct buf tar = {0};
        archive_from(&tar, part);
        struct bytes unread = buf_bytes(&tar);
        if (!image_layer_apply(tree, (struct source){read_once, &unread}, is_first, err))
            return false;
        input = bytes_after(input, part.len + 1);
    }
    return image_tree_finish(tree, err);
}

void fuzz(struct bytes input)
{
    struct error err = {0};
    CLEANUP(root_close) int root = root_open();
    AUTO_IMAGE_TREE struct image_tree tree = {
        .root = dup(root), .first_id = -1, .progress = {may_grow}, .parent = -1};
    if (!apply_layers(&tree, input, &err))
        assert(err.code && err.number != EROFS);
    int64_t bytes = 0;
    bool is_walked = tree_walk(root, check_item, &bytes, &err);
    assert(is_walked && bytes <= MAX_BYTES);
}
