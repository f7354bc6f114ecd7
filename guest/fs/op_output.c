#include <errno.h>

#include "guest/fs/op.h"

json_object *op_clear_output(struct op *op, struct error *err)
{
    AUTO_FD int dir = fs_open_dir(op->workspace, OWN_DIR, FS_EXISTING, err);
    bool is_gone = dir < 0 ? err->number == ENOENT || err->number == ENOTDIR || err->number == ELOOP
                           : fs_remove(dir, path_base(OUTPUT_DIR), err);
    return is_gone ? json_object_new_object() : NULL;
}
