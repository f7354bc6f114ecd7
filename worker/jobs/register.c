/* The register job: read the source, find the skill in it, store it, and enter it in the catalog.
 */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "worker/jobs/jobs.h"
#include "worker/jobs/register_source.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/reconcile.h"
#include "worker/skills/alias.h"
#include "worker/skills/doc.h"
#include "worker/skills/name.h"
#include "worker/skills/review.h"
#include "worker/skills/root.h"
#include "worker/snapshot/quota.h"

struct registration {
    struct work *work;
    struct listing listing;
    char *subdir;
    char *folder; /* the skill's own, in the sandbox or the archive; "" if it has none */
    struct skill_doc doc;
    char *name;
    json_object *entry;
    bool changed;
};

static void registration_free(struct registration *self)
{
    listing_free(&self->listing);
    skill_doc_free(&self->doc);
    json_object_put(self->entry);
    free(self->subdir);
    free(self->folder);
    free(self->name);
}

static bool check_job(struct registration *self, struct error *err)
{
    json_object *job = self->work->job;
    const char *name = js_str(job, "name");
    if (name && !skill_name_valid(name))
        return error_set(err, ERROR_INVALID_SKILL, "field \"name\" is \"%s\", but " SKILL_NAME_RULE,
                         name);
    for (size_t i = 0; i < js_len(js_get(job, "aliases")); i++)
        if (!alias_check(js_str_at(js_get(job, "aliases"), i), err))
            return false;
    self->subdir = path_clean_relative(js_str_or(job, "subdir", ""));
    self->listing.subdir = self->subdir && *self->subdir ? self->subdir : NULL;
    return self->subdir || error_set(err, ERROR_INVALID_SKILL,
                                     "field \"subdir\" must be a relative path without ..");
}

/* Narrows the listing to the skill, and reads its main file. */
static bool find_skill(struct registration *self, const char *source_folder, struct error *err)
{
    struct work *work = self->work;
    AUTO_JS json_object *candidates = json_object_new_array();
    AUTO_FREE char *doc_path = skill_find_doc(&self->listing, candidates, err);
    if (js_len(candidates))
        js_set(work->outcome, "candidates", STEAL(candidates));
    if (!doc_path)
        return false;

    AUTO_FREE char *root = path_parent(doc_path);
    int64_t outside = listing_narrow(&self->listing, root);
    if (outside && !self->listing.subdir)
        work_warn(work, "%lld files outside the skill's folder %s were left out",
                  (long long)outside, root);
    self->folder = path_join(source_folder ? source_folder : "", root);
    if (!listing_check(&self->listing, err))
        return false;

    const char *doc_name = path_base(doc_path);
    const struct listed *doc = listing_follow(&self->listing, doc_name);
    if (!doc || doc->type != TAR_FILE || doc->size > SKILL_DOC_MAX)
        return error_set(err, ERROR_INVALID_SKILL, "%s must be a file of at most %lld bytes",
                         doc_name, SKILL_DOC_MAX);
    AUTO_BUF struct buf text = {0};
    if (!spool_copy(&self->listing.spool, doc->offset, doc->size, sink_to_buf(&text), err))
        return false;
    if (!text_equal(doc_name, "SKILL.md"))
        work_warn(work, "the main file is named %s, and other tools may look only for SKILL.md",
                  doc_name);
    skill_doc_parse(&self->doc, buf_bytes(&text), js_array(work->outcome, "warnings"));
    js_set_str(self->entry, "doc", doc_name);
    return true;
}

static bool choose_name(struct registration *self, struct error *err)
{
    const char *asked = js_str(self->work->job, "name");
    const char *written = self->doc.name;
    const char *folder = path_base(self->folder);
    const char *chosen = asked                                  ? asked
                         : written && skill_name_valid(written) ? written
                         : skill_name_valid(folder)             ? folder
                         : written                              ? written
                                                                : folder;
    self->name = skill_name_from(chosen);
    if (!self->name)
        return error_set(
            err, ERROR_INVALID_SKILL,
            "the skill has no usable name: give one in the front matter of SKILL.md, or "
            "in the field \"name\"; " SKILL_NAME_RULE);
    if (!written)
        work_warn(self->work, "SKILL.md gives no name, so the skill is named %s", self->name);
    else if (!text_equal(written, self->name))
        work_warn(self->work, "SKILL.md gives the name \"%.200s\", but the skill is named %s",
                  written, self->name);
    else if (*folder && !text_equal(folder, self->name))
        work_warn(self->work, "the skill is named %s, unlike its folder \"%s\"", self->name,
                  folder);
    return true;
}

static void describe(struct registration *self)
{
    const char *description = js_str_or(self->work->job, "description", self->doc.description);
    AUTO_FREE char *summary = description ? NULL : skill_doc_summary(&self->doc);
    if (!description)
        work_warn(self->work, "SKILL.md gives no description, so the start of its text is used");
    char now[TIMESTAMP_SIZE];
    js_set_str(self->entry, "description", description ? description : summary);
    js_set_str(self->entry, "digest", listing_digest(&self->listing).text);
    js_set_int(self->entry, "file_count", self->listing.file_count);
    js_set_int(self->entry, "bytes", self->listing.bytes);
    js_set_str(self->entry, "updated_at", timestamp_format(now, clock_wall_ms()));
}

/* Decides whether the new entry may take the place of `present`, and what it inherits from it. */
static bool settle_with(struct registration *self, const json_object *present, struct error *err)
{
    json_object *job = self->work->job;
    const char *digest = js_str(present, "digest");
    const char *expected = js_str(job, "if_digest");
    self->changed = !text_equal(digest, js_str(self->entry, "digest"));
    if (present && !work_sees(self->work, self->name))
        return error_set(err, ERROR_SKILL_EXISTS,
                         "the name %s is taken by a skill outside \"visible\": choose another",
                         self->name);
    bool is_protected = js_bool(job, "by_model") && present && !js_bool(present, "by_model");
    if (is_protected && self->changed)
        return error_set(err, ERROR_SKILL_EXISTS,
                         "skill %s was deployed by the operator, and a model cannot replace it: "
                         "give yours another name in SKILL.md",
                         self->name);
    if (!present && expected)
        return error_set(err, ERROR_SKILL_NOT_FOUND,
                         "field \"if_digest\" is set, but there is no skill %s: leave it out",
                         self->name);
    if (present && self->changed && expected && !text_equal(expected, digest))
        return error_set(
            err, ERROR_SKILL_EXISTS,
            "skill %s has changed, and is now %s: merge, and give that as \"if_digest\"",
            self->name, digest);
    if (present && self->changed && !expected && !js_bool(job, "replace"))
        return error_set(
            err, ERROR_SKILL_EXISTS,
            "skill %s exists with other contents (%s): set \"replace\": true, give that "
            "as \"if_digest\", or choose another \"name\"",
            self->name, digest);

    js_remove(self->entry, "by_model");
    if (is_protected)
        js_copy_member(self->entry, present, "description");
    else if (js_bool(job, "by_model"))
        js_set_bool(self->entry, "by_model", true);
    js_remove(self->entry, "aliases");
    js_copy_member(self->entry, js_get(job, "aliases") && !is_protected ? job : present, "aliases");
    self->changed |=
        !text_equal(js_str(self->entry, "description"), js_str(present, "description")) ||
        !json_object_equal(js_get(self->entry, "aliases"), js_get(present, "aliases"));
    if (!self->changed)
        js_copy_member(self->entry, present, "updated_at");
    return true;
}

static void warn_of_shared_aliases(const struct registration *self)
{
    json_object *own = js_get(self->entry, "aliases");
    JS_EACH (other, self->work->catalog->aliases)
        for (size_t i = 0; i < js_len(own); i++)
            if (!text_equal(other.key, self->name) && work_sees(self->work, other.key) &&
                js_contains(other.value, js_str_at(own, i)))
                work_warn(self->work, "skill %s has the alias %s too: it means whichever is active",
                          other.key, js_str_at(own, i));
}

static bool enter(void *arg, json_object *skills, int64_t revision, struct error *err)
{
    struct registration *self = arg;
    json_object *present = js_get(skills, self->name);
    if (!work_holds_lease(self->work, err) || !work_may_continue(self->work, err) ||
        !settle_with(self, present, err))
        return false;
    json_object *entry = js_copy(self->entry);
    js_set_int(entry, "born", js_int(present, "born", revision));
    if (json_object_equal(entry, present))
        json_object_put(entry);
    else
        js_set(skills, self->name, entry);
    return true;
}

/* Also when the catalog has this tree already, which mends a damaged copy in the store. */
static bool store_skill(struct registration *self, struct error *err)
{
    struct shelf shelf = work_shelf(self->work, SHELF_SKILLS);
    AUTO_SPOOL struct spool spool = {0};
    struct tar_totals totals;
    struct digest package;
    struct digest instructions;
    if (!blob_begin(shelf, &spool, err) ||
        !listing_pack(&self->listing, spool_sink(&spool), &totals, err) ||
        !quota_commit(self->work, shelf, &spool, &package, err) ||
        !quota_put(self->work, shelf, buf_bytes(&self->doc.body), &instructions, err))
        return false;
    js_set_str(self->entry, "package", package.text);
    js_set_int(self->entry, "entries", totals.entries);
    js_set_str(self->entry, "instructions", instructions.text);
    return true;
}

/* A session that registers a skill which it has active moves on to the new version. If it
 * registered its own copy, that copy already is the new version. */
static void update_session(struct registration *self)
{
    struct work *work = self->work;
    struct error err;
    if (text_equal(path_below(self->folder, SKILLS_ROOT), self->name) &&
        js_get(js_get(work->job, "source"), "path")) {
        AUTO_JS json_object *request = request_new("adopt");
        js_set_str(request, "skill", self->name);
        js_copy_member(request, self->entry, "digest");
        json_object_put(guest_ask(work, request,
                                  &err)); /* if it fails, the copy is displaced and staged anew */
    }
    if (!js_get(work->session->active, self->name))
        return;
    converge_set_active(work->session, self->name, catalog_entry(work->catalog, self->name));
    /* The skill is registered, so this is not the job's to fail. The next one tries again. */
    if (!converge_sandbox_if_any(work, &err))
        work_warn(work, "the session does not have the new version yet: %s", err.message);
}

bool job_register(struct work *work, struct error *err)
{
    CLEANUP(registration_free)
    struct registration self = {
        work,
        {work->worker->config, .may_continue = work_may_continue, .arg = work},
        .entry = json_object_new_object()};
    AUTO_FREE char *source_folder = NULL;
    if (!check_job(&self, err) || !(js_bool(work->job, "dry_run") || quota_allows(work, 0, err)) ||
        !register_read_source(work, &self.listing, &source_folder, err) ||
        !find_skill(&self, source_folder, err) || !choose_name(&self, err))
        return false;
    describe(&self);
    if (!skill_review(&self.listing, buf_text(&self.doc.body), js_array(work->outcome, "warnings"),
                      err))
        return false;
    if (!settle_with(&self, catalog_entry(work->catalog, self.name), err))
        return false;
    warn_of_shared_aliases(&self);

    if (js_bool(work->job, "dry_run"))
        js_set_bool(work->outcome, "dry_run", true);
    else if (!store_skill(&self, err) ||
             !catalog_update(&work->worker->catalogs, &work->catalog, enter, &self, err))
        return false;
    else
        update_session(&self);
    js_set(work->outcome, "skill_info", skill_info(self.name, self.entry));
    js_set_bool(work->outcome, "changed", self.changed);
    return true;
}
