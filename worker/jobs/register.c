/* The register job: read the source, find the skill in it, store it, and enter it in the catalog.
 */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "proto/paths.h"
#include "worker/jobs/register_source.h"
#include "worker/jobs/skill.h"
#include "worker/skills/alias.h"
#include "worker/skills/doc.h"
#include "worker/skills/lint.h"
#include "worker/skills/name.h"
#include "worker/skills/root.h"
#include "worker/snapshot/quota.h"

struct registration {
    struct job_run *job;
    const struct register_skill_job *spec;
    struct skill_tree tree;
    char *subdir;
    char *dir; /* the skill's own, in the sandbox or the archive; "" if it has none */
    struct skill_doc doc;
    char *name;
    json_object *entry;
    bool changed;
};

static void registration_free(struct registration *self)
{
    skill_tree_free(&self->tree);
    skill_doc_free(&self->doc);
    json_object_put(self->entry);
    free(self->subdir);
    free(self->dir);
    free(self->name);
}

static bool check_job(struct registration *self, struct error *err)
{
    const char *name = self->spec->name;
    if (name && !skill_name_valid(name))
        return error_set(err, ERROR_INVALID_SKILL, "field \"name\" is \"%s\", but " SKILL_NAME_RULE,
                         name);
    for (size_t i = 0; i < js_len(self->spec->aliases); i++)
        if (!alias_check(js_str_at(self->spec->aliases, i), err))
            return false;
    self->subdir = path_clean_relative(self->spec->subdir ? self->spec->subdir : "");
    self->tree.subdir = self->subdir && *self->subdir ? self->subdir : NULL;
    return self->subdir || error_set(err, ERROR_INVALID_SKILL,
                                     "field \"subdir\" must be a relative path without ..");
}

/* Narrows the tree to the skill, and reads its main file. */
static bool find_skill(struct registration *self, const char *source_dir, struct error *err)
{
    struct job_run *job = self->job;
    AUTO_JS json_object *candidates = json_object_new_array();
    AUTO_FREE char *doc_path = skill_find_doc(&self->tree, candidates, err);
    if (js_len(candidates))
        js_set(job->outcome, "candidates", STEAL(candidates));
    if (!doc_path)
        return false;

    AUTO_FREE char *root = path_parent(doc_path);
    int64_t outside = skill_tree_narrow(&self->tree, root);
    if (outside && !self->tree.subdir)
        job_warn(job, "%lld files outside the skill's directory %s were left out",
                 (long long)outside, root);
    self->dir = path_join(source_dir ? source_dir : "", root);
    if (!skill_tree_check(&self->tree, err))
        return false;

    const char *doc_name = path_base(doc_path);
    const struct skill_tree_entry *doc = skill_tree_follow(&self->tree, doc_name);
    if (!doc || doc->type != TAR_FILE || doc->size > SKILL_DOC_MAX)
        return error_set(err, ERROR_INVALID_SKILL, "%s must be a file of at most %lld bytes",
                         doc_name, SKILL_DOC_MAX);
    AUTO_BUF struct buf text = {0};
    if (!spool_copy(&self->tree.spool, doc->offset, doc->size, sink_to_buf(&text), err))
        return false;
    if (!text_equal(doc_name, "SKILL.md"))
        job_warn(job, "the main file is named %s, and other tools may look only for SKILL.md",
                 doc_name);
    skill_doc_parse(&self->doc, buf_bytes(&text), js_array(job->outcome, "warnings"));
    js_set_str(self->entry, "doc", doc_name);
    return true;
}

static bool choose_name(struct registration *self, struct error *err)
{
    const char *asked = self->spec->name;
    const char *written = self->doc.name;
    const char *dir = path_base(self->dir);
    const char *chosen = asked                                  ? asked
                         : written && skill_name_valid(written) ? written
                         : skill_name_valid(dir)                ? dir
                         : written                              ? written
                                                                : dir;
    self->name = skill_name_from(chosen);
    if (!self->name)
        return error_set(
            err, ERROR_INVALID_SKILL,
            "the skill has no usable name: give one in the front matter of SKILL.md, or "
            "in the field \"name\"; " SKILL_NAME_RULE);
    if (!written)
        job_warn(self->job, "SKILL.md gives no name, so the skill is named %s", self->name);
    else if (!text_equal(written, self->name))
        job_warn(self->job, "SKILL.md gives the name \"%.200s\", but the skill is named %s",
                 written, self->name);
    else if (*dir && !text_equal(dir, self->name))
        job_warn(self->job, "the skill is named %s, unlike its directory \"%s\"", self->name, dir);
    return true;
}

static void describe(struct registration *self)
{
    const char *description =
        self->spec->description ? self->spec->description : self->doc.description;
    AUTO_FREE char *summary = description ? NULL : skill_doc_summary(&self->doc);
    if (!description)
        job_warn(self->job, "SKILL.md gives no description, so the start of its text is used");
    char now[TIMESTAMP_SIZE];
    js_set_str(self->entry, "description", description ? description : summary);
    js_set_str(self->entry, "digest", skill_tree_digest(&self->tree).text);
    js_set_int(self->entry, "file_count", self->tree.file_count);
    js_set_int(self->entry, "bytes", self->tree.bytes);
    js_set_str(self->entry, "updated_at", timestamp_format(now, clock_wall_ms()));
}

/* Decides whether the new entry may replace `present`, and what it inherits from it. */
static bool merge_with(struct registration *self, const json_object *present, struct error *err)
{
    const char *digest = skill_entry_read(present).digest;
    const char *expected = self->spec->if_digest;
    self->changed = !text_equal(digest, js_str(self->entry, "digest"));
    if (present && !job_sees_skill(self->job, self->name))
        return error_set(err, ERROR_SKILL_EXISTS,
                         "the name %s is taken by a skill outside \"visible\": choose another",
                         self->name);
    bool is_protected = self->spec->by_model && present && !skill_entry_read(present).by_model;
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
    if (present && self->changed && !expected && !self->spec->replace)
        return error_set(
            err, ERROR_SKILL_EXISTS,
            "skill %s exists with other contents (%s): set \"replace\": true, give that "
            "as \"if_digest\", or choose another \"name\"",
            self->name, digest);

    js_remove(self->entry, "by_model");
    if (is_protected)
        js_copy_member(self->entry, present, "description");
    else if (self->spec->by_model)
        js_set_bool(self->entry, "by_model", true);
    js_remove(self->entry, "aliases");
    js_copy_member(self->entry, self->spec->aliases && !is_protected ? self->job->body : present,
                   "aliases");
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
    JS_EACH (other, self->job->catalog->aliases)
        for (size_t i = 0; i < js_len(own); i++)
            if (!text_equal(other.key, self->name) && job_sees_skill(self->job, other.key) &&
                js_contains(other.value, js_str_at(own, i)))
                job_warn(self->job, "skill %s has the alias %s too: it means whichever is active",
                         other.key, js_str_at(own, i));
}

static bool add_to_catalog(void *arg, json_object *skills, int64_t revision, struct error *err)
{
    struct registration *self = arg;
    json_object *present = js_get(skills, self->name);
    if (!context_await_lease(&self->job->context, err) ||
        !context_may_continue(&self->job->context, err) || !merge_with(self, present, err))
        return false;
    json_object *entry = js_copy(self->entry);
    js_set_int(entry, "born", js_int(present, "born", revision));
    if (json_object_equal(entry, present))
        json_object_put(entry);
    else
        js_set(skills, self->name, entry);
    return true;
}

/* Also when the catalog has this tree already, which repairs a damaged copy in the store. */
static bool store_skill(struct registration *self, struct error *err)
{
    struct blob_dir blob_dir = context_blob_dir(&self->job->context, BLOB_DIR_SKILLS);
    AUTO_SPOOL struct spool spool = {0};
    struct tar_totals totals;
    struct digest package;
    struct digest instructions;
    if (!blob_begin(blob_dir, &spool, err) ||
        !skill_tree_pack(&self->tree, spool_sink(&spool), &totals, err) ||
        !quota_commit(&self->job->context, blob_dir, &spool, &package, err) ||
        !quota_put(&self->job->context, blob_dir, buf_bytes(&self->doc.body), &instructions, err))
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
    struct job_run *job = self->job;
    struct error err;
    /* If this call fails, the copy is displaced and staged anew. */
    if (text_equal(path_below(self->dir, SKILLS_ROOT), self->name) &&
        skill_source_read(self->spec->source).path)
        json_object_put(guest_call(&job->context, session_info(job->session).sandbox,
                                   GUEST_REQUEST(adopt, .skill = self->name,
                                                 .digest = skill_entry_read(self->entry).digest),
                                   &err));
    if (!js_get(session_info(job->session).skills->active, self->name))
        return;
    session_set_skill(job->session, self->name, catalog_entry(job->catalog, self->name));
    /* The skill is registered, so the job succeeds. The next job retries the staging. */
    if (!session_sync_sandbox(job->session, &err))
        job_warn(job, "the session does not have the new version yet: %s", err.message);
}

static bool register_skill(struct job_run *job, struct error *err)
{
    CLEANUP(registration_free)
    struct registration self = {
        job,
        &job->spec.as.register_skill,
        {job->config, .may_continue = context_may_continue, .arg = &job->context},
        .entry = json_object_new_object()};
    AUTO_FREE char *source_dir = NULL;
    if (!check_job(&self, err) || !(self.spec->dry_run || quota_allows(&job->context, 0, err)) ||
        !register_read_source(job, &self.tree, &source_dir, err) ||
        !find_skill(&self, source_dir, err) || !choose_name(&self, err))
        return false;
    describe(&self);
    if (!skill_lint(&self.tree, buf_text(&self.doc.body), js_array(job->outcome, "warnings"), err))
        return false;
    if (!merge_with(&self, catalog_entry(job->catalog, self.name), err))
        return false;
    warn_of_shared_aliases(&self);

    if (self.spec->dry_run)
        js_set_bool(job->outcome, "dry_run", true);
    else if (!store_skill(&self, err) || !job_update_catalog(job, add_to_catalog, &self, err))
        return false;
    else
        update_session(&self);
    js_set(job->outcome, "skill_info", skill_info(self.name, self.entry));
    js_set_bool(job->outcome, "changed", self.changed);
    return true;
}

const struct job_handler register_skill_handler = {.perform = register_skill};
