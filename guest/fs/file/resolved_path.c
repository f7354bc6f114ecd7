#include "guest/fs/file/resolved_path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/fs/file/similar_name.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "proto/paths.h"

#define MAX_LINKS 40
#define OPEN_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

void resolved_path_free(struct resolved_path *target)
{
    fd_close(&target->dir);
    mem_set(&target->path, NULL);
}

static bool enter(struct resolved_path *target, bool creates)
{
    if (!target->exists && creates && mkdirat(target->dir, target->name, 0755) != 0 &&
        errno != EEXIST)
        return false;
    target->new_dirs += !target->exists;
    int child = openat(target->dir, target->name, O_PATH | O_DIRECTORY | OPEN_FLAGS);
    fd_close(&target->dir);
    target->dir = child;
    return child >= 0;
}

/* Walks `rest` from the workspace, up to its end or its first link. Advances `rest` past that. */
static bool walk(struct resolved_path *target, int workspace, const char **rest, bool creates)
{
    resolved_path_free(target);
    *target = (struct resolved_path){
        .dir = dup(workspace), .path = mem_strdup(WORKSPACE), .name = ".", .exists = true};
    if (!**rest)
        return fstat(target->dir, &target->status) == 0;
    for (;;) {
        size_t len = strcspn(*rest, "/");
        AUTO_FREE char *parent = target->path;
        target->path = mem_printf("%s/%.*s", parent, (int)len, *rest);
        target->name = path_base(target->path);
        *rest += len + ((*rest)[len] == '/');
        target->exists =
            fstatat(target->dir, target->name, &target->status, AT_SYMLINK_NOFOLLOW) == 0;
        if (!target->exists && !(errno == ENOENT && creates))
            return false;
        if (!**rest || (target->exists && S_ISLNK(target->status.st_mode)))
            return true;
        if (!enter(target, creates))
            return false;
    }
}

/* The path that a link stands for, with `rest` after it. NULL, with errno, on failure. */
static char *follow(const struct resolved_path *link, const char *rest)
{
    char text[PATH_MAX] = "";
    if (readlinkat(link->dir, link->name, text, sizeof text - 1) < 0)
        return NULL;
    AUTO_FREE char *parent = path_parent(link->path);
    AUTO_FREE char *base = path_resolve(parent, text);
    return path_resolve(base, rest);
}

static bool resolve(struct resolved_path *target, const struct file_job *job, const char *path,
                    bool for_writing, struct error *err)
{
    AUTO_FREE char *unresolved = mem_strdup(path);
    for (int links = 0; links <= MAX_LINKS; links++) {
        const char *rest = path_below(unresolved, WORKSPACE);
        if (!rest) {
            error_set(err, ERROR_INVALID_PATH,
                      "%.500s %s outside " WORKSPACE ", where only commands can go", path,
                      links ? "leads through a link to a place" : "is");
            return false;
        }
        if (!walk(target, job->workspace, &rest, for_writing))
            return file_fail(err, target->path);
        if (!target->exists || !S_ISLNK(target->status.st_mode))
            return true;
        char *next = follow(target, rest);
        if (!next)
            return file_fail(err, target->path);
        free(unresolved);
        unresolved = next;
    }
    errno = ELOOP;
    return file_fail(err, path);
}

/* Follows `path` part by part, and takes a similar name for each part that is missing. Returns the
 * path that this leads to, or NULL if a part has no similar name. */
static char *similar_path(const struct file_job *job, const char *path)
{
    struct error ignored;
    AUTO_FREE char *parts = mem_strdup(path_below(path, WORKSPACE));
    AUTO_FREE char *reached = mem_strdup(WORKSPACE);
    for (char *rest = parts, *part; (part = strsep(&rest, "/\\"));) {
        AUTO_RESOLVED_PATH struct resolved_path parent = NO_RESOLVED_PATH;
        AUTO_FD int dir = resolve(&parent, job, reached, false, &ignored)
                              ? resolved_path_open_dir(&parent, &ignored)
                              : -1;
        if (dir < 0 || !file_may_continue(job, &ignored))
            return NULL;
        AUTO_FREE char *name =
            !*part || fs_exists(dir, part) ? mem_strdup(part) : similar_name_find(dir, part);
        if (!name)
            return NULL;
        AUTO_FREE char *next = path_resolve(reached, name);
        mem_set(&reached, next);
    }
    return text_equal(reached, path) ? NULL : STEAL(reached);
}

/* Writes the characters beyond printable ASCII as escapes, since they may be what differs. */
static void add_escaped(struct buf *out, const char *text)
{
    for (size_t len; *text; text += MAX(len, 1)) {
        uint32_t point;
        len = utf8_decode(text, strnlen(text, 4), &point);
        if (!len)
            buf_printf(out, "\\x%02x", (unsigned char)*text);
        else if (point < ' ' || point > '~')
            buf_printf(out, point > 0xFFFF ? "\\U%08x" : "\\u%04x", point);
        else
            buf_add_char(out, *text);
    }
}

bool resolved_path_find(struct resolved_path *target, const struct file_job *job, const char *path,
                        bool for_writing, struct error *err)
{
    if (resolve(target, job, path, for_writing, err))
        return true;
    AUTO_FREE char *similar = err->code == ERROR_NOT_FOUND ? similar_path(job, path) : NULL;
    if (!similar)
        return false;
    AUTO_BUF struct buf escaped = {0};
    add_escaped(&escaped, similar);
    if (text_equal(buf_text(&escaped), similar))
        return error_set(err, ERROR_NOT_FOUND, "%.500s does not exist: did you mean \"%.500s\"?",
                         path, similar);
    return error_set(
        err, ERROR_NOT_FOUND,
        "%.500s does not exist: did you mean \"%.500s\"? With escapes, that is %.700s%s", path,
        similar, buf_text(&escaped),
        utf8_valid(bytes_of(similar)) ? "" : ". It is not UTF-8, so rename it with a command");
}

void resolved_path_remove_new_dirs(const struct resolved_path *target, const struct file_job *job)
{
    AUTO_FREE char *current = target->new_dirs ? path_parent(target->path) : NULL;
    for (int i = 0; i < target->new_dirs; i++) {
        struct error ignored;
        AUTO_FREE char *parent = path_parent(current);
        const char *relative = path_below(parent, WORKSPACE);
        AUTO_FD int dir =
            relative ? fs_open_dir(job->workspace, relative, FS_EXISTING, &ignored) : -1;
        if (dir < 0 || unlinkat(dir, path_base(current), AT_REMOVEDIR) != 0)
            return;
        mem_set(&current, parent);
    }
}

static bool require_file(const struct resolved_path *target, struct error *err)
{
    return !target->exists || S_ISREG(target->status.st_mode) ||
           error_set(err, ERROR_INVALID_PATH, "%.1000s %s", target->path,
                     S_ISDIR(target->status.st_mode) ? "is a directory"
                                                     : "is a pipe, socket or device");
}

static int open_with(const struct resolved_path *target, int flags, struct error *err)
{
    int fd = openat(target->dir, target->name, flags | OPEN_FLAGS, 0644);
    if (fd < 0)
        file_fail(err, target->path);
    return fd;
}

int resolved_path_open(const struct resolved_path *target, int flags, struct error *err)
{
    return require_file(target, err) ? open_with(target, flags, err) : -1;
}

int resolved_path_open_dir(const struct resolved_path *target, struct error *err)
{
    return open_with(target, O_RDONLY | O_DIRECTORY, err);
}

/* Gives an O_TMPFILE a name. AT_EMPTY_PATH would need a capability. */
static bool link_file(int fd, int dir, const char *name)
{
    AUTO_FREE char *source = mem_printf("/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, source, dir, name, AT_SYMLINK_FOLLOW) == 0;
}

bool resolved_path_replace(const struct resolved_path *target, struct file_job *job, fill_fn *fill,
                           void *arg, struct error *err)
{
    if (!require_file(target, err))
        return false;
    if (target->exists && faccessat(target->dir, target->name, W_OK, 0) != 0)
        return file_fail(err, target->path);
    char token[13];
    AUTO_FREE char *tmp_name = mem_printf(OWN_DIR "-%s", token_make(token, sizeof token));
    AUTO_FD int fd = openat(target->dir, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0644);
    bool is_named = fd < 0 && errno == EOPNOTSUPP; /* NFS and gVisor have no O_TMPFILE */
    if (is_named)
        fd = openat(target->dir, tmp_name, O_WRONLY | O_CREAT | O_EXCL | OPEN_FLAGS, 0644);
    if (fd < 0)
        return file_fail(err, target->path);
    bool done = fill(arg, fd, err);
    if (done && ((!is_named && !link_file(fd, target->dir, tmp_name)) ||
                 (target->exists && fchmod(fd, target->status.st_mode & 07777) != 0) ||
                 renameat(target->dir, tmp_name, target->dir, target->name) != 0))
        done = file_fail(err, target->path);
    if (!done)
        unlinkat(target->dir, tmp_name, 0);
    job->answer.size = lseek(fd, 0, SEEK_END);
    return done;
}
