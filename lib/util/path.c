#include "lib/util/path.h"

#include <string.h>

#include "lib/util/text.h"

/* Adds each part of `path` as "/PART". Returns whether one was `..`. */
static bool add_parts(struct buf *out, const char *path)
{
    bool has_dot_dot = false;
    while (*path) {
        size_t len = strcspn(path, "/");
        if (len == 2 && text_starts(path, "..")) {
            const char *slash = strrchr(buf_text(out), '/');
            buf_truncate(out, slash ? (size_t)(slash - out->data) : 0);
            has_dot_dot = true;
        } else if (len > 1 || (len == 1 && *path != '.')) {
            buf_add_char(out, '/');
            buf_add(out, path, len);
        }
        path += len + (path[len] == '/');
    }
    return has_dot_dot;
}

char *path_resolve(const char *base, const char *path)
{
    struct buf out = {0};
    if (*path != '/')
        add_parts(&out, base);
    add_parts(&out, path);
    if (!out.len)
        buf_add_char(&out, '/');
    return buf_steal(&out);
}

const char *path_below(const char *path, const char *root)
{
    size_t len = strlen(root);
    if (len == 0)
        return path;
    if (!text_starts(path, root) || (path[len] && path[len] != '/'))
        return NULL;
    return path + len + (path[len] == '/');
}

char *path_clean_relative(const char *path)
{
    AUTO_BUF struct buf out = {0};
    if (*path == '/' || add_parts(&out, path))
        return NULL;
    buf_consume(&out, 1);
    return buf_steal(&out);
}

const char *path_base(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t path_depth(const char *path)
{
    size_t depth = 1;
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return mem_strndup(path, slash ? (size_t)(slash - path) : 0);
}

char *path_join(const char *dir, const char *name)
{
    return mem_printf("%s%s%s", dir, *dir && *name ? "/" : "", name);
}
