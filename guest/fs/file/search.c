#include "guest/fs/file/search.h"

#include <string.h>

#include "guest/fs/file/procfs.h"
#include "guest/fs/file/resolved_path.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define MAX_EXAMPLES_LEN 200

struct walk {
    struct search *search;
    struct ranker ranker;
    enum rank rank; /* with by_rank, the one that is visited now */
    bool has_later_ranks;
    bool has_stopped;
};

static bool glob_names(const char *glob, const char *name)
{
    size_t len = strlen(name);
    for (const char *at = glob; at && (at = strstr(at, name)); at++)
        if ((at == glob || strchr("/{,", at[-1])) && at[len] && strchr("/},", at[len]))
            return true;
    return false;
}

bool search_excludes(const struct tree_item *item)
{
    static const char *const names[] = {".git",         "node_modules", "__pycache__", ".venv",
                                        SKILL_ENVS_DIR, OWN_DIR,        NULL};
    AUTO_FREE char *mark = path_join(item->name, "pyvenv.cfg");
    return text_in(item->name, names) || fs_exists(item->dir, mark);
}

/* A search by rank passes a path more than once. */
static void add_example(struct buf *list, const char *path)
{
    AUTO_FREE char *items = mem_printf(", %s, ", buf_text(list));
    AUTO_FREE char *item = mem_printf(", %s, ", path);
    if (strstr(items, item))
        return;
    if (list->len < MAX_EXAMPLES_LEN)
        buf_add_item(list, path);
    else if (!text_ends(buf_text(list), "..."))
        buf_add_item(list, "...");
}

static enum tree_step visit_dir(struct walk *walk, const struct tree_item *item)
{
    struct search *search = walk->search;
    if (path_depth(item->path) >= search->depth)
        return TREE_SKIP;
    if (procfs_is_left_out(item->dir, item->name)) {
        add_example(&search->kernel_dirs, item->path);
        return TREE_SKIP;
    }
    if (search_excludes(item) && !glob_names(search->glob, item->name)) {
        if (!text_equal(item->name, OWN_DIR))
            add_example(&search->left_out, item->path);
        return TREE_SKIP;
    }
    enum rank rank = ranker_enter(&walk->ranker, item);
    if (search->by_rank && rank > walk->rank) {
        walk->has_later_ranks = true;
        return TREE_SKIP;
    }
    search->unreadable += item->fault && (!search->by_rank || rank == walk->rank);
    return TREE_CONTINUE;
}

static bool leads_to_dir(const struct search *search, const struct tree_item *item)
{
    struct error ignored;
    AUTO_FREE char *path = search_path(search, item);
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    return resolved_path_resolve(&target, path, RESOLVE_EXISTING, &ignored) &&
           S_ISDIR(target.status.st_mode);
}

static bool is_full(const struct buf *examples)
{
    return text_ends(buf_text(examples), "...");
}

static void note_link(struct search *search, const struct tree_item *item)
{
    bool is_wanted =
        search->skips_links && !is_full(&search->file_links) && search->selects(search, item);
    if (!is_wanted && is_full(&search->links))
        return;
    if (leads_to_dir(search, item))
        add_example(&search->links, item->path);
    else if (is_wanted)
        add_example(&search->file_links, item->path);
}

static enum tree_step visit(void *arg, const struct tree_item *item, struct error *err)
{
    struct walk *walk = arg;
    struct search *search = walk->search;
    if (!file_may_continue(search->job, err))
        return TREE_FAIL;
    if (S_ISDIR(item->status.st_mode))
        return visit_dir(walk, item);
    if (S_ISLNK(item->status.st_mode)) {
        note_link(search, item);
        if (search->skips_links)
            return TREE_CONTINUE;
    }
    if (!item->fault && !search->selects(search, item))
        return TREE_CONTINUE;

    enum rank rank = ranker_rank(&walk->ranker, item);
    if (search->by_rank && rank != walk->rank) {
        walk->has_later_ranks |= rank > walk->rank;
        return TREE_CONTINUE;
    }
    search->unreadable += item->fault != 0;
    enum tree_step step = item->fault ? TREE_CONTINUE : search->visit(search, item, rank, err);
    walk->has_stopped = step == TREE_STOP;
    return step;
}

static bool walk_dir(struct search *search, const struct resolved_path *root, struct error *err)
{
    for (enum rank rank = RANK_OWN; rank < RANK_COUNT; rank++) {
        struct walk walk = {.search = search, .rank = rank};
        ranker_start(&walk.ranker, root->path);
        AUTO_FD int dir = resolved_path_open_dir(root, err);
        bool walked = dir >= 0 && tree_walk(dir, visit, &walk, err);
        ranker_free(&walk.ranker);
        if (!walked)
            return false;
        if (walk.has_stopped || !walk.has_later_ranks)
            break;
    }
    if (search->unreadable)
        file_warn(search->job, "%lld files or directories could not be read",
                  (long long)search->unreadable);
    return true;
}

bool search_walk(struct search *search, struct error *err)
{
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    if (!resolved_path_find(&target, search->job, search->root, RESOLVE_EXISTING, err))
        return false;
    search->root_is_file = !S_ISDIR(target.status.st_mode);
    if (!search->root_is_file)
        return walk_dir(search, &target, err);
    AUTO_FD int file = resolved_path_open(&target, O_RDONLY, err);
    struct tree_item item = {target.dir, target.name, path_base(search->root), target.status};
    if (file < 0)
        return false;
    return !search->selects(search, &item) ||
           search->visit(search, &item, RANK_OWN, err) != TREE_FAIL;
}

void search_warn_of_skipped(const struct search *search)
{
    if (search->left_out.len)
        file_warn(search->job,
                  "these directories are searched only if \"path\" or a glob names them: %s",
                  buf_text(&search->left_out));
    if (search->kernel_dirs.len)
        file_warn(search->job,
                  "these directories of the kernel are searched only if \"path\" names them: %s",
                  buf_text(&search->kernel_dirs));
    if (search->links.len)
        file_warn(search->job,
                  "these links to directories are followed only if \"path\" names them: %s",
                  buf_text(&search->links));
}

char *search_path(const struct search *search, const struct tree_item *item)
{
    return search->root_is_file ? mem_strdup(search->root) : path_resolve(search->root, item->path);
}

int search_open(const struct tree_item *item)
{
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    return S_ISREG(item->status.st_mode) ? openat(item->dir, item->name, flags) : -1;
}

void search_free(struct search *search)
{
    buf_free(&search->left_out);
    buf_free(&search->links);
    buf_free(&search->file_links);
    buf_free(&search->kernel_dirs);
}
