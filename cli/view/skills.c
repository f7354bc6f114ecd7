#include <string.h>

#include "cli/view/view.h"
#include "lib/util/clock.h"

#define TENANTS_AT_ONCE 32

static int compare_texts(const void *a, const void *b)
{
    return strcmp(js_bytes(*(json_object *const *)a).data, js_bytes(*(json_object *const *)b).data);
}

/* Adds one row beyond the limit, if there is one. */
static void add_matches(json_object *rows, const char *tenant, const json_object *fields,
                        const struct search *search)
{
    AUTO_JS json_object *digests = reply_to_object(fields, (const char *[]){NULL});
    AUTO_JS json_object *names = js_sorted_keys(digests);
    for (size_t i = 0; i < js_len(names) && js_len(rows) <= search->limit; i++) {
        AUTO_FREE char *key = mem_printf("%s:%s", tenant, js_str_at(names, i));
        if (!strcasestr(key, search->text))
            continue;
        json_object *row = js_push_object(rows);
        js_set_str(row, "key", key);
        js_set_str(row, "digest", js_str(digests, js_str_at(names, i)));
    }
}

json_object *view_skills(struct reader *reader, const struct search *search, struct error *err)
{
    int64_t until_ms = clock_ms() + VIEW_SEARCH_MS;
    reader_add(reader, "HKEYS", KEY_CATALOGS, "", NULL);
    AUTO_JS json_object *index = reader_run(reader, err);
    if (!index)
        return NULL;
    json_object *tenants = js_at(index, 0);
    json_object_array_sort(tenants, compare_texts);

    AUTO_JS json_object *view = json_object_new_object();
    json_object *rows = js_array(view, "skills");
    size_t done = 0;
    while (done < js_len(tenants) && js_len(rows) <= search->limit && clock_ms() < until_ms) {
        for (size_t i = done; i < MIN(done + TENANTS_AT_ONCE, js_len(tenants)); i++)
            reader_add(reader, "HGETALL", KEY_SKILLS, js_str_at(tenants, i), NULL);
        AUTO_JS json_object *catalogs = reader_run(reader, err);
        if (!catalogs)
            return NULL;
        for (size_t i = 0; i < js_len(catalogs); i++)
            add_matches(rows, js_str_at(tenants, done++), js_at(catalogs, i), search);
    }
    js_set_bool(view, "more", js_len(rows) > search->limit || done < js_len(tenants));
    json_object_array_del_idx(rows, search->limit, 1);
    return STEAL(view);
}
