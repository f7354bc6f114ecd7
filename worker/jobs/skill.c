/* The skill job's operations on the catalog: list, get and delete. */
#include <string.h>

#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/jobs/jobs.h"
#include "worker/session/reconcile.h"

#define DEFAULT_PAGE 200
#define MAX_NAMED 50

static json_object *visible_names(const struct work *work)
{
    AUTO_JS json_object *all = js_sorted_keys(work->catalog->skills);
    json_object *names = json_object_new_array();
    for (size_t i = 0; i < js_len(all); i++)
        if (work_sees(work, js_str_at(all, i)))
            js_push_str(names, js_str_at(all, i));
    return names;
}

json_object *skill_lookup(const struct work *work, struct error *err)
{
    const char *skill = js_str(work->job, "skill");
    json_object *entry = catalog_entry(work->catalog, skill);
    if (entry && work_sees(work, skill))
        return entry;

    AUTO_JS json_object *names = visible_names(work);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(names) && i <= MAX_NAMED; i++)
        buf_add_item(&list, i < MAX_NAMED ? js_str_at(names, i) : "and more");
    error_set(err, ERROR_SKILL_NOT_FOUND,
              "there is no skill \"%s\": register it first. Visible are: %s", skill,
              list.len ? buf_text(&list) : "none");
    return NULL;
}

bool skill_blame_store(const char *skill, struct error *err)
{
    if (err->code != ERROR_NOT_FOUND && err->code != ERROR_DAMAGED)
        return false;
    return error_set(err, ERROR_STORE_FAILED,
                     "the blob store's copy of skill %s is %s: register it again", skill,
                     err->code == ERROR_DAMAGED ? "damaged" : "missing");
}

bool skill_describe(struct work *work, const char *skill, const json_object *entry,
                    struct error *err)
{
    AUTO_BLOB struct blob_reader blob = {0};
    AUTO_BUF struct buf text = {0};
    if (!blob_open(&blob, work_shelf(work, SHELF_SKILLS), js_str(entry, "instructions"), err))
        return skill_blame_store(skill, err);
    if (blob.object->size > 64 * MIB)
        error_set(err, ERROR_DAMAGED, "it is too long");
    else if (blob_copy(&blob, sink_to_buf(&text), err)) {
        js_set(work->outcome, "skill_info", skill_info(skill, entry));
        js_set_bytes(work->outcome, "instructions", buf_bytes(&text));
        return true;
    }
    return skill_blame_store(skill, err);
}

/* On one line, and unable to close its element. */
static void add_element(struct buf *prompt, const char *tag, const char *text)
{
    buf_printf(prompt, "<%s>", tag);
    for (; *text; text++) {
        const char *entity = *text == '<'   ? "&lt;"
                             : *text == '>' ? "&gt;"
                             : *text == '&' ? "&amp;"
                                            : NULL;
        if (entity)
            buf_add_text(prompt, entity);
        else
            buf_add_char(prompt, (char)((unsigned char)*text < 0x20 ? ' ' : *text));
    }
    buf_printf(prompt, "</%s>\n", tag);
}

static void add_to_prompt(struct buf *prompt, const char *skill, const json_object *entry)
{
    AUTO_FREE char *location = mem_printf(SKILLS_ROOT "/%s/%s", skill, js_str(entry, "doc"));
    buf_add_text(prompt, "<skill>\n");
    add_element(prompt, "name", skill);
    add_element(prompt, "description", js_str_or(entry, "description", ""));
    add_element(prompt, "location", location);
    buf_add_text(prompt, "</skill>\n");
}

bool job_skill_list(struct work *work, struct error *err)
{
    (void)err;
    const char *cursor = js_str_or(work->job, "cursor", "");
    size_t limit = (size_t)js_int(work->job, "limit", DEFAULT_PAGE);
    AUTO_JS json_object *names = visible_names(work);
    json_object *page = js_array(work->outcome, "skills");
    AUTO_BUF struct buf elements = {0};
    size_t size = 0;
    for (size_t i = 0; i < js_len(names); i++) {
        const char *skill = js_str_at(names, i);
        if (strcmp(skill, cursor) <= 0)
            continue;
        if (js_len(page) >= limit || size + elements.len > work_result_room(work) / 2) {
            js_set_str(work->outcome, "next_cursor", js_str_at(names, i - 1));
            break;
        }
        json_object *info = skill_info(skill, catalog_entry(work->catalog, skill));
        if (!work->session->is_pseudo)
            js_set_bool(info, "active", js_get(work->session->active, skill));
        size += js_text(info).len;
        json_object_array_add(page, info);
        add_to_prompt(&elements, skill, catalog_entry(work->catalog, skill));
    }
    js_set_int(work->outcome, "total", (int64_t)js_len(names));
    if (elements.len)
        js_setf(
            work->outcome, "prompt",
            "These skills hold instructions and files for particular tasks. When a task matches a "
            "skill's description, activate that skill by name and follow its instructions.\n"
            "<available_skills>\n%s</available_skills>\n",
            buf_text(&elements));
    else
        js_set_str(work->outcome, "prompt", "");
    return true;
}

bool job_skill_get(struct work *work, struct error *err)
{
    json_object *entry = skill_lookup(work, err);
    return entry && skill_describe(work, js_str(work->job, "skill"), entry, err);
}

static bool remove_entry(void *arg, json_object *skills, int64_t revision, struct error *err)
{
    (void)revision;
    const struct work *work = arg;
    const char *skill = js_str(work->job, "skill");
    const char *expected = js_str(work->job, "if_digest");
    const char *digest = js_str(js_get(skills, skill), "digest");
    if (digest && expected && !text_equal(digest, expected))
        return error_set(err, ERROR_SKILL_EXISTS,
                         "skill %s has changed, and is now %s: give that as \"if_digest\"", skill,
                         digest);
    js_remove(skills, skill);
    return work_holds_lease(work, err);
}

/* Sessions lose it before their next job. Its objects stay until they are collected. */
bool job_skill_delete(struct work *work, struct error *err)
{
    json_object *entry = skill_lookup(work, err);
    if (!entry && work->was_interrupted) {
        work_warn(work,
                  "there is no such skill: a worker that had this job before may have deleted it");
        return true;
    }
    AUTO_JS json_object *info = entry ? skill_info(js_str(work->job, "skill"), entry) : NULL;
    if (!entry || !catalog_update(&work->worker->catalogs, &work->catalog, remove_entry, work, err))
        return false;
    js_set(work->outcome, "skill_info", STEAL(info));
    return true;
}
