#include "guest/fs/file/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <string.h>

#include "lib/util/text.h"

struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    pcre2_jit_stack *stack;
    bool has_reversed_range;
};

struct pattern *pattern_of_regex(const char *regex, const char *field, struct error *err)
{
    int code_error;
    size_t offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)regex, PCRE2_ZERO_TERMINATED,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &code_error, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR why[256];
        pcre2_get_error_message(code_error, why, sizeof why);
        error_set(err, ERROR_INVALID_JOB, "field \"%s\" is no valid pattern: %s", field,
                  (char *)why);
        return NULL;
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* an optimisation, so it may fail */
    struct pattern *pattern = mem_alloc(sizeof *pattern);
    *pattern =
        (struct pattern){code, pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL),
                         pcre2_jit_stack_create(32 * KIB, 8 * MIB, NULL)};
    pcre2_jit_stack_assign(pattern->limits, NULL, pattern->stack);
    pcre2_set_heap_limit(pattern->limits, 8 * KIB); /* in KiB */
    return pattern;
}

static void add_literal(struct buf *regex, char byte)
{
    if (ispunct((unsigned char)byte))
        buf_add_char(regex, '\\');
    buf_add_char(regex, byte);
}

/* Appends the members from `first` up to `close`. False if a range among them is reversed. */
static bool add_members(struct buf *regex, const char *first, const char *close)
{
    uint32_t previous = 0;
    bool in_range = false;
    for (const char *at = first; at < close;) {
        uint32_t point = 0;
        size_t len = utf8_decode(at, (size_t)(close - at), &point);
        if (in_range && point < previous)
            return false;
        bool starts_range = point == '-' && previous && !in_range && at + 1 < close;
        if (starts_range) {
            buf_add_char(regex, '-');
        } else {
            buf_printf(regex, "\\x{%x}", point);
            previous = in_range ? 0 : point;
        }
        in_range = starts_range;
        at += MAX(len, 1);
    }
    return true;
}

/* Returns the class's closing bracket, or NULL if `open` is only a bracket. */
static const char *add_class(struct buf *regex, const char *open, bool *has_reversed_range)
{
    bool negates = open[1] == '!' || open[1] == '^';
    const char *first = open + 1 + negates;
    const char *close = *first ? strchr(first + 1, ']') : NULL;
    if (!close)
        return NULL;
    buf_add_text(regex, "(?:");
    for (const char *at = open; at <= close; at++)
        add_literal(regex, *at);
    AUTO_BUF struct buf members = {0};
    if (add_members(&members, first, close))
        buf_printf(regex, "|[%s%s]", negates ? "^/" : "", buf_text(&members));
    else
        *has_reversed_range = true;
    buf_add_char(regex, ')');
    return close;
}

/* Returns the last byte of what the stars stand for. */
static const char *add_stars(struct buf *regex, const char *stars, bool start_a_name)
{
    const char *after = stars + strspn(stars, "*");
    bool is_deep = start_a_name && after - stars > 1;
    if (is_deep && *after == '/') {
        buf_add_text(regex, "(?:[^/]*/)*");
        return after;
    }
    buf_add_text(regex, is_deep && !*after ? ".*" : "[^/]*");
    return after - 1;
}

/* Whether the braces that start at `open` are closed, and hold a comma of their own. */
static bool has_alternatives(const char *open)
{
    bool has_comma = false;
    int depth = 0;
    for (const char *at = open; *at; at++) {
        depth += (*at == '{') - (*at == '}');
        has_comma |= *at == ',' && depth == 1;
        if (!depth)
            return has_comma;
    }
    return false;
}

struct pattern *pattern_of_glob(const char *glob, bool ignores_case, const char *field,
                                struct error *err)
{
    AUTO_BUF struct buf regex = {0};
    AUTO_BUF struct buf braces = {0}; /* a stack: ',' for alternatives, '{' for other braces */
    bool has_reversed_range = false;
    buf_add_text(&regex, ignores_case ? "(?si)\\A" : "(?s)\\A");
    for (const char *at = glob, *end; *at; at++) {
        bool in_alternatives = braces.len && braces.data[braces.len - 1] == ',';
        if (*at == '*') {
            at = add_stars(&regex, at, at == glob || strchr("/{,", at[-1]));
        } else if (*at == '?') {
            buf_add_text(&regex, "[^/]");
        } else if (*at == '[' && (end = add_class(&regex, at, &has_reversed_range))) {
            at = end;
        } else if (*at == '{' && strchr(at, '}')) {
            bool alternates = has_alternatives(at);
            buf_add_text(&regex, alternates ? "(?:" : "\\{?");
            buf_add_char(&braces, alternates ? ',' : '{');
        } else if (*at == ',' && in_alternatives) {
            buf_add_char(&regex, '|');
        } else if (*at == '}' && braces.len) {
            buf_add_text(&regex, in_alternatives ? ")" : "\\}?");
            buf_truncate(&braces, braces.len - 1);
        } else {
            at += *at == '\\' && at[1];
            add_literal(&regex, *at);
        }
    }
    buf_add_text(&regex, "\\z");
    struct pattern *pattern = pattern_of_regex(buf_text(&regex), field, err);
    if (pattern)
        pattern->has_reversed_range = has_reversed_range;
    return pattern;
}

bool pattern_check_ranges(const struct pattern *pattern, const char *field, struct error *err)
{
    if (!pattern->has_reversed_range)
        return true;
    return error_set(err, ERROR_INVALID_JOB,
                     "field \"%s\" has brackets with a range that is out of order, and no file has "
                     "them in its path",
                     field);
}

enum pattern_result pattern_search(struct pattern *pattern, struct bytes text, unsigned edges,
                                   size_t *start)
{
    uint32_t options = PCRE2_NO_UTF_CHECK | (edges & MID_START ? PCRE2_NOTBOL : 0) |
                       (edges & MID_END ? PCRE2_NOTEOL : 0);
    int found = pcre2_match(pattern->code, (PCRE2_SPTR)text.data, text.len, 0, options,
                            pattern->match, pattern->limits);
    if (found < 0)
        return found == PCRE2_ERROR_NOMATCH ? PATTERN_MISS : PATTERN_LIMIT_EXCEEDED;
    *start = MIN(pcre2_get_ovector_pointer(pattern->match)[0], text.len);
    return PATTERN_HIT;
}

bool pattern_matches_path(struct pattern *pattern, const char *path)
{
    AUTO_BUF struct buf text = {0};
    size_t start;
    utf8_scrub(&text, bytes_of(path));
    return pattern_search(pattern, buf_bytes(&text), 0, &start) == PATTERN_HIT;
}

void pattern_cleanup(struct pattern **pattern)
{
    if (!*pattern)
        return;
    pcre2_code_free((*pattern)->code);
    pcre2_match_data_free((*pattern)->match);
    pcre2_match_context_free((*pattern)->limits);
    pcre2_jit_stack_free((*pattern)->stack);
    free(STEAL(*pattern));
}
