#include "guest/file/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <string.h>

#include "proto/text.h"

struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    pcre2_jit_stack *stack;
};

struct pattern *pattern_of_regex(const char *regex, const char *field, struct error *err)
{
    int fault;
    size_t place;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)regex, PCRE2_ZERO_TERMINATED,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &fault, &place, NULL);
    if (!code) {
        PCRE2_UCHAR why[256];
        pcre2_get_error_message(fault, why, sizeof why);
        error_set(err, ERROR_INVALID_JOB, "field \"%s\" is no valid pattern: %s", field,
                  (char *)why);
        return NULL;
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* only faster, so it may fail */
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

/* Returns the class's closing bracket, or NULL if `open` is only a bracket. */
static const char *add_class(struct buf *regex, const char *open)
{
    bool negates = open[1] == '!' || open[1] == '^';
    const char *first = open + 1 + negates;
    const char *close = *first ? strchr(first + 1, ']') : NULL;
    if (!close)
        return NULL;
    buf_add_text(regex, negates ? "[^/" : "[");
    for (const char *at = first; at < close; at++)
        if (*at == '-' && at > first && at + 1 < close)
            buf_add_char(regex, '-');
        else
            add_literal(regex, *at);
    buf_add_char(regex, ']');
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

struct pattern *pattern_of_glob(const char *glob, const char *field, struct error *err)
{
    AUTO_BUF struct buf regex = {0};
    buf_add_text(&regex, "(?s)\\A");
    int braces = 0;
    for (const char *at = glob, *end; *at; at++) {
        if (*at == '*') {
            at = add_stars(&regex, at, at == glob || strchr("/{,", at[-1]));
        } else if (*at == '?') {
            buf_add_text(&regex, "[^/]");
        } else if (*at == '[' && (end = add_class(&regex, at))) {
            at = end;
        } else if (*at == '{' && strchr(at, '}')) {
            buf_add_text(&regex, "(?:");
            braces++;
        } else if (braces && (*at == ',' || *at == '}')) {
            buf_add_char(&regex, *at == ',' ? '|' : ')');
            braces -= *at == '}';
        } else {
            at += *at == '\\' && at[1];
            add_literal(&regex, *at);
        }
    }
    buf_add_text(&regex, "\\z");
    return pattern_of_regex(buf_text(&regex), field, err);
}

enum pattern_verdict pattern_search(struct pattern *pattern, struct bytes text, unsigned edges,
                                    size_t *start)
{
    uint32_t options = PCRE2_NO_UTF_CHECK | (edges & MID_START ? PCRE2_NOTBOL : 0) |
                       (edges & MID_END ? PCRE2_NOTEOL : 0);
    int found = pcre2_match(pattern->code, (PCRE2_SPTR)text.data, text.len, 0, options,
                            pattern->match, pattern->limits);
    if (found < 0)
        return found == PCRE2_ERROR_NOMATCH ? PATTERN_MISS : PATTERN_TOO_HARD;
    *start = MIN(pcre2_get_ovector_pointer(pattern->match)[0], text.len);
    return PATTERN_HIT;
}

bool pattern_fits_path(struct pattern *pattern, const char *path)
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
