#include "worker/skills/lint.h"

#include <ctype.h>
#include <string.h>

#include "lib/fs/tree.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define SCANNED_BYTES (16 * KIB)
#define MAX_MISSPELLED 10

struct file {
    const char *path;
    const char *name;
    const char *start; /* its first SCANNED_BYTES, up to any NUL */
};

static bool has_raw_name(const struct file *file)
{
    return !utf8_valid(bytes_of(file->path));
}

static bool has_decomposed_name(const struct file *file)
{
    uint32_t point;
    size_t left = strlen(file->path);
    for (const char *at = file->path; left; at++, left--)
        if (utf8_decode(at, left, &point) &&
            ((point >= 0x300 && point <= 0x36F) || (point >= 0x1160 && point <= 0x11FF) ||
             point == 0x3099 || point == 0x309A))
            return true;
    return false;
}

static bool has_backslash(const struct file *file)
{
    return strchr(file->path, '\\');
}

static bool is_windows_script(const struct file *file)
{
    bool is_script = text_starts(file->start, "#!") || text_ends(file->name, ".sh");
    return (is_script && file->start[strcspn(file->start, "\r\n")] == '\r') ||
           text_starts(file->start, "\xEF\xBB\xBF#!");
}

static bool is_lfs_pointer(const struct file *file)
{
    return text_starts(file->start, "version https://git-lfs.github.com/spec/");
}

static bool has_unused_python_dependencies(const struct file *file)
{
    static const char *const others[] = {"Pipfile", "environment.yml", "environment.yaml", NULL};
    if (text_equal(file->path, "requirements.txt") || text_equal(file->path, SCRIPT_REQUIREMENTS))
        return false;
    if (text_equal(file->path, "pyproject.toml"))
        return strstr(file->start, "[tool.poetry.dependencies]");
    return strcasecmp(file->name, "requirements.txt") == 0 ||
           text_equal(file->name, "pyproject.toml") || text_in(file->name, others) ||
           (text_equal(file->path, "setup.py") && strstr(file->start, "install_requires")) ||
           (text_ends(file->name, ".py") && strstr(file->start, "# /// script") &&
            strstr(file->start, "# dependencies"));
}

static bool has_node_dependencies(const struct file *file)
{
    return text_equal(file->name, "package.json") && !strstr(file->path, "node_modules/") &&
           strstr(file->start, "\"dependencies\"");
}

static const struct {
    bool (*applies)(const struct file *file);
    const char *problem;
} checks[] = {
    {has_raw_name, "has a name that is not UTF-8, as in a zip made with CP437 or GBK names, so "
                   "SKILL.md cannot refer to it: pack the skill with UTF-8 names, or rename it"},
    {has_decomposed_name, "has a name in decomposed Unicode (NFD), as macOS writes them, so the "
                          "name as it is typed will not find it: convert the name to NFC"},
    {has_backslash,
     "has a backslash in its name, which does not separate directories in the sandbox: "
     "pack the skill with / in its paths"},
    {is_windows_script, "has CRLF line ends or a byte-order mark, so it cannot be run directly or "
                        "by a shell: save it with LF line ends and no mark"},
    {is_lfs_pointer, "is a Git LFS pointer, and not the file itself: run `git lfs pull` first"},
    {has_unused_python_dependencies,
     "lists Python dependencies that will not be installed: list them in requirements.txt, next "
     "to SKILL.md"},
    {has_node_dependencies, "lists Node.js dependencies, which are not installed for it: include "
                            "node_modules in the skill, or have SKILL.md say to install them"},
};

/* The path as Windows would find it: in any case, and with either kind of slash. */
static char *fold_path(const char *path)
{
    char *folded = mem_strdup(path);
    for (char *at = folded; *at; at++)
        *at = (char)(*at == '\\' ? '/' : tolower((unsigned char)*at));
    return folded;
}

/* Skills are often written on file systems that ignore case. */
static void check_references(const struct skill_tree *tree, const char *body, json_object *warnings)
{
    static const char separators[] = " \t\n`'\"()[]<>{}*,;:=#|!?";
    AUTO_JS json_object *paths = json_object_new_object();
    for (size_t i = 0; i < tree->count; i++) {
        const char *path = tree->entries[i].path;
        AUTO_FREE char *folded = fold_path(path);
        if (tree->entries[i].type != TAR_DIR && strpbrk(path, "./") && !path_is_skill_doc(path))
            js_set_str(paths, folded, path);
    }
    int misspelled = 0;
    for (size_t len; *body && misspelled < MAX_MISSPELLED; body += MAX(len, 1)) {
        len = strcspn(body, separators);
        if (!len || len > TREE_PATH_MAX)
            continue;
        AUTO_FREE char *word = mem_strndup(body, len - (body[len - 1] == '.'));
        const char *written = text_starts(word, "./") || text_starts(word, ".\\") ? word + 2 : word;
        AUTO_FREE char *folded = fold_path(written);
        const char *actual = js_str(paths, folded);
        if (!actual || skill_tree_find(tree, written))
            continue;
        js_pushf(warnings,
                 "SKILL.md refers to \"%s\", but the file is \"%s\": paths in the sandbox are "
                 "case-sensitive, and use /",
                 written, actual);
        js_remove(paths, folded);
        misspelled++;
    }
}

bool skill_lint(struct skill_tree *tree, const char *body, json_object *warnings, struct error *err)
{
    const char *first[COUNT_OF(checks)] = {0};
    size_t counts[COUNT_OF(checks)] = {0};
    AUTO_BUF struct buf start = {0};
    for (size_t i = 0; i < tree->count; i++) {
        const struct skill_tree_entry *entry = &tree->entries[i];
        if (entry->type == TAR_DIR)
            continue;
        buf_truncate(&start, 0);
        if (!tree->may_continue(tree->arg, err) ||
            !spool_copy(&tree->spool, entry->offset, MIN(entry->size, SCANNED_BYTES),
                        sink_to_buf(&start), err))
            return false;
        struct file file = {entry->path, path_base(entry->path), buf_text(&start)};
        for (size_t j = 0; j < COUNT_OF(checks); j++)
            if (checks[j].applies(&file) && !counts[j]++)
                first[j] = entry->path;
    }
    for (size_t j = 0; j < COUNT_OF(checks); j++) {
        AUTO_BUF struct buf path = {0};
        if (!counts[j])
            continue;
        utf8_scrub(&path, bytes_of(first[j]));
        if (counts[j] == 1)
            js_pushf(warnings, "\"%s\" %s", buf_text(&path), checks[j].problem);
        else
            js_pushf(warnings, "\"%s\" (one of %zu such files) %s", buf_text(&path), counts[j],
                     checks[j].problem);
    }
    check_references(tree, body, warnings);
    return true;
}
