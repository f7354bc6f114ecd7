#include "worker/backend/image/resolve.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define MAX_LINKS 40
#define MAX_STEPS 256 /* parts of the path and of its links' targets, which also bounds depth */
#define MAX_PATH_BYTES 3072 /* leaves room for state_dir within PATH_MAX */

static void drop_last_part(struct buf *path)
{
    const char *slash = strrchr(buf_text(path), '/');
    buf_truncate(path, slash ? (size_t)(slash - path->data) : 0);
}

char *image_resolve(int root, const char *path, struct error *err)
{
    AUTO_BUF struct buf done = {0};
    AUTO_FREE char *todo = mem_strdup(path);
    const char *rest = todo;
    for (int links = 0, steps = 0; *(rest += strspn(rest, "/"));) {
        AUTO_FREE char *part = mem_strndup(rest, strcspn(rest, "/"));
        rest += strlen(part);
        if (++steps > MAX_STEPS || links > MAX_LINKS || done.len + strlen(part) > MAX_PATH_BYTES) {
            error_set(err, ERROR_DAMAGED, "the path is too long, or its symbolic links loop");
            return NULL;
        }
        if (text_equal(part, ".."))
            drop_last_part(&done);
        if (text_equal(part, "..") || text_equal(part, "."))
            continue;
        buf_printf(&done, "%s%s", done.len ? "/" : "", part);

        char target[PATH_MAX];
        ssize_t len = readlinkat(root, done.data, target, sizeof target);
        if (len < 0 && errno != EINVAL && errno != ENOENT && errno != ENOTDIR) {
            error_system(err, "examining /%s", done.data);
            return NULL;
        }
        if (len <= 0)
            continue;
        links++;
        drop_last_part(&done);
        if (*target == '/')
            buf_truncate(&done, 0);
        char *expanded = mem_printf("%.*s/%s", (int)len, target, rest);
        free(todo);
        rest = todo = expanded;
    }
    return mem_strdup(buf_text(&done));
}

int image_open_file(int root, const char *path, struct error *err)
{
    AUTO_FREE char *resolved = image_resolve(root, path, err);
    if (!resolved)
        return -1;
    struct stat status;
    bool is_found = fstatat(root, resolved, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
    if (is_found && !S_ISREG(status.st_mode)) {
        error_set(err, ERROR_DAMAGED, "%s is not a file", path);
        return -1;
    }
    int fd = is_found ? openat(root, resolved, O_RDONLY | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (fd < 0)
        error_system(err, "opening %s", path);
    return fd;
}
