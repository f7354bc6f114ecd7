/* The lines that match a regular expression, in the order of their files' paths. */
#include <string.h>

#include "guest/file/pattern.h"
#include "guest/file/search.h"
#include "guest/file/window.h"
#include "proto/charset.h"
#include "proto/path.h"
#include "proto/text.h"

#define PAGE 200
#define SHOWN 500   /* characters of a line */
#define LEAD_IN 100 /* bytes before a match that is further in than that */

/* A longer line is searched in pieces, which overlap. */
#define PIECE ((size_t)MIB)
#define OVERLAP ((size_t)(16 * KIB))

struct grep {
    struct pattern *pattern;
    struct pattern *include; /* or NULL */
    bool include_has_path;
    const char *literal; /* the pattern, if it has no special character */
    int64_t skipped;     /* how many matches belong to earlier pages */
    int64_t seen;
    size_t used;

    /* Of the file in hand. The buffers serve all. */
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
        shown = bytes_after(line, utf8_whole(line.data, start - LEAD_IN));
    shown.len = bytes_of_characters(shown, SHOWN);
    AUTO_FREE char *path = search_path(grep->search, grep->item);

    json_object *matches = js_array(job->answer, "matches");
    grep->used += strlen(path) + shown.len + FILE_ITEM_BYTES;
    if (js_len(matches) == PAGE || (js_len(matches) && grep->used > job->room)) {
        file_truncate(job, js_len(matches) == PAGE ? "matches" : "bytes");
        js_set_int(job->answer, "next_offset", grep->seen);
        return TREE_STOP;
    }
    json_object *match = js_push_object(matches);
    js_set_str(match, "file", path);
    js_set_int(match, "line", grep->line);
    js_set_bytes(match, "content", shown);
    if (shown.len < line.len || grep->edges)
        js_set_bool(match, "cut", true);
    return TREE_ON;
}

static enum tree_step search_line(struct grep *grep, struct bytes line, struct error *err)
{
    size_t start;
    line.len -= !(grep->edges & MID_END) && line.len && line.data[line.len - 1] == '\r';
    enum pattern_verdict verdict = grep->last_hit == grep->line
                                       ? PATTERN_MISS
                                       : pattern_search(grep->pattern, line, grep->edges, &start);
    if (verdict == PATTERN_TOO_HARD) {
        error_set(err, ERROR_INVALID_JOB,
                  "field \"pattern\" takes too many steps on line %lld of %.1000s: simplify it",
                  (long long)grep->line, grep->item->path);
        return TREE_FAIL;
    }
    if (verdict == PATTERN_MISS)
        return TREE_ON;
    grep->last_hit = grep->line;
    return ++grep->seen > grep->skipped ? add_match(grep, line, start) : TREE_ON;
}

/* Searches the lines of `text` that are whole, and keeps the rest. */
static enum tree_step search_text(struct grep *grep, bool is_end, struct error *err)
{
    struct bytes rest = buf_bytes(&grep->text);
    bool may_hit =
        !grep->literal || memmem(rest.data, rest.len, grep->literal, strlen(grep->literal));
    if (!may_hit && is_end)
        return TREE_ON;
    enum tree_step step = TREE_ON;
    for (const char *end; step == TREE_ON && (end = memchr(rest.data, '\n', rest.len));
         grep->line++) {
        struct bytes line = {rest.data, (size_t)(end - rest.data)};
        step = may_hit ? search_line(grep, line, err) : TREE_ON;
        grep->edges = 0;
        rest = bytes_after(rest, line.len + 1);
    }
    if (step == TREE_ON && rest.len && (is_end || rest.len >= PIECE)) {
        grep->edges |= is_end ? 0 : MID_END;
        step = search_line(grep, rest, err);
        grep->edges = MID_START;
        rest = bytes_after(rest, is_end ? rest.len : utf8_whole(rest.data, rest.len - OVERLAP));
    }
    buf_consume(&grep->text, grep->text.len - rest.len);
    return step;
}

static enum tree_step search_file(struct grep *grep, struct error *err)
{
    struct window *window = &grep->window;
    if (!window_fill(window, 1, err))
        return TREE_FAIL;
    if (window_is_binary(window)) {
        if (grep->search->root_is_file)
            file_warn(grep->search->job, "it is a binary file, and was not searched");
        return TREE_ON;
    }
    struct charset charset = charset_of_mark(buf_bytes(&window->data));
    window_advance(window, charset.mark);
    for (;;) {
        bool is_end = window->is_at_end;
        window_advance(window, charset_decode(&grep->text, &charset, buf_bytes(&window->data),
                                              SIZE_MAX, is_end));
        enum tree_step step = search_text(grep, is_end, err);
        if (step != TREE_ON || is_end)
            return step;
        if (!window_fill(window, window->data.len + 1, err))
            return TREE_FAIL;
    }
}

static enum tree_step visit(struct search *search, const struct tree_item *item, struct error *err)
{
    struct grep *grep = search->arg;
    if (!S_ISREG(item->status.st_mode) ||
        (grep->include &&
         !pattern_fits_path(grep->include, grep->include_has_path ? item->path : item->name)))
        return TREE_ON;
    AUTO_FD int fd = search_open(item);
    search->unreadable += fd < 0;
    buf_truncate(&grep->text, 0);
    buf_truncate(&grep->window.data, 0);
    grep->window = (struct window){search->job, fd, .data = grep->window.data};
    grep->item = item;
    grep->line = 1;
    grep->last_hit = grep->edges = 0;
    return fd < 0 ? TREE_ON : search_file(grep, err);
}

bool file_grep(struct file_job *job, struct error *err)
{
    const char *regex = js_str_or(job->request, "pattern", "");
    const char *include = js_str(job->request, "include");
    CLEANUP(grep_free)
    struct grep grep = {
        .include_has_path = include && strchr(include, '/'),
        .literal = strpbrk(regex, "\\^$.[|()?*+{") ? NULL : regex,
        .skipped = js_int(job->request, "offset", 1) - 1,
    };
    struct search search = {job, js_str_or(job->request, "path", ""), SIZE_MAX, visit, &grep};
    grep.search = &search;
    js_array(job->answer, "matches");
    return (grep.pattern = pattern_of_regex(regex, "pattern", err)) &&
           (!include || (grep.include = pattern_of_glob(include, "include", err))) &&
           search_walk(&search, err);
}
