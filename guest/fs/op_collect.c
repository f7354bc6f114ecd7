/* Emptying an outbox takes two errands. `collect` only reads, and notes what it saw. Once the
 * result is stored, `settle` removes what was sent and moves aside what was skipped. A file that
 * was written or changed in between stays for the next collect. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/fs/manifest.h"
#include "guest/fs/op.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define MAX_SKIPPED 10000
#define SKIPPED_STAMP "skipped"

struct collection {
    struct op *op;
    struct tar_writer *writer;
    struct buf notes;
    int64_t files;
    int64_t bytes;
    size_t skipped_bytes; /* of their names, which must fit the reply */
};

static void skip(struct collection *collection, const char *path, const char *code)
{
    json_object *entry = js_push_object(js_array(collection->op->reply, "skipped"));
    js_set_str(entry, "name", path);
    js_set_str(entry, "code", code);
    collection->skipped_bytes += strlen(path);
}

static const char *fault_code(int fault)
{
    return fault == ESTALE ? "changed" : fault == ENAMETOOLONG ? "path_too_long" : "unreadable";
}

/* A writer may be between two writes, and would lose the later ones with the file. The kernel
 * grants a read lease only on a file that nobody has open for writing. */
static bool is_being_written(int dir, const char *name)
{
    AUTO_FD int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

/* Why a file cannot be sent, or NULL. */
static const char *skip_reason(const struct collection *collection, const struct tree_item *item)
{
    json_object *request = collection->op->request;
    int64_t size = item->status.st_size;
    if (item->fault)
        return fault_code(item->fault);
    if (!S_ISREG(item->status.st_mode))
        return S_ISLNK(item->status.st_mode) ? "link" : "special_file";
    if (is_being_written(item->dir, item->name))
        return "changed";
    if (size > js_int(request, "max_file_bytes", 0))
        return "max_file_bytes";
    if (collection->files >= js_int(request, "max_files", 0))
        return "max_files";
    return size > js_int(request, "max_total_bytes", 0) - collection->bytes ? "max_total_bytes"
                                                                            : NULL;
}

static enum tree_step collect_item(void *arg, const struct tree_item *found, struct error *err)
{
    struct collection *collection = arg;
    struct tree_item item = *found;
    char stamp[STAMP_SIZE];
    if (js_len(js_get(collection->op->reply, "skipped")) >= MAX_SKIPPED ||
        collection->skipped_bytes > 2 * MIB) {
        skip(collection, ".", "too_many");
        return TREE_STOP;
    }

    bool folder = !item.fault && S_ISDIR(item.status.st_mode);
    const char *code = folder ? NULL : skip_reason(collection, &item);
    if (!folder && !code) {
        if (!tree_pack(collection->writer, &item, err))
            return TREE_FAIL;
        collection->files += !item.fault || item.fault == ESTALE;
        collection->bytes += !item.fault || item.fault == ESTALE ? item.status.st_size : 0;
        code = item.fault ? fault_code(item.fault) : NULL;
    }
    if (code)
        skip(collection, item.path, code);
    manifest_add(&collection->notes, item.path,
                 code ? SKIPPED_STAMP : stamp_of(stamp, &item.status));
    return TREE_ON;
}

static int open_outbox(struct op *op, struct error *err)
{
    AUTO_FREE char *path = path_join(OUTBOX_DIR, js_str_or(op->request, "turn", ""));
    return fs_open_dir(op->workspace, path, FS_EXISTING, err);
}

bool op_collect(struct op *op, struct error *err)
{
    struct collection collection = {.op = op};
    AUTO_FD int outbox = open_outbox(op, err);
    if (outbox >= 0 && faccessat(outbox, ".", R_OK | X_OK, 0) != 0) {
        fd_close(&outbox);
        skip(&collection, ".", "unreadable");
    } else if (outbox < 0 && err->number != ENOENT) {
        skip(&collection, ".", err->number == EACCES ? "unreadable" : "not_a_folder");
    }
    manifest_begin(&collection.notes, js_str_or(op->request, "run", ""));
    bool sent = op_send(op, outbox, &collection.writer, collect_item, &collection, err) &&
                op_store_list(op, buf_bytes(&collection.notes), err);
    buf_free(&collection.notes);
    return sent;
}

/* An earlier file of the same name is kept, and this one gets a number. */
static bool move_aside(struct op *op, int dir, const char *path, struct error *err)
{
    const char *name = path_base(path);
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *folder = mem_printf(SKIPPED_DIR "/%s/%s", js_str(op->request, "turn"), parent);
    AUTO_FD int aside = fs_open_dir(op->workspace, folder, FS_RECLAIM, err);
    AUTO_FREE char *target = mem_strdup(name);
    for (int number = 2; aside >= 0 && fs_exists(aside, target); number++) {
        free(target);
        target = mem_printf("%.240s.%d", name, number);
    }
    /* Moving a folder writes to it, and one that was skipped may have no permissions. */
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT || errno == EACCES || error_system(err, "moving %s aside", path);
    if (S_ISDIR(status.st_mode))
        fchmodat(dir, name, 0755, AT_SYMLINK_NOFOLLOW);
    return aside >= 0 && fs_rename(dir, name, aside, target, err);
}

/* For a directory that cannot be opened: whether the next collect would find nothing in it either.
 */
static bool is_unreachable(const struct error *err)
{
    return err->number == ENOENT || err->number == ENOTDIR || err->number == ELOOP ||
           err->number == EACCES;
}

static bool settle_entry(struct op *op, int outbox, const struct manifest_entry *entry,
                         struct error *err)
{
    const char *name = path_base(entry->path);
    AUTO_FREE char *parent = path_parent(entry->path);
    AUTO_FD int dir = fs_open_dir(outbox, parent, FS_EXISTING, err);
    if (dir < 0)
        return is_unreachable(err);
    fchmod(dir, 0755);
    if (text_equal(entry->stamp, SKIPPED_STAMP))
        return move_aside(op, dir, entry->path, err);
    if (!stamp_matches(dir, name, entry->stamp) || is_being_written(dir, name))
        return true;
    bool is_dir = entry->stamp[0] == 'd'; /* it stays if it has new files */
    return unlinkat(dir, name, is_dir ? AT_REMOVEDIR : 0) == 0 || is_dir || errno == ENOENT ||
           error_system(err, "removing %s", entry->path);
}

bool op_settle(struct op *op, struct error *err)
{
    AUTO_BUF struct buf notes = {0};
    if (!op_load_list(op, &notes, err))
        return false;
    if (!text_equal(manifest_label(&notes), js_str(op->request, "run")))
        return true;
    AUTO_FD int outbox = open_outbox(op, err);
    if (outbox < 0)
        return is_unreachable(err);

    AUTO_FREE struct manifest_entry *entries = NULL;
    size_t count = 0;
    for (struct manifest_entry entry = {0}; manifest_next(&notes, &entry);) {
        entries = mem_grow(entries, count, sizeof *entries);
        entries[count++] = entry;
    }
    /* Backwards, so that a folder comes after its contents. One failure does not stop the rest. */
    struct error failure;
    bool settled = true;
    while (count-- > 0)
        settled &= settle_entry(op, outbox, &entries[count], settled ? err : &failure);
    /* The list is kept until now, so that a retry can finish what this has not. */
    return settled && op_store_list(op, bytes_of(""), err);
}
