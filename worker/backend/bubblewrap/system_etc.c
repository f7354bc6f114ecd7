#include "worker/backend/bubblewrap/system_etc.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/tree.h"
#include "lib/obs/log.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/backend/bubblewrap/system_packages.h"

#define MAX_FILE_BYTES (16 * MIB)
#define MAX_TOTAL_BYTES (128 * MIB)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

extern const char embedded_system_etc_txt[];

enum rule { RULE_NEVER, RULE_PUBLIC, RULE_PACKAGED, RULE_NEEDED, RULE_NONE };

static const char *const rule_names[] = {"never", "public", "packaged", "needed", NULL};

struct walk {
    json_object *rules; /* from a pattern to its enum rule, in order */
    json_object *checksums;
    json_object *shown; /* the paths of files, and of the directories above them */
    json_object *links; /* from a path to its target */
    int64_t total_bytes;
    etc_entry_fn *visit;
    void *arg;
};

static json_object *read_rules(void)
{
    json_object *rules = json_object_new_object();
    AUTO_FREE char *text = mem_strdup(embedded_system_etc_txt);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        size_t rule = text_index(strsep(&line, " "), rule_names);
        if (line && rule != RULE_NONE)
            js_set_int(rules, line, (int64_t)rule);
    }
    return rules;
}

static enum rule rule_of(const struct walk *walk, const char *path)
{
    JS_EACH (rule, walk->rules)
        if (fnmatch(rule.key, path, 0) == 0)
            return (enum rule)json_object_get_int(rule.value);
    return RULE_NONE;
}

static bool is_placeholder(const char *value)
{
    AUTO_FREE char *word = mem_strndup(value, strcspn(value, "\"',; \t\r<"));
    return *value == '<' || text_starts(value, "${") || text_starts(value, "$(") ||
           text_in(word, (const char *[]){"true", "false", "yes", "no", NULL});
}

/* `rest` follows a word such as "password". After a line's first word, a space assigns too. */
static bool assigns_value(const char *rest, bool is_first_word)
{
    rest += strspn(rest, NAME_CHARACTERS);
    const char *next = rest + strspn(rest, " \t");
    if (is_first_word && next > rest && !strchr("=:(", *next))
        return !is_placeholder(next);
    rest += strspn(rest, "\"' \t");
    if (text_starts(rest, "value"))
        rest += strlen("value");
    if (!*rest || !strchr("=:>", *rest))
        return false;
    bool is_element = *rest == '>'; /* whose text may be on the next line */
    rest += 1 + strspn(rest + 1, "=>\"' \t\r");
    return *rest ? !is_placeholder(rest) : is_element;
}

static bool has_url_login(const char *line)
{
    for (const char *at = line; (at = strstr(at, "://")); at++) {
        const char *authority = at + strlen("://");
        if (authority[strcspn(authority, "@/ \t\"'<")] == '@')
            return true;
    }
    return false;
}

/* Whether it gives a value to a name such as "password", or has a URL with a login. */
static bool is_credential(const char *line)
{
    static const char *const words[] = {"passw",         "passphrase", "_pass",      "_pwd",
                                        "secret",        "token",      "credential", "_auth",
                                        "authorization", "apikey",     "api-key",    "_key"};
    const char *first = line + strspn(line, "# \t");
    const char *first_end = first + strspn(first, NAME_CHARACTERS ".-");
    for (size_t i = 0; i < COUNT_OF(words); i++)
        for (const char *at = line; (at = strcasestr(at, words[i])); at++)
            if (assigns_value(at + strlen(words[i]), at < first_end))
                return true;
    return has_url_login(line);
}

/* Copies `text` without the lines that look like credentials, and those that continue them.
 * Returns whether one of them was more than a comment. */
static bool redact(struct buf *out, struct bytes text)
{
    bool has_credential = false;
    bool is_continued = false;
    while (text.len) {
        const char *end = memchr(text.data, '\n', text.len);
        size_t len = end ? (size_t)(end - text.data) : text.len;
        AUTO_FREE char *line = mem_strndup(text.data, len);
        bool is_dropped = is_continued || is_credential(line);
        if (!is_dropped)
            buf_add(out, text.data, len + (end != NULL));
        has_credential |= is_dropped && !strchr("#;", line[strspn(line, " \t")]);
        is_continued = is_dropped && text_ends(line, "\\");
        text = bytes_after(text, len + 1);
    }
    return has_credential;
}

static bool has_private_key(struct bytes content)
{
    static const char mark[] = "PRIVATE KEY-----";
    return content.len && memmem(content.data, content.len, mark, strlen(mark));
}

/* Decides on a file, and may replace its content. */
static bool may_show(const struct walk *walk, const char *path, enum rule rule, struct buf *content)
{
    if (has_private_key(buf_bytes(content)))
        return false;
    if (rule == RULE_PUBLIC)
        return true;
    bool is_packaged = system_packages_match(walk->checksums, path, buf_bytes(content));
    if (rule == RULE_PACKAGED || (rule == RULE_NEEDED && is_packaged))
        return is_packaged;
    AUTO_BUF struct buf redacted = {0};
    if (rule == RULE_NONE)
        return is_packaged && !redact(&redacted, buf_bytes(content));
    redact(&redacted, buf_bytes(content));
    buf_truncate(content, 0);
    buf_add(content, buf_text(&redacted), redacted.len);
    return true;
}

static bool show(struct walk *walk, const struct etc_entry *entry, struct error *err)
{
    AUTO_FREE char *path = mem_strdup(entry->path);
    js_set_bool(walk->shown, path, true);
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        js_set_bool(walk->shown, path, true);
    }
    return walk->visit(walk->arg, entry, err);
}

static bool visit_file(struct walk *walk, const struct tree_item *item, enum rule rule,
                       struct error *err)
{
    if (rule == RULE_NONE && !js_get(walk->checksums, item->path))
        return true;
    AUTO_BUF struct buf content = {0};
    AUTO_FD int fd = openat(item->dir, item->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || !(status.st_mode & S_IROTH) ||
        !fs_read_all(fd, &content, MAX_FILE_BYTES) ||
        walk->total_bytes + (int64_t)content.len > MAX_TOTAL_BYTES ||
        !may_show(walk, item->path, rule, &content)) {
        log_debug("sandboxes do not see /etc/%s", item->path);
        return true;
    }
    walk->total_bytes += (int64_t)content.len;
    mode_t mode = S_IFREG | (status.st_mode & S_IXOTH ? 0755 : 0644);
    return show(walk, &(struct etc_entry){item->path, mode, buf_bytes(&content)}, err);
}

static enum tree_step visit_item(void *arg, const struct tree_item *item, struct error *err)
{
    struct walk *walk = arg;
    mode_t mode = item->status.st_mode;
    enum rule rule = rule_of(walk, item->path);
    if (item->fault || rule == RULE_NEVER || !(mode & S_IROTH) ||
        (S_ISDIR(mode) && !(mode & S_IXOTH)))
        return TREE_SKIP;
    char target[PATH_MAX] = "";
    if (S_ISLNK(mode) && readlinkat(item->dir, item->name, target, sizeof target - 1) > 0)
        js_set_str(walk->links, item->path, target);
    return !S_ISREG(mode) || visit_file(walk, item, rule, err) ? TREE_CONTINUE : TREE_FAIL;
}

static bool leads_to_shown(const struct walk *walk, const char *link)
{
    static const char *const visible[] = {"/usr", "/bin", "/sbin", "/lib", "/lib64", "/var/lib"};
    AUTO_FREE char *path = path_join("/etc", link);
    AUTO_FREE char *real = realpath(path, NULL);
    for (size_t i = 0; real && i < COUNT_OF(visible); i++)
        if (path_below(real, visible[i]))
            return true;
    return real && path_below(real, "/etc") && js_get(walk->shown, path_below(real, "/etc"));
}

static bool visit_links(struct walk *walk, struct error *err)
{
    JS_EACH (link, walk->links)
        if (leads_to_shown(walk, link.key) &&
            !show(walk, &(struct etc_entry){link.key, S_IFLNK, js_bytes(link.value)}, err))
            return false;
    return true;
}

bool system_etc_each(etc_entry_fn *visit, void *arg, struct error *err)
{
    AUTO_FD int etc = open("/etc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (etc < 0)
        return error_system(err, "opening /etc");
    AUTO_JS json_object *rules = read_rules();
    AUTO_JS json_object *checksums = system_packages_checksums();
    AUTO_JS json_object *shown = json_object_new_object();
    AUTO_JS json_object *links = json_object_new_object();
    struct walk walk = {rules, checksums, shown, links, .visit = visit, .arg = arg};
    return tree_walk(etc, visit_item, &walk, err) && visit_links(&walk, err);
}
