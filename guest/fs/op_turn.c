/* The directories of turns: filling an inbox, and purging. */
#include <errno.h>
#include <unistd.h>

#include "guest/fs/attachments.h"
#include "guest/fs/manifest.h"
#include "guest/fs/op.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

static const char *const turn_dirs[] = {INBOX_DIR, OUTBOX_DIR, SKIPPED_DIR};

/* Makes a retried append idempotent, by removing what its first attempt added. */
static void undo_append(struct op *op, const char *run, int inbox)
{
    struct error ignored;
    AUTO_BUF struct buf manifest = {0};
    if (!op_load_list(op, &manifest, &ignored) || !text_equal(manifest_label(&manifest), run))
        return;
    for (struct manifest_entry entry = {0}; manifest_next(&manifest, &entry);)
        unlinkat(inbox, entry.path, 0);
    op_store_list(op, bytes_of(""), &ignored);
}

/* Lists the names that are taken. */
json_object *op_inbox(struct op *op, struct error *err)
{
    struct inbox_request request = inbox_request_read(op->request);
    AUTO_FREE char *path = path_join(INBOX_DIR, request.turn);
    AUTO_FD int inbox = fs_open_dir(op->workspace, path, FS_RECLAIM, err);
    AUTO_NAMES struct names names = {0};
    if (inbox < 0)
        return NULL;
    undo_append(op, request.run, inbox);
    if (!fs_list(inbox, &names, err))
        return NULL;
    AUTO_JS json_object *taken = json_object_new_array();
    for (size_t i = 0; i < names.count; i++)
        js_push_str(taken, names.items[i]);
    return inbox_reply_write(&(struct inbox_reply){.names = taken});
}

static bool append(struct op *op, const char *run, int from, int to, struct error *err)
{
    AUTO_NAMES struct names names = {0};
    AUTO_BUF struct buf manifest = {0};
    if (!fs_list(from, &names, err))
        return false;
    manifest_begin(&manifest, run);
    for (size_t i = 0; i < names.count; i++)
        manifest_add(&manifest, names.items[i], "put");
    if (!op_store_list(op, buf_bytes(&manifest), err))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (!fs_rename(from, names.items[i], to, names.items[i], err))
            return false;
    return true;
}

/* Nothing of the turn is touched until every file has arrived. */
json_object *op_put(struct op *op, struct error *err)
{
    struct put_request request = put_request_read(op->request);
    const char *turn = request.turn;
    AUTO_FD int fresh = op_receive(op, clock_wall_ms() / 1000, err);
    if (fresh < 0)
        return NULL;
    AUTO_FD int inboxes = fs_open_dir(op->workspace, INBOX_DIR, FS_RECLAIM, err);
    AUTO_FD int outboxes = fs_open_dir(op->workspace, OUTBOX_DIR, FS_RECLAIM, err);
    if (inboxes < 0 || outboxes < 0 || !attachments_record(op, turn, fresh, request.append, err))
        return NULL;

    if (request.append) {
        AUTO_FD int inbox = fs_open_dir(inboxes, turn, FS_RECLAIM, err);
        if (inbox < 0 || !append(op, request.run, fresh, inbox, err))
            return NULL;
    } else if (!op_discard(op, outboxes, turn, err) || !op_discard(op, inboxes, turn, err) ||
               !fs_rename(op->workspace, TMP_TREE, inboxes, turn, err)) {
        return NULL;
    }
    AUTO_FD int outbox = fs_open_dir(outboxes, turn, FS_RECLAIM, err);
    return outbox >= 0 ? json_object_new_object() : NULL;
}

static void update_latest(int64_t *latest_ms, const struct stat *status)
{
    *latest_ms = MAX(*latest_ms, status->st_ctim.tv_sec * 1000 + status->st_ctim.tv_nsec / 1000000);
}

static enum tree_step update_latest_of_item(void *arg, const struct tree_item *item,
                                            struct error *err)
{
    (void)err;
    update_latest(arg, &item->status);
    if (item->fault) /* what cannot be examined may have changed just now */
        *(int64_t *)arg = clock_wall_ms();
    return TREE_CONTINUE;
}

/* When anything in any of the turn's directories last changed. */
static int64_t latest_change_ms(const int *dirs, const char *turn)
{
    int64_t latest_ms = 0;
    for (size_t i = 0; i < COUNT_OF(turn_dirs); i++) {
        struct error ignored;
        struct stat status;
        if (fstatat(dirs[i], turn, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        update_latest(&latest_ms, &status);
        AUTO_FD int tree = fs_open_dir(dirs[i], turn, FS_EXISTING, &ignored);
        if (S_ISDIR(status.st_mode) &&
            !tree_walk(tree, update_latest_of_item, &latest_ms, &ignored))
            return clock_wall_ms();
    }
    return latest_ms;
}

static bool purge_listed(struct op *op, const int *dirs, int listed, int64_t *purged,
                         struct error *err)
{
    int64_t age_sec = purge_request_read(op->request).older_than_sec;
    AUTO_NAMES struct names turns = {0};
    if (!fs_list(listed, &turns, err))
        return false;
    for (size_t i = 0; i < turns.count; i++) {
        const char *turn = turns.items[i];
        if (age_sec && (clock_wall_ms() - latest_change_ms(dirs, turn)) / 1000 < age_sec)
            continue;
        for (size_t d = 0; d < COUNT_OF(turn_dirs); d++)
            if (dirs[d] >= 0 && !fs_remove(dirs[d], turn, err))
                return false;
        if (!attachments_forget(op, turn, err))
            return false;
        ++*purged;
    }
    return true;
}

json_object *op_purge(struct op *op, struct error *err)
{
    int dirs[COUNT_OF(turn_dirs)];
    bool done = true;
    for (size_t i = 0; i < COUNT_OF(dirs); i++) {
        dirs[i] = done ? fs_open_dir(op->workspace, turn_dirs[i], FS_EXISTING, err) : -1;
        if (done && dirs[i] < 0)
            done = err->number == ENOENT || err->number == ENOTDIR || err->number == ELOOP;
    }
    int64_t purged = 0;
    for (size_t i = 0; done && i < COUNT_OF(dirs); i++)
        done = dirs[i] < 0 || purge_listed(op, dirs, dirs[i], &purged, err);
    for (size_t i = 0; i < COUNT_OF(dirs); i++)
        fd_close(&dirs[i]);
    return done ? purge_reply_write(&(struct purge_reply){.purged = purged}) : NULL;
}
