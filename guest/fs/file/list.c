/* A page of a directory's entries. */
#include <string.h>

#include "guest/fs/file/file_job.h"
#include "lib/fs/fs.h"

static const char *type_of(mode_t mode)
{
    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "other";
}

bool file_list(struct file_job *job, int dir, struct error *err)
{
    AUTO_NAMES struct names names = {0};
    if (!fs_list(dir, &names, err))
        return false;
    json_object *entries = job->answer.entries = json_object_new_array();
    job->answer.total = (int64_t)names.count;
    size_t limit = (size_t)job->request.limit;
    size_t used = 0;
    for (size_t i = (size_t)job->request.offset - 1; i < names.count; i++) {
        used += strlen(names.items[i]) + FILE_ITEM_BYTES;
        if (js_len(entries) && (js_len(entries) == limit || used > job->room)) {
            job->answer.truncated_by = js_len(entries) == limit ? "entries" : "bytes";
            job->answer.next_offset = (int64_t)i + 1;
            break;
        }
        struct stat status = {0};
        fstatat(dir, names.items[i], &status, AT_SYMLINK_NOFOLLOW);
        struct file_entry entry = {.name = names.items[i],
                                   .type = type_of(status.st_mode),
                                   .size = S_ISREG(status.st_mode) ? status.st_size : 0};
        json_object_array_add(entries, file_entry_write(&entry));
    }
    return true;
}
