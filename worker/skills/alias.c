#include "worker/skills/alias.h"

#include <ctype.h>
#include <string.h>

#include "lib/util/text.h"
#include "proto/paths.h"

#define SLASHES "/\\"
#define MAX_REWRITTEN 100

static bool is_slash(char c)
{
    return c == '/' || c == '\\';
}

/* Whether `c` can be part of an unquoted file name in a command. */
static bool is_name_char(char c)
{
    return isalnum((unsigned char)c) || (unsigned char)c >= 0x80 || (c && strchr("_-.+@~*?%", c));
}

static bool is_windows(const char *root)
{
    return strchr(root, '\\') || (isalpha((unsigned char)root[0]) && root[1] == ':');
}

/* The length without trailing slashes. */
static size_t root_len(const char *root)
{
    size_t len = strlen(root);
    while (len > 0 && is_slash(root[len - 1]))
        len--;
    return len;
}

/* The length of the text that spells `root` at `at`, or 0. A run of slashes of either kind counts
 * as one, so that an escaped C:\\skills is found too. */
static size_t match(const char *at, const char *root)
{
    const char *start = at;
    const char *end = root + root_len(root);
    bool any_case = is_windows(root);
    while (root < end) {
        if (is_slash(*root) && is_slash(*at)) {
            root += strspn(root, SLASHES);
            at += strspn(at, SLASHES);
        } else if (*root == *at ||
                   (any_case && tolower((unsigned char)*root) == tolower((unsigned char)*at))) {
            root++;
            at++;
        } else {
            return 0;
        }
    }
    return is_name_char(*at) ? 0 : (size_t)(at - start);
}

/* An alias applies to every session of its tenant, even where its skill is not active. */
static bool shadows_system_dir(const char *root)
{
    static const char *const own[] = {(SKILLS_ROOT),
                                      (WORKSPACE "/" INBOX_DIR),
                                      (WORKSPACE "/" OUTBOX_DIR),
                                      "/usr/bin",
                                      "/usr/sbin",
                                      "/usr/lib",
                                      "/usr/share",
                                      "/usr/local/bin",
                                      "/usr/local/lib",
                                      "/bin",
                                      "/sbin",
                                      "/lib",
                                      "/etc",
                                      "/tmp",
                                      "/dev/null",
                                      "/proc/self"};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (match(own[i], root))
            return true;
    return text_starts(root, SKILLS_ROOT "/");
}

bool alias_check(const char *root, struct error *err)
{
    size_t len = root_len(root);
    const char *problem = NULL;
    if (len > 1024 || strcspn(root, SLASHES) >= len)
        problem =
            "an alias is a directory path of up to 1024 bytes, such as /skills/pdf or skill://pdf";
    else if (shadows_system_dir(root))
        problem = "it would hide a directory that every sandbox has";
    return !problem || error_set(err, ERROR_INVALID_JOB, "field \"aliases\" has \"%.200s\", but %s",
                                 root, problem);
}

static int compare(const void *first, const void *second)
{
    const struct alias *a = first;
    const struct alias *b = second;
    if (root_len(a->root) != root_len(b->root))
        return root_len(a->root) > root_len(b->root) ? -1 : 1;
    return a->active != b->active ? b->active - a->active : strcmp(a->skill, b->skill);
}

void alias_sort(struct alias *aliases, size_t count)
{
    if (count)
        qsort(aliases, count, sizeof *aliases, compare);
}

/* Whether `at` continues a path that began earlier, as after "$HOME", ${dir} or D:. */
static bool continues_path(const char *text, const char *at)
{
    if (at == text)
        return false;
    char before = at[-1];
    if (before == '"') {
        const char *name = at - 1;
        while (name > text && (isalnum((unsigned char)name[-1]) || name[-1] == '_'))
            name--;
        return name > text && (name[-1] == '$' || (name == at - 1 && strchr("})", name[-1])));
    }
    if (before == ':')
        return at - text >= 2 && isalpha((unsigned char)at[-2]) &&
               (at - text == 2 || !is_name_char(at[-3]));
    return is_name_char(before) || is_slash(before) || before == '}' || before == ')' ||
           before == '$';
}

/* Copies the rest of a path, turning its backslashes into slashes. Returns where the path ends. */
static const char *convert_tail(struct buf *out, const char *at, bool allows_spaces)
{
    for (;; at++) {
        size_t run = strspn(at, "\\");
        bool in_path = is_name_char(at[run]) || (at[run] == '/') ||
                       (allows_spaces && at[run] && strchr(" ()", at[run]));
        if (run && (is_name_char(at[run]) || !at[run])) {
            buf_add_char(out, '/');
            at += run - 1;
        } else if (!run && in_path) {
            buf_add_char(out, *at);
        } else {
            return at;
        }
    }
}

static void add_rewrite(json_object *rewritten, struct bytes from, const char *to)
{
    AUTO_FREE char *spelling = mem_strndup(from.data, MIN(from.len, 2048));
    for (size_t i = 0; i < js_len(rewritten); i++)
        if (text_equal(js_str(js_at(rewritten, i), "from"), spelling))
            return;
    if (js_len(rewritten) >= MAX_REWRITTEN)
        return;
    json_object *pair = js_push_object(rewritten);
    js_set_str(pair, "from", spelling);
    js_set_str(pair, "to", to);
}

bool alias_rewrite(struct buf *out, const char *text, bool word, const struct alias *aliases,
                   size_t count, json_object *rewritten, struct error *err)
{
    const char *copied = text;
    for (const char *at = text; *at && count;) {
        size_t len = 0;
        const struct alias *alias = aliases;
        if ((is_name_char(*at) || is_slash(*at)) && !continues_path(text, at))
            while (alias < aliases + count && !(len = match(at, alias->root)))
                alias++;
        if (!len) {
            at++;
            continue;
        }
        if (!alias->active)
            return error_set(err, ERROR_SKILL_NOT_ACTIVE,
                             "%s is an alias of skill %s, which is not active in this session: "
                             "activate it first",
                             alias->root, alias->skill);

        AUTO_FREE char *mount = mem_printf(SKILLS_ROOT "/%s", alias->skill);
        add_rewrite(rewritten, (struct bytes){at, len}, mount);
        buf_add(out, copied, (size_t)(at - copied));
        buf_add_text(out, mount);
        /* After a POSIX spelling a backslash is more likely an escape, as in '/skills/pdf/a\n'. */
        const char *tail = at + len;
        bool windows = is_windows(alias->root) || memchr(at, '\\', len) ||
                       (*tail == '\\' && is_name_char(tail[1]) && is_name_char(tail[2]));
        bool allows_spaces = at == text ? word : at[-1] == '"' || at[-1] == '\'';
        at = copied = windows ? convert_tail(out, tail, allows_spaces) : tail;
    }
    buf_add_text(out, copied);
    return true;
}
