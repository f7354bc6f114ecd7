/* Sorts, narrows, validates, hashes and packs a skill tree. */
#include <string.h>

#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/skills/tree.h"

#define MAX_LINKS 40

/* Many symlinks into one long chain would take quadratic time, so all share one budget. */
#define LINK_STEPS_BASE 100000
#define LINK_STEPS_EACH 32

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct skill_tree_entry *)a)->path,
                  ((const struct skill_tree_entry *)b)->path);
}

static int compare_entries(const void *a, const void *b)
{
    const struct skill_tree_entry *first = a;
    const struct skill_tree_entry *second = b;
    int by_path = compare_paths(a, b);
    return by_path ? by_path : first->order < second->order ? -1 : 1;
}

/* Removes the entries whose path has been freed, and recomputes the totals. */
static void compact(struct skill_tree *tree)
{
    size_t kept = 0;
    tree->file_count = tree->bytes = 0;
    for (size_t i = 0; i < tree->count; i++) {
        struct skill_tree_entry entry = tree->entries[i];
        if (!entry.path) {
            free(entry.content);
            continue;
        }
        tree->file_count += entry.type != TAR_DIR;
        tree->bytes += entry.size;
        tree->entries[kept++] = entry;
    }
    tree->count = kept;
}

void skill_tree_sort(struct skill_tree *tree)
{
    if (tree->count)
        qsort(tree->entries, tree->count, sizeof *tree->entries, compare_entries);
    for (size_t i = 0; i + 1 < tree->count; i++)
        if (compare_paths(&tree->entries[i], &tree->entries[i + 1]) == 0)
            mem_set(&tree->entries[i].path, NULL);
    compact(tree);
}

const struct skill_tree_entry *skill_tree_find(const struct skill_tree *tree, const char *path)
{
    if (!tree->count)
        return NULL;
    return bsearch(&(struct skill_tree_entry){.path = (char *)path}, tree->entries, tree->count,
                   sizeof *tree->entries, compare_paths);
}

int64_t skill_tree_narrow(struct skill_tree *tree, const char *root)
{
    int64_t before = tree->file_count;
    for (size_t i = 0; *root && i < tree->count; i++) {
        const char *rest = path_below(tree->entries[i].path, root);
        mem_set(&tree->entries[i].path, rest && *rest ? rest : NULL);
    }
    compact(tree);
    return before - tree->file_count;
}

/* Walks `path` as the kernel would. Returns where it leads, or NULL if it leaves the tree or loops.
 * Adds the parts that it passed to *steps. */
static char *resolve(const struct skill_tree *tree, const char *path, size_t *steps)
{
    AUTO_FREE char *reached = mem_strdup("");
    AUTO_FREE char *ahead = mem_strdup(path);
    int links = 0;
    for (char *rest = ahead, *part; (part = strsep(&rest, "/"));) {
        ++*steps;
        if (!*part || text_equal(part, "."))
            continue;
        if (text_equal(part, "..") && !*reached)
            return NULL;
        AUTO_FREE char *next =
            text_equal(part, "..") ? path_parent(reached) : path_join(reached, part);
        const struct skill_tree_entry *entry = skill_tree_find(tree, next);
        if (!entry || entry->type != TAR_SYMLINK) {
            mem_set(&reached, next);
            continue;
        }
        if (++links > MAX_LINKS || *entry->content == '/' || !*entry->content)
            return NULL;
        rest = path_join(entry->content, rest ? rest : "");
        free(ahead);
        ahead = rest;
    }
    return STEAL(reached);
}

const struct skill_tree_entry *skill_tree_follow(const struct skill_tree *tree, const char *path)
{
    size_t steps = 0;
    AUTO_FREE char *reached = resolve(tree, path, &steps);
    return reached ? skill_tree_find(tree, reached) : NULL;
}

static bool check_entry(const struct skill_tree *tree, const struct skill_tree_entry *entry,
                        size_t *link_steps, struct error *err)
{
    if (entry->type == TAR_SPECIAL)
        return error_set(err, ERROR_INVALID_SKILL, "\"%s\" is a device, pipe or socket: remove it",
                         entry->path);
    AUTO_FREE char *above = mem_strdup(entry->path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        const struct skill_tree_entry *parent = skill_tree_find(tree, above);
        if (parent && parent->type == TAR_DIR)
            break; /* the parent's own check covers its ancestors */
        if (parent)
            return error_set(err, ERROR_INVALID_SKILL,
                             "\"%s\" is inside \"%.500s\", which is not a directory", entry->path,
                             above);
    }
    AUTO_FREE char *reached =
        entry->type == TAR_SYMLINK ? resolve(tree, entry->path, link_steps) : NULL;
    if (*link_steps > LINK_STEPS_BASE + LINK_STEPS_EACH * tree->count)
        return error_set(
            err, ERROR_TOO_LARGE,
            "at \"%.800s\" the skill's links take too many steps to follow: point them "
            "straight at their files",
            entry->path);
    return entry->type != TAR_SYMLINK || reached ||
           error_set(err, ERROR_INVALID_SKILL,
                     "the link \"%.800s\" to \"%.800s\" leaves the skill, or loops: put the file "
                     "itself in",
                     entry->path, entry->content);
}

bool skill_tree_check(const struct skill_tree *tree, struct error *err)
{
    size_t link_steps = 0;
    for (size_t i = 0; i < tree->count; i++)
        if (!tree->may_continue(tree->arg, err) ||
            !check_entry(tree, &tree->entries[i], &link_steps, err))
            return false;
    return true;
}

struct digest skill_tree_digest(const struct skill_tree *tree)
{
    AUTO_HASHER struct hasher hasher = {0};
    for (size_t i = 0; i < tree->count; i++) {
        const struct skill_tree_entry *entry = &tree->entries[i];
        if (entry->type == TAR_DIR)
            continue;
        hasher_add(&hasher, entry->type == TAR_SYMLINK ? "l" : entry->executable ? "x" : "f", 1);
        hasher_add(&hasher, entry->path, strlen(entry->path) + 1);
        hasher_add(&hasher, entry->content, strlen(entry->content) + 1);
    }
    return hasher_finish(&hasher);
}

static int compare_with_prefix(const void *prefix, const void *entry)
{
    return strncmp(prefix, ((const struct skill_tree_entry *)entry)->path, strlen(prefix));
}

/* Only empty directories get a tar entry, so that a package does not depend on whether its source
 * had entries for the others. */
static bool is_empty_dir(const struct skill_tree *tree, size_t index)
{
    AUTO_FREE char *prefix = mem_printf("%s/", tree->entries[index].path);
    return !bsearch(prefix, tree->entries, tree->count, sizeof *tree->entries, compare_with_prefix);
}

bool skill_tree_pack(struct skill_tree *tree, struct sink sink, struct tar_totals *totals,
                     struct error *err)
{
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(sink);
    for (size_t i = 0; i < tree->count; i++) {
        const struct skill_tree_entry *listed = &tree->entries[i];
        if (listed->type == TAR_DIR && !is_empty_dir(tree, i))
            continue;
        struct tar_entry entry = {listed->type, listed->path, listed->content,
                                  listed->type != TAR_FILE || listed->executable ? 0755 : 0644,
                                  listed->size};
        if (!tree->may_continue(tree->arg, err) || !tar_add(writer, &entry, err) ||
            !spool_copy(&tree->spool, listed->offset, listed->size, tar_content(writer), err))
            return false;
    }
    return tar_writer_finish(writer, totals, err);
}
