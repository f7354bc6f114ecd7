/* The pages of the snapshot job's list and diff. */
#include <string.h>

#include "worker/jobs/snapshot.h"

#define OUTCOME_ROOM 512 /* for the fields around a page */

struct page page_open(struct job_run *job, const char *field, int64_t limit)
{
    js_set(job->outcome, field, json_object_new_array());
    return (struct page){.job = job,
                         .field = field,
                         .limit = (size_t)limit,
                         .room = job_result_room(job) - OUTCOME_ROOM};
}

bool page_add(struct page *page, json_object *item, size_t cursor_bytes)
{
    json_object *items = js_get(page->job->outcome, page->field);
    size_t size = js_size(item) + 1;
    if (js_len(items) >= page->limit || size + cursor_bytes > page->room) {
        json_object_put(item);
        page->is_full = true;
        return false;
    }
    page->room -= size;
    json_object_array_add(items, item);
    return true;
}

void page_warn(struct page *page, const char *item, const struct error *cause)
{
    AUTO_FREE char *warning = mem_printf("snapshot %s is left out: %s", item, cause->message);
    job_warn(page->job, "%s", warning);
    page->has_warning = true;
    page->room -= MIN(page->room, strlen(warning) + strlen("\"\","));
}

bool page_check_progress(const struct page *page, struct error *err)
{
    if (!page->is_full || js_len(js_get(page->job->outcome, page->field)) || page->has_warning)
        return true;
    js_remove(page->job->outcome, "next_cursor");
    return error_set(err, ERROR_TOO_LARGE,
                     "the next of the %s does not fit in a result: raise max_result_bytes",
                     page->field);
}

bool page_fail(struct page *page, struct error *err)
{
    js_remove(page->job->outcome, page->field);
    return snapshot_job_fail(err);
}

bool page_fail_cursor(const char *listing, struct error *err)
{
    return error_set(err, ERROR_INVALID_JOB,
                     "\"cursor\" is not a \"next_cursor\" of %s: leave it out to start again",
                     listing);
}
