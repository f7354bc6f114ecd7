#include <errno.h>
#include <string.h>

#include "guest/snapshot/inodes.h"
#include "guest/snapshot/link_calls.h"
#include "guest/snapshot/pause.h"
#include "guest/snapshot/private.h"
#include "guest/snapshot/watch.h"
#include "lib/util/clock.h"

#define WATCH_INTERVAL_MS 20
#define MAX_PASSES 4           /* a pass can queue the other names of a file, and a walk */
#define MAX_WALK_IN_PAUSE 5000 /* entries */
#define ROUND_COST 10          /* of asking at all, for watch_add_cost */

static uint64_t round_count;

/* A file may have changed since the round that found it open, and be closed by the next. */
static struct open_files last_open_files;

/* No program has run since a round that finished alone with this count. */
static uint64_t scanned_program_starts;

uint64_t restored_file_key(const void *file)
{
    return ((const struct restored_file *)file)->inode;
}

bool scan_continue(void *arg, struct error *err)
{
    struct scan *scan = arg;
    if (scan->is_holding)
        access_release(scan, false);
    if (clock_ms() >= scan->watch_ms) {
        watch_read();
        scan->watch_ms = clock_ms() + WATCH_INTERVAL_MS;
    }
    return output_continue(&scan->output, err);
}

size_t scan_change_path_len(const struct scan *scan, const struct look *look)
{
    return look->root->has_image ? strlen(ROOTFS) + scan->path.len : scan->path.len - 1;
}

void scan_add(struct scan *scan, const struct look *look, struct change change)
{
    buf_truncate(&scan->change_path, 0);
    index_change_path(look->entry, &scan->change_path);
    change.path = scan->change_path.data;
    output_add(&scan->output, look->root, &change);
}

bool scan_apply(struct scan *scan, const struct look *look, struct version version,
                struct error *err)
{
    const struct version *now = &look->entry->now;
    if (scan->adopts && now->inode == version.inode && now->stamp == version.stamp)
        version.is_unsent = now->is_unsent;
    index_set(look->entry, version);
    return output_keep(&scan->output, err);
}

bool scan_fail_too_large(const struct scan *scan, struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE,
                     "the sandbox's files take more than the %lld MiB that can be saved",
                     (long long)((scan->max_bytes + MIB - 1) / MIB));
}

bool scan_is_alone(const struct scan *scan)
{
    return scan->round.writers.are_idle && writers_now().starts == scan->round.writers.starts;
}

bool scan_may_be_disturbed(const struct scan *scan)
{
    return !pause_is_active() && !scan_is_alone(scan);
}

static void mark_open_files(const struct open_files *files)
{
    TABLE_EACH (const struct open_file, file, &files->files) {
        struct entry *entry = inodes_first_name(file->inode);
        if (!entry)
            continue;
        bool is_silent = file->uses & USE_MAPPABLE && !entry->parent->root->has_mapping_times;
        index_mark(entry, is_silent || file->uses & USE_MAPPED ? MARK_READ : 0);
    }
}

static void begin_round(struct scan *scan)
{
    struct round *round = &scan->round;
    table_free(&round->relinked);
    *round = (struct round){
        .number = ++round_count, .settled_ns = status_clock_ns(), .writers = writers_now()};
    if (!round->writers.are_idle) {
        open_files_scan(&round->open_files);
        if (!round->open_files.has_processes && !round->writers.are_active) {
            writers_clear_leftovers(round->writers);
            round->writers.are_idle = true;
        }
    }
    watch_add_cost(ROUND_COST);
    watch_begin_round();
    link_calls_begin_round();
    mark_open_files(&last_open_files);
    mark_open_files(&round->open_files);
    ROOTS_EACH (root) {
        if (root->has_image)
            scan_queue_other_roots(root);
        root->walked_directories = 0;
        root->may_hide_changes |= !root->is_mount || round->open_files.is_incomplete;
    }
}

/* For the files that may have been written through a hard link that is gone, which only programs
 * do. A pause is too short to walk a large tree, so that waits for the next save. */
static void queue_linked_files(struct root *root)
{
    root->may_hide_changes |= root->may_have_missed_link && !link_calls_are_known();
    root->may_have_missed_link = false;
    link_calls_mark_new();
    if (!root->may_hide_changes)
        return;
    bool is_needed = root->walked_directories < root->directories &&
                     writers_now().program_starts != scanned_program_starts;
    if (is_needed && pause_is_active() && root->entries > MAX_WALK_IN_PAUSE)
        return;
    if (is_needed)
        index_mark(root->entry, MARK_WALK);
    root->may_hide_changes = false;
}

static bool scan_root(struct scan *scan, struct root *root, struct error *err)
{
    struct look look = {.entry = root->entry, .root = root, .marks = root->entry->marks};
    root->entry->marks = 0;
    if (root->has_image)
        look.image = image_top();
    buf_truncate(&scan->path, 0);
    index_path(root->entry, &scan->path);
    bool is_done;
    if (statx(AT_FDCWD, scan->path.data, 0, STATX_BASIC_STATS, &look.status) == 0) {
        look.is_recent = status_changed_ns(&look.status) >= scan->round.settled_ns;
        scan->round.saw_recent |= look.is_recent;
        is_done = scan_directory(scan, &look, err);
    } else {
        is_done = errno == ENOENT || error_system(err, "examining %s", scan->path.data);
    }
    if (!is_done)
        index_mark(root->entry, look.marks);
    return is_done;
}

static bool scan_passes(struct scan *scan, struct root *root, struct error *err)
{
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        if (root->entry->marks && !scan_root(scan, root, err))
            return false;
        queue_linked_files(root);
    }
    return true;
}

bool scan_round(struct scan *scan, struct error *err)
{
    begin_round(scan);
    bool is_done = true;
    ROOTS_EACH (root)
        is_done = is_done && scan_passes(scan, root, err);
    output_drop(&scan->output);
    access_release(scan, true);
    index_collect_garbage();
    open_files_free(&last_open_files);
    last_open_files = scan->round.open_files;
    scan->round.open_files = (struct open_files){0};
    if (is_done && scan_is_alone(scan))
        scanned_program_starts = scan->round.writers.program_starts;
    return is_done;
}

bool scan_has_queue(void)
{
    ROOTS_EACH (root)
        if (root->entry->marks)
            return true;
    return false;
}

/* Whether a file that is open now may have changed since it was examined. */
static bool has_silent_writer(void)
{
    AUTO_OPEN_FILES struct open_files files = {0};
    open_files_scan(&files);
    TABLE_EACH (const struct open_file, file, &files.files) {
        const struct entry *entry = inodes_first_name(file->inode);
        if (entry && (file->uses & USE_MAPPED || file->stamp != entry->now.stamp ||
                      (file->uses & (USE_BUSY | USE_MAPPABLE) && entry->now.is_unsure) ||
                      (file->uses & USE_MAPPABLE && !entry->parent->root->has_mapping_times)))
            return true;
    }
    return files.is_incomplete;
}

/* Either all that it saw is older than its start, or inotify shows that nothing has happened. */
static bool is_consistent(struct scan *scan)
{
    if (scan_has_queue())
        return false;
    if (!scan_may_be_disturbed(scan))
        return true;
    return !scan->round.saw_volatile &&
           (!scan->round.saw_recent ||
            (watch_is_quiet() && !has_silent_writer() && watch_is_quiet()));
}

bool scan_confirm(struct scan *scan)
{
    if (!is_consistent(scan))
        return false;
    link_calls_forget();
    return true;
}

bool scan_is_clean(const struct scan *scan)
{
    watch_apply();
    ROOTS_EACH (root)
        if (!root->is_mount || root->may_hide_changes || root->may_have_missed_link)
            return false;
    return scan_is_alone(scan) && !scan_has_queue() && watch_is_quiet();
}

void scan_free(struct scan *scan)
{
    output_free(&scan->output);
    table_free(&scan->round.relinked);
    buf_free(&scan->path);
    buf_free(&scan->change_path);
    buf_free(&scan->window);
    buf_free(&scan->xattrs);
}
