/* A page of a directory's entries. */
#include <string.h>

#include "guest/fs/file/entry.h"
#include "lib/util/path.h"

bool file_list(struct file_job *job, int dir, const char *path, struct error *err)
{
    AUTO_NAMES struct names names = {0};
    if (!fs_list(dir, &names, err))
        return false;
    json_object *entries = job->answer.entries = json_object_new_array();
    job->answer.total = (int64_t)names.count;
    size_t limit = (size_t)job->request.limit;
    size_t used = 0;
    for (size_t i = (size_t)job->request.offset - 1; i < names.count; i++) {
        if (!file_may_continue(job, err))
            return false;
        const char *name = names.items[i];
        AUTO_FREE char *entry_path = job->request.details ? path_resolve(path, name) : NULL;
        AUTO_JS json_object *entry =
            entry_path ? entry_describe(job, dir, name, entry_path) : entry_summarize(dir, name);
        used += entry_path ? js_size(entry) : strlen(name) + FILE_ITEM_BYTES;
        if (js_len(entries) && (js_len(entries) == limit || used > job->room)) {
            job->answer.truncated_by = js_len(entries) == limit ? "entries" : "bytes";
            job->answer.next_offset = (int64_t)i + 1;
            break;
        }
        json_object_array_add(entries, STEAL(entry));
    }
    return true;
}
