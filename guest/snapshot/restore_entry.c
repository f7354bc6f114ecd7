#include "guest/snapshot/restore_entry.h"

#include <errno.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "guest/base/identity.h"
#include "lib/util/text.h"

#define BLOCK_BYTES (4 * KIB)
#define MAX_REPORTED_CHUNKS (256 * 1024)
#define OPEN_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
#define UMASK_PROOF_BITS 0755 /* that a new file gets as asked, and keeps when it is written */

bool restore_stat(int dir, const char *name, struct entry_status *status)
{
    struct statx own;
    struct stat parent;
    if (statx(dir, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_MODE | STATX_MTIME, &own) != 0)
        return false;
    status->mode = own.stx_mode;
    status->mtime = (struct timespec){own.stx_mtime.tv_sec, own.stx_mtime.tv_nsec};
    if (own.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)
        status->is_mount = own.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    else
        status->is_mount = S_ISDIR(own.stx_mode) && fstat(dir, &parent) == 0 &&
                           parent.st_dev != makedev(own.stx_dev_major, own.stx_dev_minor);
    return true;
}

static bool remove_xattrs(int fd)
{
    ssize_t len = flistxattr(fd, NULL, 0);
    if (len <= 0)
        return len == 0;
    AUTO_FREE char *names = mem_alloc((size_t)len);
    len = flistxattr(fd, names, (size_t)len);
    for (ssize_t at = 0; at < len; at += (ssize_t)strlen(names + at) + 1)
        if (text_starts(names + at, "user.") && fremovexattr(fd, names + at) != 0)
            return false;
    return len >= 0;
}

/* ext4 keeps an entry's attributes in one block, and says ENOSPC if they need more. */
static bool cannot_hold(struct bytes xattrs)
{
    return errno == ENOTSUP || errno == E2BIG || errno == ERANGE ||
           (errno == ENOSPC && xattrs.len > BLOCK_BYTES / 4);
}

bool restore_xattrs(int fd, struct bytes xattrs, bool is_new, int64_t *dropped)
{
    if (!is_new && !remove_xattrs(fd) && errno != ENOTSUP)
        return false;
    struct bytes rest = xattrs;
    struct bytes value;
    for (const char *name; xattrs_next(&rest, &name, &value);) {
        if (fsetxattr(fd, name, value.data, value.len, 0) == 0)
            continue;
        if (!cannot_hold(xattrs))
            return false;
        ++*dropped;
    }
    return true;
}

/* Opens a regular file whatever its mode, which it leaves with u+rw. */
static int open_regular(int dir, const char *name, int flags)
{
    struct entry_status status;
    if (!restore_stat(dir, name, &status))
        return -1;
    if (!S_ISREG(status.mode) || status.is_mount) {
        errno = status.is_mount ? EBUSY : EINVAL;
        return -1;
    }
    if ((status.mode & 0600) != 0600 && fchmodat(dir, name, 0600, 0) != 0)
        return -1;
    return openat(dir, name, flags | OPEN_FLAGS);
}

/* An id that this sandbox's user namespace lacks leaves the entry to the default user. */
bool restore_owner(int dir, const char *name, const struct attributes *attributes)
{
    struct owner owner = attributes->owner;
    if (!owner.is_set)
        owner = (struct owner){.user = identity_default_user(), .group = identity_default_group()};
    return !identity_has_root() ||
           fchownat(dir, name, owner.user, owner.group, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 ||
           errno == EINVAL;
}

bool restore_time(int dir, const char *name, const struct attributes *attributes)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {attributes->mtime, attributes->mtime_ns}};
    return utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

bool restore_attributes(int dir, const char *name, const struct attributes *attributes,
                        int64_t *dropped)
{
    struct entry_status status;
    if (!restore_stat(dir, name, &status))
        return false;
    if (S_ISREG(status.mode) || status.is_mount) {
        AUTO_FD int fd = open_regular(dir, name, O_RDONLY);
        if (fd < 0 || !restore_xattrs(fd, attributes->xattrs, false, dropped))
            return false;
    }
    return restore_owner(dir, name, attributes) &&
           (S_ISLNK(status.mode) || fchmodat(dir, name, attributes->mode, 0) == 0) &&
           restore_time(dir, name, attributes);
}

static void begin_file(struct restore_file *file, int fd, const struct attributes *attributes)
{
    *file = (struct restore_file){
        .fd = fd,
        .mode = attributes->mode,
        .needs_chmod = true,
        .mtime = {attributes->mtime, attributes->mtime_ns},
    };
}

bool restore_file_create(struct restore_file *file, int dir, const char *name,
                         const struct attributes *attributes, int64_t *dropped)
{
    mode_t mode = (attributes->mode & UMASK_PROOF_BITS) | (attributes->xattrs.len ? S_IWUSR : 0);
    begin_file(file, openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), attributes);
    file->needs_chmod = mode != attributes->mode;
    return file->fd >= 0 && restore_owner(file->fd, "", attributes) &&
           restore_xattrs(file->fd, attributes->xattrs, true, dropped);
}

bool restore_file_open(struct restore_file *file, int dir, const char *name,
                       const struct attributes *attributes, int64_t *dropped)
{
    struct stat status;
    begin_file(file, open_regular(dir, name, O_WRONLY), attributes);
    if (file->fd < 0 || fstat(file->fd, &status) != 0)
        return false;
    file->size = status.st_size;
    file->old_size = status.st_size;
    return restore_owner(file->fd, "", attributes) &&
           restore_xattrs(file->fd, attributes->xattrs, false, dropped);
}

static bool write_at(int fd, struct bytes data, int64_t offset)
{
    while (data.len) {
        ssize_t len = TEMP_FAILURE_RETRY(pwrite(fd, data.data, data.len, offset));
        if (len < 0)
            return false;
        data = bytes_after(data, (size_t)len);
        offset += len;
    }
    return true;
}

/* For a file system that cannot punch holes. */
static bool write_zeros(int fd, int64_t from, int64_t to)
{
    AUTO_FREE char *zeros = mem_alloc(MAX_CHUNK_BYTES);
    for (; from < to; from += (int64_t)MAX_CHUNK_BYTES)
        if (!write_at(fd, (struct bytes){zeros, MIN((size_t)(to - from), MAX_CHUNK_BYTES)}, from))
            return false;
    return true;
}

/* Erases the old content under the latest run of zeros. It waits for the run's end, because a block
 * is only freed by a hole that covers all of it. */
static bool flush_zeros(struct restore_file *file)
{
    int64_t from = file->zeros_from;
    file->zeros_from = file->offset;
    if (from == file->offset || from >= file->old_size)
        return true;
    if (file->offset >= file->old_size) {
        file->size = from;
        file->old_size = from;
        return ftruncate(file->fd, from) == 0;
    }
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    return fallocate(file->fd, mode, from, file->offset - from) == 0 ||
           (errno == ENOTSUP && write_zeros(file->fd, from, file->offset));
}

static void pass_content(struct restore_file *file, int64_t length)
{
    file->offset += length;
    file->zeros_from = file->offset;
    file->size = MAX(file->size, file->offset);
}

/* The length of the blocks at the start of `data` that are all zeros, or else that are not. */
static size_t run_length(struct bytes data, int64_t offset, bool of_zeros)
{
    size_t at = 0;
    while (at < data.len) {
        const char *block = data.data + at;
        size_t len = MIN(BLOCK_BYTES - ((size_t)offset + at) % BLOCK_BYTES, data.len - at);
        if ((!*block && memcmp(block, block + 1, len - 1) == 0) != of_zeros)
            break;
        at += len;
    }
    return at;
}

static bool write_sparse(struct restore_file *file, struct bytes data)
{
    while (data.len) {
        size_t zeros = run_length(data, file->offset, true);
        file->offset += (int64_t)zeros;
        data = bytes_after(data, zeros);
        struct bytes content = {data.data, run_length(data, file->offset, false)};
        if (!content.len)
            break;
        if (!flush_zeros(file) || !write_at(file->fd, content, file->offset))
            return false;
        pass_content(file, (int64_t)content.len);
        data = bytes_after(data, content.len);
    }
    return true;
}

static void note_chunk(struct restore_file *file, const unsigned char *digest, int64_t length)
{
    if (!digest || file->chunk_count == MAX_REPORTED_CHUNKS)
        return;
    file->chunks = mem_grow(file->chunks, file->chunk_count, sizeof *file->chunks);
    struct restore_chunk *chunk = &file->chunks[file->chunk_count++];
    memcpy(chunk->digest, digest, DIGEST_BYTES);
    chunk->length = length;
}

bool restore_file_add(struct restore_file *file, const struct change *chunk, struct error *err)
{
    int64_t length = chunk->kind == CHANGE_DATA ? (int64_t)chunk->data.len : chunk->length;
    if (length > INT64_MAX - file->offset)
        return error_set(err, ERROR_DAMAGED, "it is longer than a file can be");
    if (chunk->kind == CHANGE_HOLE) {
        file->offset += length;
        return true;
    }
    note_chunk(file, chunk->digest, length);
    if (chunk->kind == CHANGE_DATA)
        return write_sparse(file, chunk->data) || error_system(err, "writing");
    if (file->offset + length > file->old_size)
        return error_set(err, ERROR_CONFLICT, "it lacks the content that it should keep");
    if (!flush_zeros(file))
        return error_system(err, "writing");
    pass_content(file, length);
    return true;
}

bool restore_file_finish(struct restore_file *file)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, file->mtime};
    if (file->zeros_from < MIN(file->offset, file->size)) {
        file->size = file->zeros_from;
        if (ftruncate(file->fd, file->size) != 0)
            return false;
    }
    return (file->size == file->offset || ftruncate(file->fd, file->offset) == 0) &&
           (!file->needs_chmod || fchmod(file->fd, file->mode) == 0) &&
           futimens(file->fd, times) == 0;
}

void restore_file_close(struct restore_file *file)
{
    fd_close(&file->fd);
    free(STEAL(file->chunks));
    file->chunk_count = 0;
}
