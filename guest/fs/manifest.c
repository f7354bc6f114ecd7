#include "guest/fs/manifest.h"

#include <stdio.h>
#include <string.h>

const char *stamp_of(char out[STAMP_SIZE], const struct stat *status)
{
    int kind = S_ISLNK(status->st_mode) ? 'l' : status->st_mode & S_IXUSR ? 'x' : 'f';
    if (S_ISDIR(status->st_mode))
        snprintf(out, STAMP_SIZE, "d");
    else
        snprintf(out, STAMP_SIZE, "%c %lld %lld.%ld", kind, (long long)status->st_size,
                 (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    return out;
}

bool stamp_matches(int dir, const char *name, const char *stamp)
{
    struct stat status;
    char now[STAMP_SIZE];
    return fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           strcmp(stamp_of(now, &status), stamp) == 0;
}

void manifest_begin(struct buf *manifest, const char *label)
{
    buf_add(manifest, label, strlen(label) + 1);
}

void manifest_add(struct buf *manifest, const char *path, const char *stamp)
{
    buf_add(manifest, path, strlen(path) + 1);
    buf_add(manifest, stamp, strlen(stamp) + 1);
}

const char *manifest_label(const struct buf *manifest)
{
    return buf_text(manifest);
}

/* The string after `text`, or NULL at the end. A job may have truncated the manifest anywhere. */
static const char *after(const struct buf *manifest, const char *text)
{
    size_t next = (size_t)(text - buf_text(manifest)) + strlen(text) + 1;
    return next < manifest->len ? manifest->data + next : NULL;
}

bool manifest_next(const struct buf *manifest, struct manifest_entry *entry)
{
    entry->path = after(manifest, entry->stamp ? entry->stamp : buf_text(manifest));
    entry->stamp = entry->path ? after(manifest, entry->path) : NULL;
    return entry->stamp;
}

void manifest_index(const struct buf *manifest, struct map *index)
{
    for (struct manifest_entry entry = {0}; manifest_next(manifest, &entry);)
        if (!map_get(index, entry.path))
            map_put(index, entry.path, (void *)entry.stamp);
}
