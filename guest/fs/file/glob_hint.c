#include "guest/fs/file/glob_hint.h"

#include <ctype.h>
#include <string.h>

#include "guest/fs/file/pattern.h"
#include "guest/fs/file/procfs.h"
#include "guest/fs/file/resolved_path.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define MAX_ENTRIES 20000

struct probe {
    const struct search *search;
    const char *field;
    struct pattern *exact;
    struct pattern *any_depth;
    struct pattern *any_case; /* and any depth */
    int entries;
};

static void probe_free(struct probe *probe)
{
    pattern_cleanup(&probe->exact);
    pattern_cleanup(&probe->any_depth);
    pattern_cleanup(&probe->any_case);
}

static enum tree_step visit(void *arg, const struct tree_item *item, struct error *err)
{
    struct probe *probe = arg;
    struct file_job *job = probe->search->job;
    if (++probe->entries > MAX_ENTRIES || !file_may_continue(job, err))
        return TREE_STOP;
    bool is_dir = S_ISDIR(item->status.st_mode);
    if (text_equal(item->name, OWN_DIR) || (is_dir && procfs_is_left_out(item->dir, item->name)))
        return TREE_SKIP;
    if (!pattern_matches_path(probe->any_case, item->path))
        return is_dir && search_excludes(item) ? TREE_SKIP : TREE_CONTINUE;

    const char *cause = !pattern_matches_path(probe->any_depth, item->path)
                            ? "differs in case, and globs are case-sensitive"
                        : is_dir ? "is a directory, and only files match: add /** for its files"
                        : !pattern_matches_path(probe->exact, item->path)
                            ? "is in a subdirectory: start with **/ to look at any depth"
                            : NULL;
    if (!cause)
        return TREE_CONTINUE;
    AUTO_FREE char *path = search_path(probe->search, item);
    file_warn(job, "\"%s\" matches no file. %.1000s %s", probe->field, path, cause);
    return TREE_STOP;
}

static const char *syntax_hint(const char *glob)
{
    for (const char *at = glob; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (isalnum((unsigned char)at[1]) || at[1] == '*')
            return "a backslash escapes the next character, and directories are separated by /";
    if (*glob == '!')
        return "a glob cannot be negated with !";
    if (strchr(glob, '|') || (strpbrk(glob, ", ") && !strchr(glob, '{') && strchr(glob, '*')))
        return "alternatives are written in braces, as in *.{js,ts}";
    if (*glob == '^' || text_ends(glob, "$") || strstr(glob, ".*\\.") || strstr(glob, ".+"))
        return "it is a glob, such as **/*.py, and not a regular expression";
    if (text_ends(glob, "/"))
        return "it ends with a slash, and only files match: add ** for the files of a directory";
    if (!strpbrk(glob, "*?/") && *glob == '.')
        return "an extension needs a star before it, as in *.py";
    return NULL;
}

void glob_hint(const struct search *search, const char *field)
{
    const char *hint = syntax_hint(search->glob);
    if (hint)
        file_warn(search->job, "\"%s\" matches no file: %s", field, hint);

    struct error ignored;
    AUTO_FREE char *deep = mem_printf("**/%s", search->glob);
    CLEANUP(probe_free)
    struct probe probe = {.search = search,
                          .field = field,
                          .exact = pattern_of_glob(search->glob, false, field, &ignored),
                          .any_depth = pattern_of_glob(deep, false, field, &ignored),
                          .any_case = pattern_of_glob(deep, true, field, &ignored)};
    AUTO_RESOLVED_PATH struct resolved_path root = NO_RESOLVED_PATH;
    if (!probe.exact || !probe.any_depth || !probe.any_case ||
        !resolved_path_find(&root, search->job, search->root, RESOLVE_EXISTING, &ignored))
        return;
    AUTO_FD int dir = resolved_path_open_dir(&root, &ignored);
    if (dir >= 0)
        tree_walk(dir, visit, &probe, &ignored);
}
