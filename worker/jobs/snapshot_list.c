/* The snapshot job's list: a session's history, or the tenant's named snapshots. */
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "worker/jobs/snapshot.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/names.h"
#include "worker/snapshot/repo.h"

#define DEFAULT_PAGE 100 /* each snapshot is a request to the store */
#define MAX_PAGE 1000

static json_object *describe(const struct snapshot *snapshot, const char *name)
{
    const struct snapshot_header *header = &snapshot->header;
    char at[TIMESTAMP_SIZE];
    json_object *item = json_object_new_object();
    js_set_str(item, "id", snapshot_id_of(snapshot->entry).text);
    if (name)
        js_set_str(item, "name", name);
    js_set_str(item, "at", timestamp_format(at, header->at_ms));
    if (header->session)
        js_set_str(item, "session", header->session);
    if (header->job)
        js_set_str(item, "job", header->job);
    if (!name && header->job && !header->previous && !header->floor && !header->origin)
        js_set_bool(item, "first", true);
    js_set_int(item, "entries", snapshot->tree.entries);
    js_set_int(item, "bytes", snapshot->tree.bytes);
    return item;
}

/* The cursor is the id of the next page's first snapshot. That of this page's last would not do, as
 * a later save may replace it. */
static bool add_history_entry(void *arg, const struct snapshot *snapshot)
{
    struct page *page = arg;
    if (page_add(page, describe(snapshot, NULL), sizeof(struct snapshot_id)))
        return true;
    js_set_str(page->job->outcome, "next_cursor", snapshot_id_of(snapshot->entry).text);
    return false;
}

static void warn_of_gap(void *arg, struct pack_id entry, const struct error *cause)
{
    page_warn(arg, snapshot_id_of(entry).text, cause);
}

static bool list_history(struct page *page, const struct repo *repo, const char *cursor,
                         struct error *err)
{
    AUTO_JS json_object *object = history_read_record(repo, page->job->spec.common.session, err);
    struct session_record record = session_record_read(object);
    AUTO_SNAPSHOT struct snapshot last = {0};
    if (!object || !history_load_last(&last, repo, &record, cursor ? NULL : warn_of_gap, page, err))
        return false;
    struct pack_id first = {0};
    if (cursor && (!snapshot_id_parse(cursor, &first) || !first.seq ||
                   first.log != last.entry.log || first.seq > last.entry.seq))
        return page_fail_cursor("this session's history", err);
    struct history_walk walk = {
        .first_seq = first.seq, .visit = add_history_entry, .on_gap = warn_of_gap, .arg = page};
    return history_walk(repo, &last, walk, err);
}

/* The cursor is the last name of the page before. */
static bool list_names(struct page *page, const struct repo *repo, const char *cursor,
                       struct error *err)
{
    if (cursor && !text_is_word(cursor))
        return page_fail_cursor("the named snapshots", err);
    AUTO_JS json_object *names = names_page(repo, cursor ? cursor : "", page->limit + 1, err);
    if (!names)
        return false;
    size_t done = 0;
    for (; done < MIN(js_len(names), page->limit) && page->room; done++) {
        const char *name = js_str_at(names, done);
        AUTO_SNAPSHOT struct snapshot snapshot = {0};
        if (name_load(&snapshot, repo, name, err)) {
            if (!page_add(page, describe(&snapshot, name), WORD_MAX))
                break;
        } else if (err->code == ERROR_DAMAGED) {
            page_warn(page, name, err);
        } else if (err->code != ERROR_NOT_FOUND) {
            return false;
        }
    }
    if (done && done < js_len(names))
        js_set_str(page->job->outcome, "next_cursor", js_str_at(names, done - 1));
    return true;
}

static bool list_snapshots(struct job_run *job, struct error *err)
{
    const struct snapshot_list_job *spec = &job->spec.as.snapshot_list;
    struct repo repo = context_repo(&job->context);
    struct page page =
        page_open(job, "snapshots", spec->limit ? MIN(spec->limit, MAX_PAGE) : DEFAULT_PAGE);
    const char *cursor = spec->cursor && *spec->cursor ? spec->cursor : NULL;
    bool is_filled = job->spec.common.session ? list_history(&page, &repo, cursor, err)
                                              : list_names(&page, &repo, cursor, err);
    return (is_filled && page_check_progress(&page, err)) || page_fail(&page, err);
}

const struct job_handler snapshot_list_handler = {.perform = list_snapshots,
                                                  .needs_no_profile = true};
