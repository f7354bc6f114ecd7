/* The part of the blob GC that keeps the skill objects of session records and snapshots. */
#include "lib/store/blob.h"
#include "lib/util/text.h"
#include "worker/snapshot/gc/private.h"
#include "worker/snapshot/gc/roots.h"

struct skill_marking {
    struct gc_pass *pass;
    const char *tenant;
};

static void keep_skills(void *arg, const json_object *skills)
{
    static const char *const fields[] = {"package", "instructions"};
    const struct skill_marking *self = arg;
    struct blob_dir blob_dir = {self->pass->gc->store, self->tenant, BLOB_DIR_SKILLS};
    JS_EACH (skill, skills)
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            const char *id = js_str_or(skill.value, fields[i], "");
            AUTO_FREE char *key = digest_valid(id) ? blob_key(blob_dir, id) : NULL;
            if (key)
                gc_keep(self->pass, key);
        }
}

static enum root_step keep_skills_of_root(void *arg, const struct root *root, struct error *err)
{
    (void)err;
    keep_skills(arg, root->snapshot->header.skills);
    return ROOT_CONTINUE;
}

static void keep_all_skills(struct gc_pass *pass, const char *tenant)
{
    AUTO_FREE char *prefix = mem_printf("%s/" BLOB_DIR_SKILLS "/", tenant);
    MAP_EACH (item, &pass->batch) {
        const struct candidate *candidate = item.value;
        if (text_starts(candidate->key, prefix))
            gc_keep(pass, candidate->key);
    }
}

bool gc_keep_active_skills(struct gc_pass *pass, struct error *err)
{
    AUTO_JS json_object *tenants = json_object_new_object();
    MAP_EACH (item, &pass->batch) {
        const struct candidate *candidate = item.value;
        AUTO_FREE char *tenant = gc_tenant_of(candidate->key);
        if (candidate->kind == GC_SKILLS)
            js_set_bool(tenants, tenant, true);
    }
    JS_EACH (tenant, tenants) {
        struct skill_marking marking = {.pass = pass, .tenant = tenant.key};
        struct repo repo = gc_repo(pass, tenant.key);
        struct root_visitor visitor = {
            .visit = keep_skills_of_root, .on_record = keep_skills, .arg = &marking};
        if (roots_visit(pass->gc, &repo, visitor, err))
            continue;
        if (!gc_report(pass->gc, tenant.key, "skills", err))
            return false;
        keep_all_skills(pass, tenant.key);
    }
    return true;
}
