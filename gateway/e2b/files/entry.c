/* A file job's entry as envd's EntryInfo. */
#include <string.h>
#include <sys/stat.h>

#include "gateway/e2b/files/private.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "proto/guest.h"

static const char *type_of(const char *type)
{
    return text_equal(type, "file")     ? "FILE_TYPE_FILE"
           : text_equal(type, "folder") ? "FILE_TYPE_DIRECTORY"
           : text_equal(type, "link")   ? "FILE_TYPE_SYMLINK"
                                        : "FILE_TYPE_UNSPECIFIED";
}

/* As Go prints a mode: letters for the type and the special bits, or else a dash, and nine more. */
static void set_permissions(json_object *info, const char *type, int64_t mode)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s%s%s%s",
               text_equal(type, "folder") ? "d"
               : text_equal(type, "link") ? "L"
               : text_equal(type, "file") ? ""
                                          : "?",
               mode & S_ISUID ? "u" : "", mode & S_ISGID ? "g" : "", mode & S_ISVTX ? "t" : "");
    if (!text.len)
        buf_add_char(&text, '-');
    for (int bit = 0; bit < 9; bit++)
        buf_add(&text, mode & (S_IRUSR >> bit) ? &"rwx"[bit % 3] : "-", 1);
    js_set_str(info, "permissions", text.data);
}

void files_set_metadata(json_object *entry, const json_object *xattrs)
{
    JS_EACH (xattr, xattrs)
        if (text_starts(xattr.key, METADATA_XATTR))
            js_set_bytes(js_object(entry, "metadata"), xattr.key + strlen(METADATA_XATTR),
                         js_bytes(xattr.value));
}

/* A link has its target's type and mode. With `isSymlink`, the newest SDKs would give it another
 * type than older ones, so only a link that leads nowhere has it. */
json_object *files_entry(const json_object *native, const char *path)
{
    struct file_entry entry = file_entry_read(native);
    bool is_link = text_equal(entry.type, "link");
    json_object *info = json_object_new_object();
    js_set_str(info, "name", text_equal(path, "/") ? path : path_base(path));
    js_set_str(info, "path", path);
    js_set_str(info, "type",
               type_of(is_link && entry.target_type ? entry.target_type : entry.type));
    js_setf(info, "size", "%lld", (long long)MAX(MAX(entry.size, entry.own_size), 0));
    js_set_int(info, "mode", MAX(is_link ? entry.target_mode : entry.mode, 0) & ACCESSPERMS);
    set_permissions(info, entry.type, MAX(entry.mode, 0));
    js_set_str(info, "owner", entry.owner ? entry.owner : "");
    js_set_str(info, "group", entry.group ? entry.group : "");
    if (entry.modified_at)
        js_set_str(info, "modifiedTime", entry.modified_at);
    if (is_link)
        js_set_str(info, "symlinkTarget", entry.target_path ? entry.target_path : path);
    if (is_link && !entry.target_type)
        js_set_bool(info, "isSymlink", true);
    files_set_metadata(info, entry.xattrs);
    return info;
}
