#include "worker/skills/root.h"

#include <string.h>

#include "lib/util/text.h"
#include "proto/paths.h"

#define MAX_NAMED 20

/* Maps each directory with a SKILL.md to that file's path. The upper-case spelling is preferred. */
static json_object *find_docs(const struct skill_tree *tree)
{
    json_object *docs = json_object_new_object();
    for (size_t i = 0; i < tree->count; i++) {
        const struct skill_tree_entry *entry = &tree->entries[i];
        if (entry->type == TAR_DIR || !path_is_skill_doc(path_base(entry->path)))
            continue;
        AUTO_FREE char *dir = path_parent(entry->path);
        if (!js_get(docs, dir) || text_equal(path_base(entry->path), "SKILL.md"))
            js_set_str(docs, dir, entry->path);
    }
    return docs;
}

/* The single top-level directory that archivers add; "" if there is none. */
static char *wrapper_of(const struct skill_tree *tree)
{
    const char *first = tree->count ? tree->entries[0].path : "";
    AUTO_FREE char *wrapper = mem_strndup(first, strcspn(first, "/"));
    for (size_t i = 0; i < tree->count; i++)
        if (!path_below(tree->entries[i].path, wrapper))
            return mem_strdup("");
    return STEAL(wrapper);
}

/* A SKILL.md inside another skill is an example or a template, not a second skill. */
static bool is_nested(const json_object *docs, const char *dir)
{
    AUTO_FREE char *above = mem_strdup(dir);
    while (*above) {
        char *slash = strrchr(above, '/');
        *(slash ? slash : above) = '\0';
        if (js_get(docs, above))
            return true;
    }
    return false;
}

/* The directories that match the job. A `subdir` is tried as it is, then below the wrapper, then as
 * a path suffix. */
static json_object *choose(const json_object *docs, const char *subdir, const char *wrapper)
{
    json_object *chosen = json_object_new_array();
    AUTO_FREE char *wrapped = path_join(wrapper, subdir ? subdir : "");
    AUTO_FREE char *ending = mem_printf("/%s", subdir ? subdir : "");
    if (subdir && (js_get(docs, subdir) || js_get(docs, wrapped))) {
        js_push_str(chosen, js_get(docs, subdir) ? subdir : wrapped);
        return chosen;
    }
    JS_EACH (doc, docs)
        if (subdir ? text_ends(doc.key, ending) : !is_nested(docs, doc.key))
            js_push_str(chosen, doc.key);
    return chosen;
}

char *skill_find_doc(const struct skill_tree *tree, json_object *candidates, struct error *err)
{
    AUTO_JS json_object *docs = find_docs(tree);
    AUTO_FREE char *wrapper = wrapper_of(tree);
    AUTO_JS json_object *chosen = choose(docs, tree->subdir, wrapper);
    if (js_len(chosen) == 1)
        return mem_strdup(js_str(docs, js_str_at(chosen, 0)));
    if (!js_len(docs)) {
        error_set(err, ERROR_INVALID_SKILL,
                  "the source has no SKILL.md: a skill is a directory with one");
        return NULL;
    }

    AUTO_JS json_object *all = js_sorted_keys(docs);
    json_object *offered = js_len(chosen) ? chosen : all;
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < js_len(offered); i++) {
        const char *below = path_below(js_str_at(offered, i), wrapper);
        js_push_str(candidates, below && *below ? below : ".");
        if (i <= MAX_NAMED)
            buf_add_item(&names, i < MAX_NAMED ? js_str_at(candidates, i) : "and more");
    }
    if (js_len(chosen))
        error_set(err, ERROR_AMBIGUOUS_SKILL,
                  "the source holds %zu skills: set \"subdir\" to one of %s", js_len(chosen),
                  buf_text(&names));
    else
        error_set(err, ERROR_INVALID_SKILL,
                  "field \"subdir\" is not a directory with a SKILL.md: set it to one of %s",
                  buf_text(&names));
    return NULL;
}
