/* A page of a folder's entries. */
#include <string.h>

#include "guest/fs/file/file_job.h"
#include "lib/fs/fs.h"

static const char *type_of(mode_t mode)
{
    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "other";
}

bool file_list(struct file_job *job, int folder, struct error *err)
{
    AUTO_NAMES struct names names = {0};
    if (!fs_list(folder, &names, err))
        return false;
    json_object *entries = js_array(job->answer, "entries");
    js_set_int(job->answer, "total", (int64_t)names.count);
    size_t limit = (size_t)js_int(job->request, "limit", 0);
    size_t used = 0;
    for (size_t i = (size_t)js_int(job->request, "offset", 1) - 1; i < names.count; i++) {
        used += strlen(names.items[i]) + FILE_ITEM_BYTES;
        if (js_len(entries) && (js_len(entries) == limit || used > job->room)) {
            file_truncate(job, js_len(entries) == limit ? "entries" : "bytes");
            js_set_int(job->answer, "next_offset", (int64_t)i + 1);
            break;
        }
        struct stat status = {0};
        fstatat(folder, names.items[i], &status, AT_SYMLINK_NOFOLLOW);
        json_object *entry = js_push_object(entries);
        js_set_str(entry, "name", names.items[i]);
        js_set_str(entry, "type", type_of(status.st_mode));
        js_set_int(entry, "size", S_ISREG(status.st_mode) ? status.st_size : 0);
    }
    return true;
}
