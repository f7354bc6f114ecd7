#include "guest/fs/file/xattrs.h"

#include <errno.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "lib/util/text.h"

#define NAMESPACE "user."
#define MAX_BYTES ((size_t)(16 * KIB)) /* of an entry's names and values */

/* Only paths are accepted without opening the file, and this one has no link of a job's. */
json_object *xattrs_read(int dir, const char *name)
{
    AUTO_FREE char *path = mem_printf("/proc/self/fd/%d/%s", dir, name);
    if (llistxattr(path, NULL, 0) <= 0)
        return NULL;
    AUTO_FREE char *names = mem_resize(NULL, XATTR_LIST_MAX);
    AUTO_FREE char *value = mem_resize(NULL, MAX_BYTES);
    AUTO_JS json_object *xattrs = json_object_new_object();
    ssize_t len = llistxattr(path, names, XATTR_LIST_MAX);
    size_t used = 0;
    for (const char *key = names; key - names < len; key += strlen(key) + 1) {
        bool is_wanted = text_starts(key, NAMESPACE) && utf8_valid(bytes_of(key));
        ssize_t size = is_wanted ? lgetxattr(path, key, value, MAX_BYTES) : -1;
        struct bytes text = {value, (size_t)size};
        if (size < 0 || used + strlen(key) + text.len > MAX_BYTES || !utf8_valid(text))
            continue;
        used += strlen(key) + text.len;
        js_set_bytes(xattrs, key, text);
    }
    return js_len(xattrs) ? STEAL(xattrs) : NULL;
}

static bool fail(const char *path, struct error *err)
{
    if (errno == ENOTSUP || errno == E2BIG || errno == ERANGE)
        return error_set(err, ERROR_INVALID_PATH,
                         "the file system of %.1000s cannot hold these extended attributes", path);
    file_fail(err, path);
    return error_prefix(err, "setting extended attributes");
}

bool xattrs_replace(int fd, const json_object *wanted, const char *path, struct error *err)
{
    if (!wanted)
        return true;
    AUTO_FREE char *names = mem_resize(NULL, XATTR_LIST_MAX);
    ssize_t len = flistxattr(fd, names, XATTR_LIST_MAX);
    for (const char *key = names; key - names < len; key += strlen(key) + 1)
        if (text_starts(key, NAMESPACE) && !js_get(wanted, key) && fremovexattr(fd, key) != 0 &&
            errno != ENODATA)
            return fail(path, err);
    JS_EACH (xattr, wanted) {
        struct bytes value = js_bytes(xattr.value);
        if (fsetxattr(fd, xattr.key, value.data, value.len, 0) != 0)
            return fail(path, err);
    }
    return true;
}
