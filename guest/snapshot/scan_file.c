/* Examines a regular file. */
#include <errno.h>
#include <unistd.h>

#include "guest/snapshot/content.h"
#include "guest/snapshot/hash.h"
#include "guest/snapshot/inodes.h"
#include "guest/snapshot/overlay.h"
#include "guest/snapshot/private.h"
#include "guest/snapshot/watch.h"

#define BYTES_PER_STAT 4096 /* reading so much costs about as much */

/* Reading such a file again costs more than waiting for a tick. */
#define MIN_WAIT_BYTES (8 * MIB)

/* The longest that one write lasts, or that a mapped page stays dirty. */
#define MAX_SILENT_NS (60 * 1000000000LL)

struct file {
    struct look *look;
    int fd;
    struct attributes attributes;
    const struct entry *original; /* has this inode in the base; or NULL */
    struct version next;
};

static void file_free(struct file *file)
{
    fd_close(&file->fd);
    chunks_release(file->next.chunks);
}

static bool is_large(const struct look *look)
{
    return look->status.stx_size > MAX_CUT_BYTES;
}

/* Whether it could be changing now, with no new time. */
static bool is_volatile(struct scan *scan, const struct look *look, int fd)
{
    struct open_files *files = &scan->round.open_files;
    bool has_times = look->root->has_mapping_times;
    bool is_fresh = status_changed_ns(&look->status) > scan->round.settled_ns - MAX_SILENT_NS;
    unsigned uses = open_files_uses(files, look->inode);
    if (uses & USE_MAPPED || (uses & USE_BUSY && is_fresh) || (uses & USE_MAPPABLE && !has_times))
        return true;
    if (!files->is_incomplete || (has_times && !is_fresh))
        return false;
    /* A process hides its files. The kernel grants a read lease only if none is writing this. */
    if (look->root->has_leases && fcntl(fd, F_SETLEASE, F_RDLCK) == 0)
        return fcntl(fd, F_SETLEASE, F_UNLCK) != 0;
    open_files_add(files, look->inode, USE_MAPPED);
    return true;
}

/* Leaves `fd` at -1, with errno, if it cannot. */
static void open_file(struct scan *scan, struct file *file)
{
    struct look *look = file->look;
    enum access access = access_unlock(scan, look);
    errno = EWOULDBLOCK;
    if (access == ACCESS_DEFERRED)
        return;
    file->fd = look_open(look, O_NONBLOCK);
    if (file->fd >= 0 && !look_attributes(scan, look, file->fd, &file->attributes))
        fd_close(&file->fd);
    if (access == ACCESS_AS_IS)
        return;
    int cause = errno;
    access_relock(scan, look);
    if (status_read(file->fd, "", &look->status)) /* nothing else runs in the tick of the chmod */
        look->is_recent = !look->status.stx_ctime.tv_nsec;
    access_release(scan, scan->is_pausing);
    errno = cause;
}

/* With no other writer, a file is settled as soon as its tick is over. */
static void wait_until_settled(const struct scan *scan, struct look *look)
{
    if (!look->is_recent || !scan_is_alone(scan))
        return;
    status_wait_past(status_changed_ns(&look->status));
    look->is_recent = status_changed_ns(&look->status) >= status_clock_ns() || !scan_is_alone(scan);
}

static bool check_size(struct scan *scan, const struct file *file, struct error *err)
{
    int64_t bytes = status_allocated_bytes(&file->look->status);
    int64_t room = scan->max_bytes - scan->round.bytes;
    if (scan->max_bytes && bytes > room)
        bytes = content_count_bytes(file->fd, (int64_t)file->look->status.stx_size);
    if (!file->look->entry->now.type && !file->original)
        scan->round.bytes += bytes;
    return !scan->max_bytes || bytes <= room || bytes <= file->look->entry->now.bytes ||
           scan_fail_too_large(scan, err);
}

/* A restore tells of each file that it writes in several chunks. */
static struct chunks *find_restored_chunks(const struct scan *scan, const struct look *look)
{
    const struct version *now = &look->entry->now;
    const struct restored_file *restored =
        scan->restored ? table_get(scan->restored, restored_file_key, look->inode) : NULL;
    if (restored)
        return restored->chunks;
    bool was_not_written =
        now->type == ENTRY_FILE && now->inode == look->inode &&
        (look->status.stx_size > MAX_CHUNK_BYTES || now->stamp == status_stamp(&look->status));
    return was_not_written ? now->chunks : NULL;
}

/* The version that most likely shares chunks with it: that of its inode, or else of its name. */
static struct chunks *find_known_chunks(const struct file *file)
{
    const struct entry *entry = file->look->entry;
    struct chunks *known = NULL;
    if (file->original && entry->now.inode != file->look->inode)
        known = index_chunks_of(file->original, index_base_of(file->original));
    if (!known)
        known = index_chunks_of(entry, &entry->now);
    return known ? known : index_chunks_of(entry, index_base_of(entry));
}

/* Adds the whole file to the output, and says whether that must stay there. */
static bool read_file(struct scan *scan, struct file *file, bool *is_kept, struct error *err)
{
    struct look *look = file->look;
    struct chunks *known = NULL;
    if (is_large(look))
        known = scan->adopts ? find_restored_chunks(scan, look) : find_known_chunks(file);
    AUTO_BUF struct buf source = {0};
    if (known && known->source && !scan->adopts)
        index_change_path(known->source, &source);
    scan_add(scan, look,
             (struct change){CHANGE_FILE, .source = source.len ? source.data : "",
                             .attributes = file->attributes});
    int64_t size = (int64_t)look->status.stx_size;
    struct content content = {.fd = file->fd,
                              .path = scan->path.data,
                              .size = size,
                              .may_have_holes =
                                  is_large(look) || status_allocated_bytes(&look->status) < size,
                              .known = known,
                              .unread = appended_skip(scan, look, file->fd, known),
                              .window = &scan->window,
                              .progress = {scan_continue, scan}};
    if (!check_size(scan, file, err) || !content_read(&content, &scan->output, err))
        return false;
    output_add(&scan->output, NULL, &(struct change){CHANGE_FILE_END});
    if (scan->adopts) { /* the worker has only the chunks that it has sent */
        chunks_release(content.chunks);
        content.chunks = chunks_retain(known);
        content.is_kept = true;
    } else if (content.chunks) {
        content.chunks->source = known ? known->source : NULL;
        content.chunks->epoch = index_epoch();
    }
    file->next.content = content.hash;
    file->next.bytes = content.bytes;
    file->next.chunks = content.chunks;
    *is_kept = content.is_kept;
    return true;
}

/* What was read is from one instant only if the file has not changed meanwhile. */
static void check_afterwards(struct scan *scan, struct file *file)
{
    struct statx after;
    if (!status_read(file->fd, "", &after) || after.stx_ino != file->look->status.stx_ino ||
        status_stamp(&after) != file->next.stamp)
        file->next.is_unsure = true;
    scan->round.saw_recent |= file->next.is_unsure || !file->look->root->has_mapping_times;
    if (is_volatile(scan, file->look, file->fd))
        file->next.is_unsure = scan->round.saw_volatile = true;
}

static void take_content(struct file *file, const struct entry *entry, const struct version *from)
{
    chunks_release(file->next.chunks);
    file->next.chunks = chunks_retain(index_chunks_of(entry, from));
    file->next.content = from->content;
    file->next.bytes = from->bytes;
}

/* The other names follow in follow_first_name. */
static bool apply(struct scan *scan, struct file *file, bool is_sent, struct error *err)
{
    struct entry *entry = file->look->entry;
    struct version next = file->next;
    file->next.chunks = NULL;
    if (!scan_apply(scan, file->look, next, err))
        return false;
    if (is_sent && next.is_linked) {
        table_add_key(&scan->round.relinked, next.inode);
        inodes_make_first(entry);
        inodes_mark_other_names(entry, MARK_RELINK);
    }
    return true;
}

/* For content that the worker has already, as the version `same` of the entry or of its original.
 */
static bool send_without_content(struct scan *scan, struct file *file, const struct version *same,
                                 struct error *err)
{
    struct look *look = file->look;
    bool is_copy = same != &look->entry->now;
    bool needs_attributes = same->attributes != file->next.attributes ||
                            (file->next.is_linked && (is_copy || look->marks & MARK_RELINK));
    output_drop(&scan->output);
    if (!is_copy && !needs_attributes && same->inode == look->inode) {
        look_refresh(look, &file->next);
        return true;
    }
    take_content(file, is_copy ? file->original : look->entry, same);
    if (is_copy) {
        AUTO_BUF struct buf source = {0};
        index_change_path(file->original, &source);
        scan_add(scan, look, (struct change){CHANGE_COPY, .source = source.data});
    }
    if (needs_attributes)
        scan_add(scan, look, (struct change){CHANGE_ATTRIBUTES, .attributes = file->attributes});
    return apply(scan, file, needs_attributes, err);
}

static bool has_content(const struct version *version, uint64_t content)
{
    return version && version->type == ENTRY_FILE && version->content == content;
}

static bool send_file(struct scan *scan, struct file *file, bool must_read, struct error *err)
{
    const struct version *now = &file->look->entry->now;
    if (!must_read)
        return send_without_content(scan, file, now, err);
    bool is_kept;
    if (!read_file(scan, file, &is_kept, err))
        return false;
    if (scan_may_be_disturbed(scan) || scan->round.open_files.has_processes)
        check_afterwards(scan, file);
    const struct version *original = file->original ? index_base_of(file->original) : NULL;
    if (!is_kept && has_content(now, file->next.content)) {
        watch_add_cost((size_t)file->next.bytes / BYTES_PER_STAT);
        return send_without_content(scan, file, now, err);
    }
    if (!is_kept && has_content(original, file->next.content))
        return send_without_content(scan, file, original, err);
    return apply(scan, file, !scan->adopts, err);
}

/* False unless another name of the file has been sent in this round, as it is now. */
static bool can_follow_first_name(const struct scan *scan, const struct look *look)
{
    if (!table_has_key(&scan->round.relinked, look->inode))
        return false;
    const struct entry *first = inodes_first_name(look->inode);
    return first && first != look->entry && !(first->marks & MARK_RELINK) &&
           first->now.stamp == status_stamp(&look->status);
}

static bool follow_first_name(struct scan *scan, const struct look *look, struct error *err)
{
    const struct entry *first = inodes_first_name(look->inode);
    AUTO_BUF struct buf source = {0};
    index_change_path(first, &source);
    scan_add(scan, look, (struct change){CHANGE_HARDLINK, .source = source.data});
    chunks_retain(index_chunks_of(first, &first->now));
    return scan_apply(scan, look, first->now, err);
}

/* A restored file is read only if its stamp will not be enough to tell that it is unchanged. */
static bool adopt_unread(struct scan *scan, const struct look *look, struct error *err)
{
    struct version next = look_version(look, ENTRY_FILE);
    next.is_linked = look->status.stx_nlink > 1;
    next.bytes = status_allocated_bytes(&look->status);
    next.chunks = chunks_retain(find_restored_chunks(scan, look));
    return scan_apply(scan, look, next, err);
}

bool scan_file(struct scan *scan, struct look *look, struct error *err)
{
    bool is_linked = look->status.stx_nlink > 1;
    bool must_read = !look_is_unchanged(look) ||
                     open_files_uses(&scan->round.open_files, look->inode) & USE_MAPPED;
    if (!must_read && !(is_linked && look->marks & MARK_RELINK))
        return true;
    if (is_linked)
        overlay_note_link(look->root, scan->path.data, look->status.stx_ino);
    if (!overlay_load_links(look->root, (struct progress){scan_continue, scan}, err))
        return false;
    if (is_linked && can_follow_first_name(scan, look))
        return follow_first_name(scan, look, err);
    if (scan->adopts ? is_large(look) : look->status.stx_size >= MIN_WAIT_BYTES)
        wait_until_settled(scan, look);
    if (scan->adopts && !look->is_recent && look->root->has_mapping_times)
        return adopt_unread(scan, look, err);

    CLEANUP(file_free) struct file file = {.look = look, .fd = -1};
    open_file(scan, &file);
    if (file.fd < 0)
        return look_fail(scan, look, err);
    file.original = look_find_original(scan, look);
    file.next = look_version(look, ENTRY_FILE);
    file.next.is_linked = is_linked;
    file.next.attributes = status_hash_attributes(&file.attributes);
    if (is_linked) {
        file.attributes.link_id = hash_random();
        file.next.attributes =
            hash_number(file.next.attributes ^ look->inode, look->status.stx_nlink);
    }
    return send_file(scan, &file, must_read, err);
}
