#include "guest/fs/file/rank.h"

#include <string.h>

#include "guest/base/fds.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define MAX_IGNORE_FILE ((size_t)(256 * KIB))

struct rank_level {
    size_t path_len;
    enum rank rank;
    size_t first_rule; /* a repository does not inherit the rules from outside it */
    size_t rule_count;
};

/* The workspace is also the home directory, where package managers and compilers keep these. */
static bool is_tool_cache(const char *path)
{
    static const char *const at_home[] = {
        ".bun", ".cargo", ".conda",      ".config", ".gem",    ".gradle", ".ivy2",  ".local",
        ".m2",  ".npm",   ".pnpm-store", ".nuget",  ".rustup", ".yarn",   "go/pkg", NULL};
    return text_equal(path_base(path), ".cache") || text_in(path_below(path, WORKSPACE), at_home);
}

static void load_rules(struct ranker *ranker, int dir, const char *name)
{
    AUTO_BUF struct buf text = {0};
    if (regular_file_read(dir, name, &text, MAX_IGNORE_FILE))
        gitignore_push(&ranker->ignores, buf_bytes(&text), ranker->path.len);
}

/* Adds the level for `dir`, which is the directory at ranker->path, or -1 if it is unreadable. */
static void push_level(struct ranker *ranker, int dir, enum rank rank)
{
    size_t first_rule = ranker->count ? ranker->levels[ranker->count - 1].first_rule : 0;
    if (rank != RANK_GENERATED && fs_exists(dir, ".git")) {
        struct error ignored;
        AUTO_FD int info = fs_open_dir(dir, ".git/info", FS_EXISTING, &ignored);
        first_rule = ranker->ignores.count;
        load_rules(ranker, info, "exclude");
    }
    if (rank != RANK_GENERATED)
        load_rules(ranker, dir, ".gitignore");
    ranker->levels = mem_grow(ranker->levels, ranker->count, sizeof *ranker->levels);
    ranker->levels[ranker->count++] =
        (struct rank_level){ranker->path.len, rank, first_rule, ranker->ignores.count};
}

void ranker_start(struct ranker *ranker, const char *root)
{
    const char *base = path_below(root, WORKSPACE) ? WORKSPACE : "";
    AUTO_FD int top = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    *ranker = (struct ranker){0};
    buf_add_text(&ranker->path, base);
    for (;;) {
        struct error ignored;
        const char *relative = buf_text(&ranker->path) + (ranker->path.len > 0);
        AUTO_FD int dir = fs_open_dir(top, relative, FS_EXISTING, &ignored);
        push_level(ranker, dir, RANK_OWN);
        const char *part = root + ranker->path.len;
        if (!*part || !part[1])
            break;
        buf_add(&ranker->path, part, 1 + strcspn(part + 1, "/"));
    }
    ranker->root_count = ranker->count;
}

enum rank ranker_rank(struct ranker *ranker, const struct tree_item *item)
{
    ranker->count = ranker->root_count + path_depth(item->path) - 1;
    const struct rank_level *parent = &ranker->levels[ranker->count - 1];
    gitignore_truncate(&ranker->ignores, parent->rule_count);
    buf_truncate(&ranker->path, parent->path_len);
    buf_printf(&ranker->path, "/%s", item->name);

    const char *path = buf_text(&ranker->path);
    bool is_dir = S_ISDIR(item->status.st_mode);
    if (parent->rank == RANK_GENERATED || (is_dir && is_tool_cache(path)) ||
        gitignore_matches(&ranker->ignores, parent->first_rule, path, is_dir))
        return RANK_GENERATED;
    return is_dir && *item->name == '.' ? RANK_HIDDEN : parent->rank;
}

enum rank ranker_enter(struct ranker *ranker, const struct tree_item *item)
{
    struct error ignored;
    enum rank rank = ranker_rank(ranker, item);
    AUTO_FD int dir =
        rank == RANK_GENERATED ? -1 : fs_open_dir(item->dir, item->name, FS_EXISTING, &ignored);
    if (dir >= 0 && fs_exists(dir, "CACHEDIR.TAG"))
        rank = RANK_GENERATED;
    push_level(ranker, dir, rank);
    return rank;
}

void ranker_free(struct ranker *ranker)
{
    buf_free(&ranker->path);
    free(ranker->levels);
    gitignore_truncate(&ranker->ignores, 0);
}
