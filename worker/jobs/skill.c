/* The skill job's operations on the catalog: list, get and delete. */
#include "worker/jobs/skill.h"

#include <string.h>

#include "lib/util/text.h"
#include "proto/paths.h"

#define DEFAULT_PAGE 200
#define MAX_NAMED 50

static json_object *visible_names(const struct job_run *job)
{
    AUTO_JS json_object *all = js_sorted_keys(job->catalog->skills);
    json_object *names = json_object_new_array();
    for (size_t i = 0; i < js_len(all); i++)
        if (job_sees_skill(job, js_str_at(all, i)))
            js_push_str(names, js_str_at(all, i));
    return names;
}

json_object *skill_lookup(const struct job_run *job, const char *skill, struct error *err)
{
    json_object *entry = catalog_entry(job->catalog, skill);
    if (entry && job_sees_skill(job, skill))
        return entry;

    AUTO_JS json_object *names = visible_names(job);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(names) && i <= MAX_NAMED; i++)
        buf_add_item(&list, i < MAX_NAMED ? js_str_at(names, i) : "and more");
    error_set(err, ERROR_SKILL_NOT_FOUND,
              "there is no skill \"%s\": register it first. Visible are: %s", skill,
              list.len ? buf_text(&list) : "none");
    return NULL;
}

bool skill_describe(struct job_run *job, const char *skill, const json_object *entry,
                    struct error *err)
{
    AUTO_BLOB struct blob_reader blob = {0};
    AUTO_BUF struct buf text = {0};
    if (!blob_open(&blob, context_blob_dir(&job->context, BLOB_DIR_SKILLS),
                   skill_entry_read(entry).instructions, err))
        return skill_store_error(skill, err);
    if (blob.object->size > 64 * MIB)
        error_set(err, ERROR_DAMAGED, "it is too long");
    else if (blob_copy(&blob, sink_to_buf(&text), err)) {
        js_set(job->outcome, "skill_info", skill_info(skill, entry));
        js_set_bytes(job->outcome, "instructions", buf_bytes(&text));
        return true;
    }
    return skill_store_error(skill, err);
}

/* Escapes the text, so that it stays on one line and cannot close its element. */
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
    AUTO_FREE char *location = mem_printf(SKILLS_ROOT "/%s/%s", skill, skill_entry_read(entry).doc);
    buf_add_text(prompt, "<skill>\n");
    add_element(prompt, "name", skill);
    add_element(prompt, "description", js_str_or(entry, "description", ""));
    add_element(prompt, "location", location);
    buf_add_text(prompt, "</skill>\n");
}

static bool list_skills(struct job_run *job, struct error *err)
{
    (void)err;
    const struct skill_list_job *spec = &job->spec.as.skill_list;
    const char *cursor = spec->cursor ? spec->cursor : "";
    size_t limit = spec->limit ? (size_t)spec->limit : DEFAULT_PAGE;
    AUTO_JS json_object *names = visible_names(job);
    json_object *page = js_array(job->outcome, "skills");
    AUTO_BUF struct buf elements = {0};
    size_t size = 0;
    for (size_t i = 0; i < js_len(names); i++) {
        const char *skill = js_str_at(names, i);
        if (strcmp(skill, cursor) <= 0)
            continue;
        if (js_len(page) >= limit || size + elements.len > job_result_room(job) / 2) {
            js_set_str(job->outcome, "next_cursor", js_str_at(names, i - 1));
            break;
        }
        json_object *info = skill_info(skill, catalog_entry(job->catalog, skill));
        if (job->spec.common.session)
            js_set_bool(info, "active", js_get(session_info(job->session).skills->active, skill));
        size += js_text(info).len;
        json_object_array_add(page, info);
        add_to_prompt(&elements, skill, catalog_entry(job->catalog, skill));
    }
    js_set_int(job->outcome, "total", (int64_t)js_len(names));
    if (elements.len)
        js_setf(
            job->outcome, "prompt",
            "These skills hold instructions and files for particular tasks. When a task matches a "
            "skill's description, activate that skill by name and follow its instructions.\n"
            "<available_skills>\n%s</available_skills>\n",
            buf_text(&elements));
    else
        js_set_str(job->outcome, "prompt", "");
    return true;
}

static bool get_skill(struct job_run *job, struct error *err)
{
    const char *skill = job->spec.as.skill_get.skill;
    json_object *entry = skill_lookup(job, skill, err);
    return entry && skill_describe(job, skill, entry, err);
}

static bool remove_entry(void *arg, json_object *skills, int64_t revision, struct error *err)
{
    (void)revision;
    const struct job_run *job = arg;
    const char *skill = job->spec.as.skill_delete.skill;
    const char *expected = job->spec.as.skill_delete.if_digest;
    const char *digest = skill_entry_read(js_get(skills, skill)).digest;
    if (digest && expected && !text_equal(digest, expected))
        return error_set(err, ERROR_SKILL_EXISTS,
                         "skill %s has changed, and is now %s: give that as \"if_digest\"", skill,
                         digest);
    js_remove(skills, skill);
    return context_await_lease(&job->context, err);
}

/* Sessions lose it before their next job. Its objects stay until they are collected. */
static bool delete_skill(struct job_run *job, struct error *err)
{
    json_object *entry = skill_lookup(job, job->spec.as.skill_delete.skill, err);
    if (!entry && job->was_interrupted) {
        job_warn(job,
                 "there is no such skill: a worker that had this job before may have deleted it");
        return true;
    }
    AUTO_JS json_object *info = entry ? skill_info(job->spec.as.skill_delete.skill, entry) : NULL;
    if (!entry || !job_update_catalog(job, remove_entry, job, err))
        return false;
    js_set(job->outcome, "skill_info", STEAL(info));
    return true;
}

const struct job_handler skill_list_handler = {.perform = list_skills};
const struct job_handler skill_get_handler = {.perform = get_skill};
const struct job_handler skill_delete_handler = {.perform = delete_skill};
