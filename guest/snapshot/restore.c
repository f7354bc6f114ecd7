#include "guest/snapshot/restore.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/snapshot/restore_cursor.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define MAX_COVERED 1000

struct restore {
    const struct restore_target *target;
    struct restore_cursor cursor;
    struct restore_file file;
    char *path; /* where the latest entry went */
};

enum outcome {
    DONE,
    FAILED,
    NAME_TAKEN,
    COVERED, /* a mount has the name, or is below it */
};

static void restore_free(struct restore *self)
{
    restore_cursor_free(&self->cursor);
    restore_file_close(&self->file);
    free(self->path);
}

static bool is_in_a_root(const struct restore *self, const char *path)
{
    for (const char *const *root = self->target->roots; *root; root++)
        if (path_below(path, *root))
            return true;
    return false;
}

static bool is_covered(const struct restore *self, const char *path)
{
    for (size_t i = 0; i < js_len(self->target->covered); i++)
        if (path_below(path, js_str_at(self->target->covered, i)))
            return true;
    return false;
}

static char *destination_of(const struct restore *self, const char *path)
{
    return is_covered(self, path) ? path_set_aside(path) : mem_strdup(path);
}

static enum outcome outcome_of_creating(bool is_created, struct error *err)
{
    if (is_created)
        return DONE;
    bool is_taken = errno == EEXIST;
    error_system(err, "creating it");
    return is_taken ? NAME_TAKEN : FAILED;
}

static enum outcome remove_entry(int dir, const char *name, struct error *err)
{
    if (fs_remove(dir, name, err))
        return DONE;
    /* The directories that the runtime made for a mount may be another user's. */
    return err->number == EBUSY || err->number == EACCES || err->number == EPERM ? COVERED : FAILED;
}

static enum outcome make_directory(struct restore *self, const char *name,
                                   const struct attributes *attributes, struct error *err)
{
    struct entry_status status;
    int dir = self->cursor.dir;
    enum outcome outcome = outcome_of_creating(mkdirat(dir, name, 0755) == 0, err);
    bool is_new = outcome == DONE;
    if (outcome == NAME_TAKEN && restore_stat(dir, name, &status) && S_ISDIR(status.mode))
        outcome = status.is_mount ? COVERED : DONE;
    if (outcome != DONE)
        return outcome;
    return restore_cursor_move(&self->cursor, self->path, CURSOR_WRITE, err) &&
                   restore_cursor_set(&self->cursor, attributes, is_new, err)
               ? DONE
               : FAILED;
}

static enum outcome make_hardlink(struct restore *self, const char *name, const char *source,
                                  struct error *err)
{
    AUTO_FREE char *path = destination_of(self, source);
    AUTO_FREE char *parent = path_parent(path);
    AUTO_RESTORE_CURSOR struct restore_cursor from = {.top = self->target->top, .dir = -1};
    if (!restore_cursor_move(&from, parent, CURSOR_READ, err))
        return FAILED;
    enum outcome outcome =
        outcome_of_creating(linkat(from.dir, path_base(path), self->cursor.dir, name, 0) == 0, err);
    return restore_cursor_move(&from, "", CURSOR_READ, err) ? outcome : FAILED;
}

static enum outcome make_entry(struct restore *self, const char *name, const struct change *change,
                               struct error *err)
{
    const struct attributes *attributes = &change->attributes;
    int dir = self->cursor.dir;
    int64_t *dropped = self->target->dropped_xattrs;
    switch (change->kind) {
    case CHANGE_DIRECTORY:
        return make_directory(self, name, attributes, err);
    case CHANGE_HARDLINK:
        return make_hardlink(self, name, change->source, err);
    case CHANGE_SYMLINK:
        return outcome_of_creating(symlinkat(change->source, dir, name) == 0 &&
                                       restore_owner(dir, name, attributes) &&
                                       restore_time(dir, name, attributes),
                                   err);
    case CHANGE_FIFO:
        return outcome_of_creating(mkfifoat(dir, name, 0600) == 0 &&
                                       restore_attributes(dir, name, attributes, dropped),
                                   err);
    default:
        return outcome_of_creating(restore_file_create(&self->file, dir, name, attributes, dropped),
                                   err);
    }
}

/* It looks at what has the name only when creating fails, which saves a call for most files. */
static enum outcome replace_entry(struct restore *self, const char *name,
                                  const struct change *change, struct error *err)
{
    enum outcome outcome = make_entry(self, name, change, err);
    if (outcome != NAME_TAKEN)
        return outcome;
    outcome = remove_entry(self->cursor.dir, name, err);
    return outcome == DONE ? make_entry(self, name, change, err) : outcome;
}

static bool set_attributes(struct restore *self, const char *name,
                           const struct attributes *attributes, struct error *err)
{
    struct entry_status status;
    if (restore_stat(self->cursor.dir, name, &status) && S_ISDIR(status.mode))
        return restore_cursor_move(&self->cursor, self->path, CURSOR_WRITE, err) &&
               restore_cursor_set(&self->cursor, attributes, false, err);
    return restore_attributes(self->cursor.dir, name, attributes, self->target->dropped_xattrs) ||
           error_system(err, "setting its attributes");
}

static bool empty_directory(int dir, struct error *err)
{
    AUTO_NAMES struct names names = {0};
    if (!fs_list(dir, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (remove_entry(dir, names.items[i], err) == FAILED)
            return false;
    return true;
}

static bool change_root(struct restore *self, const struct change *change, struct error *err)
{
    if (!restore_cursor_move(&self->cursor, change->path, CURSOR_WRITE, err))
        return false;
    if (change->kind == CHANGE_REMOVE && !text_equal(change->path, ROOTFS))
        return empty_directory(self->cursor.dir, err);
    if (change->kind == CHANGE_DIRECTORY || change->kind == CHANGE_ATTRIBUTES)
        return restore_cursor_set(&self->cursor, &change->attributes, false, err);
    return error_set(err, ERROR_DAMAGED, "it must be a directory");
}

static bool set_access(int top, const char *root, const struct attributes *attributes,
                       struct error *err)
{
    return (restore_owner(top, root, attributes) &&
            fchmodat(top, root, attributes->mode, 0) == 0) ||
           errno == EROFS || error_system(err, "setting its mode and owner");
}

static enum outcome change_entry(struct restore *self, const struct change *change,
                                 struct error *err)
{
    mem_set(&self->path, NULL);
    self->path = destination_of(self, change->path);
    AUTO_FREE char *parent = path_parent(self->path);
    const char *name = path_base(self->path);
    bool is_set_aside = !text_equal(self->path, change->path);
    if (!restore_cursor_move(&self->cursor, parent, is_set_aside ? CURSOR_CREATE : CURSOR_WRITE,
                             err))
        return FAILED;
    if (change->kind == CHANGE_REMOVE || change->kind == CHANGE_WHITEOUT)
        return remove_entry(self->cursor.dir, name, err) == FAILED ? FAILED : DONE;
    if (change->kind == CHANGE_ATTRIBUTES)
        return set_attributes(self, name, &change->attributes, err) ? DONE : FAILED;
    if (change->kind != CHANGE_FILE || !*change->source)
        return replace_entry(self, name, change, err);
    if (restore_file_open(&self->file, self->cursor.dir, name, &change->attributes,
                          self->target->dropped_xattrs))
        return DONE;
    error_system(err, "opening it");
    return FAILED;
}

static bool is_for_a_restore(const struct restore *self, const struct change *change)
{
    if (change->kind == CHANGE_COPY || !is_in_a_root(self, change->path))
        return false;
    if (change->kind == CHANGE_HARDLINK)
        return is_in_a_root(self, change->source) && strchr(change->source, '/') &&
               !path_below(change->source, change->path);
    return change->kind != CHANGE_FILE || !*change->source ||
           text_equal(change->source, change->path);
}

static bool removes_set_aside(const struct restore *self, const struct change *change)
{
    for (size_t i = 0; change->kind == CHANGE_REMOVE && i < js_len(self->target->covered); i++) {
        AUTO_FREE char *aside = path_set_aside(js_str_at(self->target->covered, i));
        if (path_below(aside, change->path) || path_below(change->path, aside))
            return true;
    }
    return false;
}

static bool begin_entry(struct restore *self, const struct change *change, struct error *err)
{
    if (!is_for_a_restore(self, change))
        return error_set(err, ERROR_DAMAGED, "no restore has such a change");
    if (removes_set_aside(self, change))
        return error_set(err, ERROR_CONFLICT, "it now has files that a mount hides");
    if (!strchr(change->path, '/'))
        return change_root(self, change, err);
    const char *name = path_below(change->path, ROOTFS);
    if (name && change->kind == CHANGE_DIRECTORY && text_in(name, self->target->roots) &&
        !text_equal(name, ROOTFS))
        return set_access(self->target->top, name, &change->attributes, err);
    enum outcome outcome = change_entry(self, change, err);
    if (outcome == COVERED && !is_covered(self, change->path) &&
        js_len(self->target->covered) < MAX_COVERED) {
        js_push_str(self->target->covered, change->path);
        outcome = change_entry(self, change, err);
    }
    if (outcome == COVERED)
        return error_set(err, ERROR_SYSTEM, "a mount hides it, and it cannot be set aside");
    return outcome == DONE;
}

static bool end_file(struct restore *self, struct error *err)
{
    const struct restore_target *target = self->target;
    struct restore_file *file = &self->file;
    struct stat status;
    if (!restore_file_finish(file))
        return error_system(err, "writing");
    bool has_several = file->chunk_count && file->chunks[0].length < file->offset;
    if (has_several && target->on_chunks && fstat(file->fd, &status) == 0)
        target->on_chunks(target->arg, self->path, status.st_ino, file->chunks, file->chunk_count);
    restore_file_close(file);
    return true;
}

static bool apply_change(void *arg, const struct change *change, struct error *err)
{
    struct restore *self = arg;
    if (change->kind == CHANGE_PROGRESS)
        return true;
    if (change->path)
        return begin_entry(self, change, err) || error_prefix(err, "restoring /%s", change->path);
    bool is_applied = change->kind == CHANGE_FILE_END ? end_file(self, err)
                                                      : restore_file_add(&self->file, change, err);
    return is_applied || error_prefix(err, "restoring /%s", self->path);
}

bool restore_apply(const struct restore_target *target, struct source changes, struct error *err)
{
    CLEANUP(restore_free)
    struct restore self = {
        .target = target,
        .cursor = {.top = target->top, .dir = -1, .dropped_xattrs = target->dropped_xattrs},
        .file = {.fd = -1},
    };
    return changes_read(changes, (struct change_sink){apply_change, &self}, err) &&
           restore_cursor_move(&self.cursor, "", CURSOR_READ, err);
}
