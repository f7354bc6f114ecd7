/* Applies the worker's changes, and makes the index match without sending anything. */
#include <string.h>

#include "guest/base/storage.h"
#include "guest/snapshot/captures.h"
#include "guest/snapshot/op.h"
#include "guest/snapshot/overlay.h"
#include "guest/snapshot/scan.h"
#include "guest/snapshot/slab.h"
#include "guest/snapshot/status.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define IDLE_TIMEOUT_MS 2000

struct restoring {
    struct scan scan;
    struct table files; /* of struct restored_file */
    json_object *covered;
    int64_t dropped_xattrs;
    bool is_overlay; /* its lower layer has the files */
};

static void restoring_free(struct restoring *self)
{
    TABLE_EACH (struct restored_file, file, &self->files) {
        chunks_release(file->chunks);
        slab_free(file, sizeof *file);
    }
    table_free(&self->files);
    scan_free(&self->scan);
    json_object_put(self->covered);
}

static struct root *root_of(const char *path)
{
    ROOTS_EACH (root)
        if (path_below(path, root->name))
            return root;
    return NULL;
}

static void on_chunks(void *arg, const char *path, uint64_t number,
                      const struct restore_chunk *chunks, size_t count)
{
    struct restoring *self = arg;
    const struct root *root = root_of(path);
    uint64_t inode = status_inode(root, root->device, number);
    struct restored_file *file = table_get(&self->files, restored_file_key, inode);
    if (!file) {
        file = slab_alloc(sizeof *file);
        file->inode = inode;
        table_add(&self->files, restored_file_key, file);
    }
    chunks_release(file->chunks);
    file->chunks = chunks_of_restored(chunks, count);
    overlay_store_chunks(number, chunks, count);
}

/* The processes that a halt has killed may not have been reaped yet. */
static bool hold_when_idle(struct error *err)
{
    for (int64_t until_ms = clock_ms() + IDLE_TIMEOUT_MS; clock_ms() < until_ms;
         clock_sleep_ms(1)) {
        writers_hold();
        struct writers writers = writers_now();
        AUTO_OPEN_FILES struct open_files files = {0};
        if (!writers.are_idle)
            open_files_scan(&files);
        if (!writers.are_active && !files.has_processes) {
            writers_clear_leftovers(writers);
            return true;
        }
        writers_release();
    }
    return error_set(err, ERROR_CONFLICT, "files cannot be restored while a process is alive");
}

static void set_all_unsent(struct directory *directory)
{
    TABLE_EACH (struct entry, child, &directory->children) {
        child->now.is_unsent = true;
        if (child->now.type == ENTRY_DIRECTORY)
            set_all_unsent(child->now.directory);
    }
}

/* Makes the next save send them. */
static void queue_unsent(struct directory *directory)
{
    TABLE_EACH (struct entry, child, &directory->children) {
        struct version *now = &child->now;
        if (now->is_unsent) {
            now->stamp = now->attributes = now->content = 0;
            index_mark(child, 0);
        }
        if (now->is_unsent && now->type == ENTRY_FILE)
            chunks_release(STEAL(now->chunks));
        if (now->is_unsent && now->type == ENTRY_DIRECTORY)
            queue_unsent(now->directory);
    }
}

/* Sets the entry at `path` and its ancestors as unsent, and returns it, or NULL without a parent.
 */
static struct entry *set_path_unsent(const char *path)
{
    struct root *root = root_of(path);
    AUTO_FREE char *names = mem_strdup(path_below(path, root->name));
    struct entry *entry = root->entry;
    for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
        if (entry->now.type != ENTRY_DIRECTORY)
            return NULL;
        entry = overlay_add_child(entry->now.directory, name);
        entry->now.is_unsent = true;
    }
    return entry;
}

/* The worker has the files at `path`, where the next save removes them, and not where they are. */
static void note_covered(const char *path)
{
    struct entry *hidden = set_path_unsent(path);
    if (hidden && (hidden->now.type == ENTRY_NONE || hidden->now.type == ENTRY_IMAGE)) {
        index_set(hidden, index_unknown_version());
        index_mark(hidden, 0);
    }
    AUTO_FREE char *moved = path_set_aside(path);
    struct entry *entry = set_path_unsent(moved);
    if (entry && entry->now.type == ENTRY_DIRECTORY)
        set_all_unsent(entry->now.directory);
}

/* What the image or the runtime has put there is in no capture. */
static bool prepare_new_sandbox(struct restoring *self, bool is_preloaded, struct error *err)
{
    captures_forget();
    self->is_overlay = is_preloaded && overlay_become_base();
    if (is_preloaded)
        return true;
    self->scan.adopts = true;
    if (!scan_round(&self->scan, err))
        return false;
    ROOTS_EACH (root)
        if (!root->has_image)
            set_all_unsent(root->entry->now.directory);
    return true;
}

static bool prepare(struct restoring *self, const struct restore_request *request,
                    struct error *err)
{
    bool is_from_empty = !request->base || text_equal(request->base, EMPTY_CAPTURE);
    if (is_from_empty && !writers_now().job_starts)
        return prepare_new_sandbox(self, request->is_preloaded, err);
    bool is_known = captures_select(is_from_empty ? EMPTY_CAPTURE : request->base, NULL);
    if (is_known && !scan_round(&self->scan, err))
        return false;
    return (is_known && !self->scan.output.total_bytes && !scan_has_queue()) ||
           error_set(err, ERROR_CONFLICT,
                     "the sandbox's files are not those of the restore's base");
}

static bool apply_changes(struct restoring *self, struct exchange *exchange, struct error *err)
{
    const char *names[MAX_ROOTS + 1] = {0};
    ROOTS_EACH (root)
        names[root - roots] = root->name;
    AUTO_FD int top = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct restore_target target = {.top = top,
                                    .roots = names,
                                    .on_chunks = on_chunks,
                                    .arg = self,
                                    .covered = self->covered,
                                    .dropped_xattrs = &self->dropped_xattrs};
    return (top >= 0 || error_system(err, "opening /")) &&
           restore_apply(&target, exchange_input(exchange), err);
}

static bool adopt_files(struct restoring *self, const char *capture, struct error *err)
{
    self->scan.adopts = true;
    self->scan.restored = &self->files;
    if (!scan_round(&self->scan, err))
        return false;
    for (size_t i = 0; i < js_len(self->covered); i++)
        note_covered(js_str_at(self->covered, i));
    ROOTS_EACH (root)
        queue_unsent(root->entry->now.directory);
    captures_set_base(capture);
    return true;
}

/* This sets the first watches. Whatever the upper layer has already is left for a save. */
static bool watch_upper_layer(struct restoring *self, const char *capture, struct error *err)
{
    captures_set_base(capture);
    bool is_done = scan_round(&self->scan, err);
    index_roll_back();
    return is_done;
}

static bool restore(struct restoring *self, struct exchange *exchange, struct error *err)
{
    struct restore_request request = restore_request_read(exchange_request(exchange));
    if (!prepare(self, &request, err))
        return false;
    bool is_done = apply_changes(self, exchange, err) &&
                   (self->is_overlay ? watch_upper_layer(self, request.capture, err)
                                     : adopt_files(self, request.capture, err));
    if (!is_done) {
        captures_forget();
        return false;
    }
    if (!request.is_preloaded)
        storage_check();
    if (scan_is_clean(&self->scan))
        captures_set_unchanged(request.capture);
    return true;
}

json_object *op_restore(struct exchange *exchange, struct error *err)
{
    if (!hold_when_idle(err))
        return NULL;
    CLEANUP(restoring_free)
    struct restoring self = {.scan.output = {.exchange = exchange, .discards = true},
                             .covered = json_object_new_array()};
    bool is_done = restore(&self, exchange, err);
    writers_release();
    struct restore_reply reply = {.covered = self.covered, .dropped_xattrs = self.dropped_xattrs};
    return is_done ? restore_reply_write(&reply) : NULL;
}
