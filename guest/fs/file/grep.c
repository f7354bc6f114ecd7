/* The lines that match a regular expression, by their files' ranks and then their paths. */
#include <string.h>

#include "guest/fs/file/encoding.h"
#include "guest/fs/file/glob_hint.h"
#include "guest/fs/file/pattern.h"
#include "guest/fs/file/search.h"
#include "guest/fs/file/window.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define PAGE 200
#define SHOWN 500   /* characters of a line */
#define LEAD_IN 100 /* bytes before a match that is further in than that */

/* A longer line is searched in pieces, which overlap. */
#define PIECE ((size_t)MIB)
#define OVERLAP ((size_t)(16 * KIB))

/* Files of some kind, for a warning. */
struct examples {
    int64_t count;
    char *first;
};

struct grep {
    const char *regex;
    struct pattern *pattern;
    struct pattern *include; /* or NULL */
    bool include_has_path;
    bool is_literal; /* the pattern has no special character */
    int64_t skipped; /* how many matches belong to earlier pages */
    int64_t seen;
    size_t used;

    int64_t files; /* that `include` selected */
    struct examples not_utf8;
    struct examples binary;
    struct examples long_lines;
    struct examples verbatim; /* they hold the pattern as plain text */

    /* Of the current file. The buffers are reused. */
    struct search *search;
    const struct tree_item *item;
    struct window window;
    struct buf text; /* as UTF-8 */
    int64_t line;
    int64_t last_hit; /* a line */
    unsigned edges;
};

static void grep_free(struct grep *grep)
{
    pattern_cleanup(&grep->pattern);
    pattern_cleanup(&grep->include);
    window_free(&grep->window);
    buf_free(&grep->text);
    free(grep->not_utf8.first);
    free(grep->binary.first);
    free(grep->long_lines.first);
    free(grep->verbatim.first);
}

static void add_example(const struct grep *grep, struct examples *examples)
{
    if (!examples->count++)
        examples->first = search_path(grep->search, grep->item);
}

static size_t bytes_of_characters(struct bytes text, size_t count)
{
    size_t at = 0;
    for (uint32_t point; at < text.len && count; count--)
        at += utf8_decode(text.data + at, text.len - at, &point);
    return at;
}

static enum tree_step add_match(struct grep *grep, struct bytes line, size_t start)
{
    struct file_job *job = grep->search->job;
    struct bytes shown = line;
    if (start >= bytes_of_characters(line, SHOWN) && start > LEAD_IN && start < line.len)
        shown = bytes_after(line, utf8_complete_len(line.data, start - LEAD_IN));
    shown.len = bytes_of_characters(shown, SHOWN);
    AUTO_FREE char *path = search_path(grep->search, grep->item);

    json_object *matches = job->answer.matches;
    grep->used += strlen(path) + shown.len + FILE_ITEM_BYTES;
    if (js_len(matches) == PAGE || (js_len(matches) && grep->used > job->room)) {
        job->answer.truncated_by = js_len(matches) == PAGE ? "matches" : "bytes";
        job->answer.next_offset = grep->seen;
        return TREE_STOP;
    }
    struct file_match match = {.file = path,
                               .line = grep->line,
                               .content = shown,
                               .cut = shown.len < line.len || grep->edges};
    json_object_array_add(matches, file_match_write(&match));
    return TREE_CONTINUE;
}

static enum tree_step search_line(struct grep *grep, struct bytes line, struct error *err)
{
    size_t start;
    line.len -= !(grep->edges & MID_END) && line.len && line.data[line.len - 1] == '\r';
    enum pattern_result result = grep->last_hit == grep->line
                                     ? PATTERN_MISS
                                     : pattern_search(grep->pattern, line, grep->edges, &start);
    if (result == PATTERN_LIMIT_EXCEEDED) {
        error_set(err, ERROR_INVALID_JOB,
                  "field \"pattern\" takes too many steps on line %lld of %.1000s: simplify it",
                  (long long)grep->line, grep->item->path);
        return TREE_FAIL;
    }
    if (result == PATTERN_MISS)
        return TREE_CONTINUE;
    grep->last_hit = grep->line;
    return ++grep->seen > grep->skipped ? add_match(grep, line, start) : TREE_CONTINUE;
}

/* Searches the lines of `text` that are whole, and keeps the rest. */
static enum tree_step search_text(struct grep *grep, bool is_end, struct error *err)
{
    struct bytes rest = buf_bytes(&grep->text);
    bool is_verbatim = (grep->is_literal || !grep->seen) &&
                       memmem(rest.data, rest.len, grep->regex, strlen(grep->regex));
    if (is_verbatim && !grep->is_literal)
        add_example(grep, &grep->verbatim);
    bool may_hit = is_verbatim || !grep->is_literal;
    if (!may_hit && is_end)
        return TREE_CONTINUE;
    enum tree_step step = TREE_CONTINUE;
    for (const char *end; step == TREE_CONTINUE && (end = memchr(rest.data, '\n', rest.len));
         grep->line++) {
        struct bytes line = {rest.data, (size_t)(end - rest.data)};
        step = may_hit ? search_line(grep, line, err) : TREE_CONTINUE;
        grep->edges = 0;
        rest = bytes_after(rest, line.len + 1);
    }
    if (step == TREE_CONTINUE && rest.len && (is_end || rest.len >= PIECE)) {
        if (!is_end && !grep->edges && !grep->is_literal)
            add_example(grep, &grep->long_lines);
        grep->edges |= is_end ? 0 : MID_END;
        step = search_line(grep, rest, err);
        grep->edges = MID_START;
        rest =
            bytes_after(rest, is_end ? rest.len : utf8_complete_len(rest.data, rest.len - OVERLAP));
    }
    buf_consume(&grep->text, grep->text.len - rest.len);
    return step;
}

/* Many files of /proc and /sys can be opened, but not read. */
static enum tree_step on_read_failure(struct grep *grep, const struct error *err)
{
    grep->search->unreadable++;
    return err->code == ERROR_CANCELLED || grep->search->root_is_file ? TREE_FAIL : TREE_CONTINUE;
}

static enum tree_step search_file(struct grep *grep, struct error *err)
{
    struct window *window = &grep->window;
    if (!window_fill(window, 1, err))
        return on_read_failure(grep, err);
    if (window_is_binary(window)) {
        add_example(grep, &grep->binary);
        return TREE_CONTINUE;
    }
    struct charset charset = charset_from_bom(buf_bytes(&window->data));
    window_advance(window, charset.mark);
    for (;;) {
        bool is_end = window->is_at_end;
        window_advance(window, charset_decode(&grep->text, &charset, buf_bytes(&window->data),
                                              SIZE_MAX, is_end));
        enum tree_step step = search_text(grep, is_end, err);
        if (step != TREE_CONTINUE || is_end) {
            if (charset.has_legacy)
                add_example(grep, &grep->not_utf8);
            return step;
        }
        if (!window_fill(window, window->data.len + 1, err))
            return on_read_failure(grep, err);
    }
}

/* An `include` with a slash may start at the search's root, at the workspace, or at /. */
static bool selects(struct search *search, const struct tree_item *item)
{
    const struct grep *grep = search->arg;
    if (!S_ISREG(item->status.st_mode) && !S_ISLNK(item->status.st_mode))
        return false;
    if (!grep->include ||
        pattern_matches_path(grep->include, grep->include_has_path ? item->path : item->name))
        return true;
    if (!grep->include_has_path)
        return false;
    AUTO_FREE char *path = search_path(search, item);
    const char *compared = *search->glob == '/' ? path : path_below(path, WORKSPACE);
    return compared && pattern_matches_path(grep->include, compared);
}

static enum tree_step visit(struct search *search, const struct tree_item *item, enum rank rank,
                            struct error *err)
{
    (void)rank;
    struct grep *grep = search->arg;
    grep->files++;
    AUTO_FD int fd = search_open(item);
    search->unreadable += fd < 0;
    buf_truncate(&grep->text, 0);
    buf_truncate(&grep->window.data, 0);
    grep->window = (struct window){search->job, fd, .data = grep->window.data};
    grep->item = item;
    grep->line = 1;
    grep->last_hit = grep->edges = 0;
    return fd < 0 ? TREE_CONTINUE : search_file(grep, err);
}

static void warn_of_limits(const struct grep *grep)
{
    struct file_job *job = grep->search->job;
    if (grep->not_utf8.count)
        file_warn(job,
                  "%.500s is not UTF-8 (%lld such file%s in all). It was searched as Windows-1252, "
                  "so text in another encoding is missed or garbled: " CONVERT_HINT,
                  grep->not_utf8.first, (long long)grep->not_utf8.count,
                  text_plural(grep->not_utf8.count));
    if (grep->long_lines.count)
        file_warn(job,
                  "%.500s has a line of over 1 MiB, which was searched in pieces: a match of over "
                  "16 KiB may have been missed",
                  grep->long_lines.first);
}

static bool explain_no_match(const struct grep *grep, struct error *err)
{
    const struct search *search = grep->search;
    struct file_job *job = search->job;
    if (search->file_links.len)
        file_warn(job, "these links are searched only if \"path\" names them: %s",
                  buf_text(&search->file_links));
    if (grep->include && !grep->files) {
        if (search->file_links.len)
            return true;
        if (!pattern_check_ranges(grep->include, "include", err))
            return false;
        file_warn(job, "no file was searched, as \"include\" selects none in %.1000s",
                  search->root);
        glob_hint(search, "include");
    }
    if (grep->verbatim.count)
        file_warn(job,
                  "%.500s has the pattern as plain text, but it is a regular expression: start it "
                  "with \\Q to search for the text",
                  grep->verbatim.first);
    else if (strstr(grep->regex, "\\|"))
        file_warn(job, "\\| matches a vertical bar: alternatives are written a|b");
    else if (strchr(grep->regex, '\n') || strstr(grep->regex, "\\n"))
        file_warn(job, "the pattern is matched against one line at a time, without its line end");
    if (grep->binary.count)
        file_warn(job,
                  "%.500s was not searched (%lld such file%s in all): it has NUL bytes, so it is "
                  "binary, or UTF-16 without a byte-order mark",
                  grep->binary.first, (long long)grep->binary.count,
                  text_plural(grep->binary.count));
    search_warn_of_skipped(search);
    return true;
}

bool file_grep(struct file_job *job, struct error *err)
{
    const char *regex = job->request.pattern;
    const char *include = job->request.include;
    CLEANUP(grep_free)
    struct grep grep = {
        .regex = regex,
        .include_has_path = include && strchr(include, '/'),
        .is_literal = !strpbrk(regex, "\\^$.[|()?*+{"),
        .skipped = job->request.offset - 1,
    };
    AUTO_SEARCH struct search search = {
        .job = job,
        .root = job->request.path,
        .depth = SIZE_MAX,
        .glob = include && text_starts(include, "./") ? include + 2 : include,
        .by_rank = true,
        .skips_links = true,
        .selects = selects,
        .visit = visit,
        .arg = &grep,
    };
    grep.search = &search;
    job->answer.matches = json_object_new_array();
    if (!(grep.pattern = pattern_of_regex(regex, "pattern", err)) ||
        (include && !(grep.include = pattern_of_glob(search.glob, false, "include", err))) ||
        !search_walk(&search, err))
        return false;
    warn_of_limits(&grep);
    return grep.seen || explain_no_match(&grep, err);
}
