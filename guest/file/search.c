#include "guest/file/search.h"

#include "guest/file/place.h"
#include "proto/path.h"
#include "proto/text.h"

static bool is_left_out(const struct tree_item *folder)
{
    static const char *const names[] = {".git", "node_modules", "__pycache__", ".venv",
                                        "venv", SKILL_ENVS_DIR, OWN_DIR,       NULL};
    AUTO_FREE char *mark = path_join(folder->name, "pyvenv.cfg");
    return text_in(folder->name, names) || fs_exists(folder->dir, mark);
}

static size_t depth_of(const char *path)
{
    size_t depth = 1;
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static enum tree_step visit(void *arg, const struct tree_item *item, struct error *err)
{
    struct search *search = arg;
    if (!file_goes_on(search->job, err))
        return TREE_FAIL;
    bool is_folder = S_ISDIR(item->status.st_mode);
    if (is_folder && (depth_of(item->path) >= search->depth || is_left_out(item)))
        return TREE_SKIP;
    search->unreadable += item->fault != 0;
    return is_folder || item->fault ? TREE_ON : search->visit(search, item, err);
}

bool search_walk(struct search *search, struct error *err)
{
    AUTO_PLACE struct place place = NO_PLACE;
    if (!place_find(&place, search->job, search->root, false, err))
        return false;
    search->root_is_file = !S_ISDIR(place.status.st_mode);
    if (search->root_is_file) {
        AUTO_FD int file = place_open(&place, O_RDONLY, err);
        struct tree_item item = {place.dir, place.name, path_base(search->root), place.status};
        return file >= 0 && search->visit(search, &item, err) != TREE_FAIL;
    }
    AUTO_FD int folder = place_open_folder(&place, err);
    if (folder < 0 || !tree_walk(folder, visit, search, err))
        return false;
    if (search->unreadable)
        file_warn(search->job, "%lld files or folders could not be read",
                  (long long)search->unreadable);
    return true;
}

char *search_path(const struct search *search, const struct tree_item *item)
{
    return search->root_is_file ? mem_strdup(search->root) : path_join(search->root, item->path);
}

int search_open(const struct tree_item *item)
{
    return S_ISREG(item->status.st_mode)
               ? openat(item->dir, item->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
               : -1;
}
