/* A session's copies of its skills. Each has a manifest, labelled with the digest of what was
 * staged. A copy without one counts as edited, so that no work is ever thrown away. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/base/fds.h"
#include "guest/fs/manifest.h"
#include "guest/fs/op.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define MANIFEST_DIR OWN_DIR "/skills"

struct copy {
    const char *name;
    int skills; /* the directory of all copies */
    int manifests;
    int tree; /* -1 if there is no copy */
    struct buf manifest;
    struct map stamps;

    size_t found;  /* entries of the manifest that are still there */
    bool modified; /* registering it would give another tree */
    bool has_more; /* it holds what registering leaves out, such as .git */
    char *displaced_path;
};

#define AUTO_COPY CLEANUP(copy_close)

static void copy_close(struct copy *copy)
{
    fd_close(&copy->skills);
    fd_close(&copy->manifests);
    fd_close(&copy->tree);
    map_free(&copy->stamps);
    buf_free(&copy->manifest);
    free(copy->displaced_path);
}

static bool copy_open(struct copy *copy, struct op *op, const char *skill, struct error *err)
{
    *copy = (struct copy){.name = skill, .tree = -1};
    copy->skills = fs_open_dir(op->workspace, SKILLS_DIR, FS_RECLAIM, err);
    copy->manifests = fs_open_dir(op->workspace, MANIFEST_DIR, FS_RECLAIM, err);
    if (copy->skills < 0 || copy->manifests < 0)
        return false;
    struct stat status;
    if (fstatat(copy->skills, copy->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(status.st_mode))
        copy->tree = fs_open_dir(copy->skills, copy->name, FS_RECLAIM, err);
    if (regular_file_read(copy->manifests, copy->name, &copy->manifest, 256 * MIB))
        manifest_index(&copy->manifest, &copy->stamps);
    return true;
}

static enum tree_step compare_item(void *arg, const struct tree_item *item, struct error *err)
{
    (void)err;
    struct copy *copy = arg;
    if (path_is_excluded(item->name)) {
        copy->has_more |= !path_is_cache(item->name);
        return TREE_SKIP;
    }
    char stamp[STAMP_SIZE];
    const char *staged = map_get(&copy->stamps, item->path);
    copy->found += staged != NULL;
    copy->modified |= item->fault || !text_equal(staged, stamp_of(stamp, &item->status));
    return staged ? TREE_CONTINUE : TREE_SKIP;
}

static bool is_missing(int dir, const char *name)
{
    return dir < 0 || (!fs_exists(dir, name) && errno == ENOENT);
}

static void copy_compare(struct copy *copy)
{
    struct error ignored;
    if (copy->tree < 0)
        copy->modified = !is_missing(copy->skills, copy->name);
    else if (!tree_walk(copy->tree, compare_item, copy, &ignored))
        copy->modified = true;
}

json_object *op_inspect(struct op *op, struct error *err)
{
    struct inspect_request request = inspect_request_read(op->request);
    AUTO_COPY struct copy copy;
    if (!copy_open(&copy, op, request.skill, err))
        return NULL;
    copy_compare(&copy);
    /* Restoring missing files cannot repair a copy whose main file is not a regular file. */
    bool usable = !fs_exists(copy.tree, request.doc) || fs_is_file(copy.tree, request.doc);
    return inspect_reply_write(
        &(struct inspect_reply){.present = copy.tree >= 0 && usable,
                                .digest = manifest_label(&copy.manifest),
                                .modified = copy.modified,
                                .complete = copy.found == map_count(&copy.stamps)});
}

/* Removes the copy, unless it was edited: then it is moved to `displaced_path`. */
static bool copy_remove_or_displace(struct copy *copy, struct op *op, struct error *err)
{
    copy_compare(copy);
    if (!copy->modified && !copy->has_more)
        return op_discard(op, copy->skills, copy->name, err);

    char token[9];
    AUTO_FREE char *name = mem_printf("%.230s-%s", copy->name, token_make(token, sizeof token));
    AUTO_FD int displaced = fs_open_dir(op->workspace, DISPLACED_DIR, FS_RECLAIM, err);
    if (displaced < 0 || !fs_rename(copy->skills, copy->name, displaced, name, err))
        return false;
    copy->displaced_path = mem_printf(WORKSPACE "/" DISPLACED_DIR "/%s", name);
    return true;
}

static bool write_manifest(struct copy *copy, const struct buf *manifest, struct error *err)
{
    return fs_remove(copy->manifests, copy->name, err) &&
           fs_write_file(copy->manifests, copy->name, buf_bytes(manifest), 0644, err);
}

struct staging {
    struct copy *copy; /* the one to complete; NULL for a fresh one */
    struct buf *manifest;
    int64_t restored;
};

/* Moves a file of the new tree into the copy if the copy lacks it. Returns whether it did. */
static bool restore(struct copy *copy, const struct tree_item *item)
{
    struct error ignored;
    AUTO_FREE char *parent = path_parent(item->path);
    AUTO_FD int dir = fs_open_dir(copy->tree, parent, FS_EXISTING, &ignored);
    if (dir < 0 || !is_missing(dir, item->name))
        return false;
    return S_ISDIR(item->status.st_mode)
               ? mkdirat(dir, item->name, 0755) == 0
               : fs_rename(item->dir, item->name, dir, item->name, &ignored);
}

static enum tree_step stage_item(void *arg, const struct tree_item *item, struct error *err)
{
    (void)err;
    struct staging *staging = arg;
    char stamp[STAMP_SIZE];
    bool restored = staging->copy && restore(staging->copy, item);
    const char *earlier =
        staging->copy && !restored ? map_get(&staging->copy->stamps, item->path) : NULL;
    manifest_add(staging->manifest, item->path, earlier ? earlier : stamp_of(stamp, &item->status));
    staging->restored += restored && !S_ISDIR(item->status.st_mode);
    return TREE_CONTINUE;
}

json_object *op_stage(struct op *op, struct error *err)
{
    struct stage_request request = stage_request_read(op->request);
    AUTO_COPY struct copy copy;
    if (!copy_open(&copy, op, request.skill, err))
        return NULL;
    /* A time in the past, so that even an edit in the same instant changes the stamp. */
    AUTO_FD int fresh = op_receive(op, clock_wall_ms() / 1000 - 2, err);
    AUTO_BUF struct buf manifest = {0};
    bool completing = request.complete && copy.tree >= 0;
    struct staging staging = {.copy = completing ? &copy : NULL, .manifest = &manifest};
    manifest_begin(&manifest, request.digest);
    bool staged =
        fresh >= 0 && tree_walk(fresh, stage_item, &staging, err) &&
        (completing || (copy_remove_or_displace(&copy, op, err) &&
                        fs_rename(op->workspace, TMP_TREE, copy.skills, copy.name, err))) &&
        write_manifest(&copy, &manifest, err);
    struct stage_reply reply = {.displaced_path = copy.displaced_path,
                                .restored = staging.restored};
    return staged ? stage_reply_write(&reply) : NULL;
}

json_object *op_unstage(struct op *op, struct error *err)
{
    AUTO_COPY struct copy copy;
    if (!copy_open(&copy, op, unstage_request_read(op->request).skill, err) ||
        !copy_remove_or_displace(&copy, op, err))
        return NULL;
    AUTO_FD int envs = fs_open_dir(op->workspace, SKILL_ENVS_DIR, FS_EXISTING, err);
    if (!fs_remove(copy.manifests, copy.name, err) ||
        (envs >= 0 && !op_discard(op, envs, copy.name, err)))
        return NULL;
    return unstage_reply_write(&(struct unstage_reply){.displaced_path = copy.displaced_path});
}

struct packing {
    struct tar_writer *writer;
    struct buf *manifest;
};

static enum tree_step pack_item(void *arg, const struct tree_item *found, struct error *err)
{
    struct packing *packing = arg;
    struct tree_item item = *found;
    if (path_is_excluded(item.name))
        return TREE_SKIP;
    mode_t mode = item.status.st_mode;
    if (!item.fault && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)) {
        error_set(err, ERROR_INVALID_SKILL, "\"%s\" is a device, pipe or socket: remove it",
                  item.path);
        return TREE_FAIL;
    }
    if (!item.fault && !tree_pack(packing->writer, &item, err))
        return TREE_FAIL;
    if (item.fault) {
        error_set(err, ERROR_INVALID_SKILL, "\"%s\" cannot be read: %s", item.path,
                  item.fault == ESTALE ? "something is still writing to it" : strerror(item.fault));
        return TREE_FAIL;
    }
    char stamp[STAMP_SIZE];
    manifest_add(packing->manifest, item.path, stamp_of(stamp, &item.status));
    return TREE_CONTINUE;
}

json_object *op_pack(struct op *op, struct error *err)
{
    const char *path = pack_request_read(op->request).path;
    AUTO_FD int root = fs_open_dir(op->workspace, path, FS_EXISTING, err);
    if (root < 0 && err->number == ENOENT)
        error_set(err, ERROR_NOT_FOUND, "the sandbox has no directory " WORKSPACE "/%s", path);
    else if (root < 0)
        error_set(err, ERROR_INVALID_SKILL,
                  WORKSPACE "/%s must be a readable directory, with no link on the way (%s)", path,
                  strerror(err->number));
    if (root < 0)
        return NULL;

    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(sink_to_fd(&op->output));
    AUTO_BUF struct buf manifest = {0};
    struct tar_totals totals;
    manifest_begin(&manifest, path);
    if (!tree_walk(root, pack_item, &(struct packing){writer, &manifest}, err) ||
        !tar_writer_finish(writer, &totals, err) || !op_store_list(op, buf_bytes(&manifest), err))
        return NULL;
    return pack_reply_write(&(struct pack_reply){.entries = totals.entries, .bytes = totals.bytes});
}

/* Gives a script the executable bit that it has in every other copy of its skill. */
static const char *mark_script(int tree, const struct manifest_entry *entry, char stamp[STAMP_SIZE])
{
    if (entry->stamp[0] != 'f' || !stamp_matches(tree, entry->path, entry->stamp))
        return entry->stamp;
    struct error ignored;
    AUTO_FREE char *parent = path_parent(entry->path);
    AUTO_FD int dir = fs_open_dir(tree, parent, FS_EXISTING, &ignored);
    AUTO_FD int fd =
        openat(dir, path_base(entry->path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    char start[2];
    struct stat status;
    if (fd < 0 || read(fd, start, 2) != 2 || memcmp(start, "#!", 2) != 0 || fstat(fd, &status) != 0)
        return entry->stamp;
    status.st_mode |= 0111;
    return fchmod(fd, status.st_mode & 07777) == 0 ? stamp_of(stamp, &status) : entry->stamp;
}

/* The copy that was just packed has been registered, so its state then now counts as unedited. */
json_object *op_adopt(struct op *op, struct error *err)
{
    struct adopt_request request = adopt_request_read(op->request);
    AUTO_COPY struct copy copy;
    AUTO_BUF struct buf packed = {0};
    if (!copy_open(&copy, op, request.skill, err) || !op_load_list(op, &packed, err))
        return NULL;
    if (!text_equal(path_below(manifest_label(&packed), SKILLS_DIR), copy.name)) {
        error_set(err, ERROR_SANDBOX_FAILED, "skill %s was not packed last", copy.name);
        return NULL;
    }
    AUTO_BUF struct buf manifest = {0};
    char stamp[STAMP_SIZE];
    manifest_begin(&manifest, request.digest);
    for (struct manifest_entry entry = {0}; manifest_next(&packed, &entry);)
        manifest_add(&manifest, entry.path, mark_script(copy.tree, &entry, stamp));
    return write_manifest(&copy, &manifest, err) ? json_object_new_object() : NULL;
}
