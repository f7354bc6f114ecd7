#include "worker/snapshot/names.h"

#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/snapshot/history.h"

#define NAME_SUFFIX ".json"
#define MAX_TRIES 8

char *name_key(const char *tenant, const char *name)
{
    return mem_printf("%s/" BLOB_DIR_SNAPSHOTS "/%s" NAME_SUFFIX, tenant, name);
}

char *name_of_key(const char *key)
{
    const char *rest = key + strcspn(key, "/");
    if (!text_starts(rest, "/" BLOB_DIR_SNAPSHOTS "/") || !text_ends(rest, NAME_SUFFIX))
        return NULL;
    const char *file = rest + strlen("/" BLOB_DIR_SNAPSHOTS "/");
    AUTO_FREE char *name = mem_strndup(file, strlen(file) - strlen(NAME_SUFFIX));
    return text_is_word(name) ? STEAL(name) : NULL;
}

json_object *snapshot_detached_header(const struct snapshot *snapshot)
{
    struct snapshot_id id = snapshot_id_of(snapshot->entry);
    AUTO_JS json_object *tree = file_tree_write(&snapshot->tree);
    struct snapshot_header header = snapshot->header;
    header.format = SNAPSHOT_FORMAT;
    header.id = id.text;
    header.tree = tree;
    header.ledger = header.running = header.post_commit = NULL;
    if (!header.at_ms) /* the empty snapshot */
        header.at_ms = clock_wall_ms();
    return snapshot_header_write(&header);
}

static bool load_document(const struct repo *repo, const char *key, struct buf *text,
                          struct store_version *version, struct error *err)
{
    return (!repo->on_progress || repo->on_progress(repo->arg, err)) &&
           store_load(repo->store, key, text, version, err);
}

static bool fail_missing(const char *key, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "the blob store has no %s", key);
}

bool snapshot_load_detached(struct snapshot *snapshot, const struct repo *repo, const char *key,
                            struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct store_version version;
    if (!load_document(repo, key, &text, &version, err))
        return false;
    if (!*version.text)
        return fail_missing(key, err);
    return snapshot_parse(snapshot, js_parse(buf_bytes(&text)), key, err);
}

bool name_load(struct snapshot *snapshot, const struct repo *repo, const char *name,
               struct error *err)
{
    if (!text_is_word(name))
        return fail_missing(name, err);
    AUTO_FREE char *key = name_key(repo->tenant, name);
    return snapshot_load_detached(snapshot, repo, key, err);
}

static bool fail_contended(const char *name, struct error *err)
{
    return error_set(err, ERROR_STORE_FAILED,
                     "other jobs keep changing the snapshot \"%s\": try again", name);
}

static bool is_made_by(const struct buf *document, const char *job_name)
{
    AUTO_JS json_object *object = js_parse(buf_bytes(document));
    return job_name && text_equal(js_str(object, "job_name"), job_name);
}

bool snapshot_name(const struct repo *repo, const struct snapshot *snapshot, const char *name,
                   bool replace, const char *job_name, struct error *err)
{
    AUTO_FREE char *key = name_key(repo->tenant, name);
    AUTO_JS json_object *header = snapshot_detached_header(snapshot);
    js_set_str(header, "name", name);
    js_set_str(header, "job_name", job_name);
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        AUTO_BUF struct buf present = {0};
        struct store_version version;
        if (!load_document(repo, key, &present, &version, err))
            return false;
        if (*version.text && !replace && !is_made_by(&present, job_name))
            return error_set(err, ERROR_SNAPSHOT_EXISTS,
                             "there is already a snapshot named \"%s\": choose another name, or "
                             "set \"replace\"",
                             name);
        if (store_swap(repo->store, key, js_text(header), &version, err))
            return true;
        if (err->code != ERROR_CONFLICT)
            return false;
    }
    return fail_contended(name, err);
}

bool name_remove(const struct repo *repo, const char *name, struct error *err)
{
    if (!text_is_word(name))
        return fail_missing(name, err);
    AUTO_FREE char *key = name_key(repo->tenant, name);
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        AUTO_BUF struct buf present = {0};
        struct store_version version;
        if (!load_document(repo, key, &present, &version, err))
            return false;
        /* A conflict may be the store's own retry of a removal whose reply was lost. */
        if (!*version.text)
            return tries > 0 || fail_missing(key, err);
        if (store_discard(repo->store, key, &version, err))
            return true;
        if (err->code != ERROR_CONFLICT)
            return false;
    }
    return fail_contended(name, err);
}

struct name_listing {
    name_fn *fn;
    void *arg;
};

static bool visit_key(void *arg, const struct store_item *item, struct error *err)
{
    const struct name_listing *listing = arg;
    AUTO_FREE char *name = name_of_key(item->key);
    return !name || listing->fn(listing->arg, name, err);
}

bool names_each(const struct repo *repo, name_fn *fn, void *arg, struct error *err)
{
    AUTO_FREE char *prefix = mem_printf("%s/" BLOB_DIR_SNAPSHOTS, repo->tenant);
    return store_list(repo->store, prefix, visit_key, &(struct name_listing){fn, arg}, err);
}

struct name_page {
    const char *after;
    size_t limit;
    json_object *names;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(json_object_get_string(*(json_object *const *)a),
                  json_object_get_string(*(json_object *const *)b));
}

static void trim_page(struct name_page *page)
{
    json_object_array_sort(page->names, compare_names);
    if (js_len(page->names) > page->limit)
        json_object_array_del_idx(page->names, page->limit, js_len(page->names) - page->limit);
}

static bool add_to_page(void *arg, const char *name, struct error *err)
{
    (void)err;
    struct name_page *page = arg;
    if (strcmp(name, page->after) > 0)
        js_push_str(page->names, name);
    if (js_len(page->names) > 2 * page->limit)
        trim_page(page);
    return true;
}

json_object *names_page(const struct repo *repo, const char *after, size_t limit, struct error *err)
{
    AUTO_JS json_object *names = json_object_new_array();
    struct name_page page = {.after = after, .limit = limit, .names = names};
    if (!names_each(repo, add_to_page, &page, err))
        return NULL;
    trim_page(&page);
    return STEAL(names);
}

struct id_search {
    const struct repo *repo;
    struct pack_id entry;
    struct snapshot *found;
    char **name;
};

static bool match_id(void *arg, const char *name, struct error *err)
{
    const struct id_search *search = arg;
    AUTO_SNAPSHOT struct snapshot named = {0};
    if (*search->name)
        return true;
    if (!name_load(&named, search->repo, name, err))
        return err->code == ERROR_NOT_FOUND || err->code == ERROR_DAMAGED;
    if (named.entry.log == search->entry.log && named.entry.seq == search->entry.seq) {
        snapshot_copy(search->found, &named);
        *search->name = mem_strdup(name);
    }
    return true;
}

bool names_find_id(struct snapshot *snapshot, char **name, const struct repo *repo,
                   struct pack_id entry, struct error *err)
{
    *name = NULL;
    struct id_search search = {.repo = repo, .entry = entry, .found = snapshot, .name = name};
    return names_each(repo, match_id, &search, err);
}

struct suggestion {
    const char *wanted;
    char *nearest;
};

static bool keep_nearest(void *arg, const char *name, struct error *err)
{
    (void)err;
    struct suggestion *suggestion = arg;
    const char *const candidates[] = {name, suggestion->nearest, NULL};
    if (text_is_near(suggestion->wanted, name) &&
        text_nearest(suggestion->wanted, candidates) == name)
        mem_set(&suggestion->nearest, name);
    return true;
}

bool name_fail_unknown(const struct repo *repo, const char *name, struct error *err)
{
    struct suggestion suggestion = {.wanted = name};
    struct error ignored;
    names_each(repo, keep_nearest, &suggestion, &ignored);
    AUTO_FREE char *nearest = suggestion.nearest;
    if (nearest)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no snapshot named \"%s\": did you mean \"%s\"?", name, nearest);
    return error_set(err, ERROR_NOT_FOUND,
                     "there is no snapshot named \"%s\": \"list\" without a session gives the "
                     "names, and an id starts with \"" SNAPSHOT_ID_PREFIX "\"",
                     name);
}
