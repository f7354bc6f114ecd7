/* No tar writes outside its root, or makes a device, a second name or a set-id file. */
#include <errno.h>

#include "tests/fuzz/archives.h"

static enum tree_step check_item(void *arg, const struct tree_item *item, struct error *err)
{
    (void)arg;
    (void)err;
    mode_t mode = item->status.st_mode;
    assert(S_ISDIR(mode) || ((S_ISREG(mode) || S_ISLNK(mode)) && item->status.st_nlink == 1));
    assert(!(mode & (S_ISUID | S_ISGID)));
    return TREE_CONTINUE;
}

void fuzz(struct bytes input)
{
    struct error err = {0};
    AUTO_BUF struct buf tar = {0};
    archive_from(&tar, input);
    CLEANUP(root_close) int root = root_open();
    if (!unpack(buf_bytes(&tar), root, &(struct tar_totals){0}, &err))
        assert(err.code && err.number != EROFS);
    bool is_walked = tree_walk(root, check_item, NULL, &err);
    assert(is_walked);
}
