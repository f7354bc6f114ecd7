/* Replacing text. The two texts are put into the file's own charset and line ends, and the file is
 * copied as bytes, so nothing else in it can change. */
#include <string.h>

#include "guest/file/place.h"
#include "guest/file/window.h"
#include "proto/charset.h"
#include "proto/text.h"

enum line_ends { AS_GIVEN, LF, CRLF };

struct edit {
    struct file_job *job;
    int fd;
    struct charset charset;
    struct buf old;
    struct buf new;
    int64_t count; /* of `old`, at the latest scan */
};

static void edit_free(struct edit *edit)
{
    fd_close(&edit->fd);
    buf_free(&edit->old);
    buf_free(&edit->new);
}

/* Counts `old`. Unless `copy` is -1, it gets the file with `new` in those places. */
static bool scan(void *arg, int copy, struct error *err)
{
    struct edit *edit = arg;
    AUTO_WINDOW struct window window = {edit->job, edit->fd};
    AUTO_BUF struct buf out = {0};
    struct bytes old = buf_bytes(&edit->old);
    for (edit->count = 0; !window.is_at_end || window.data.len;) {
        if (!window_fill(&window, 2 * old.len, err))
            return false;
        size_t found = window_find(&window, 0, old, edit->charset.width);
        size_t kept =
            found != SIZE_MAX ? found : window.data.len - (window.is_at_end ? 0 : old.len - 1);
        edit->count += found != SIZE_MAX;
        if (copy >= 0) {
            buf_add(&out, window.data.data, kept);
            buf_add(&out, edit->new.data, found != SIZE_MAX ? edit->new.len : 0);
        }
        window_advance(&window, kept + (found != SIZE_MAX ? old.len : 0));
        if (out.len >= (size_t)(32 * KIB) || (window.is_at_end && !window.data.len)) {
            if (!fs_write_all(copy, buf_bytes(&out)))
                return file_fail(err, js_str_or(edit->job->request, "path", ""));
            buf_truncate(&out, 0);
        }
    }
    return true;
}

/* Returns 0, or a character that the file's charset lacks. */
static uint32_t spell(struct buf *out, const struct edit *edit, struct bytes text,
                      enum line_ends ends)
{
    AUTO_BUF struct buf lines = {0};
    for (size_t i = 0; i < text.len; i++) {
        if (ends == CRLF && text.data[i] == '\n')
            buf_add_char(&lines, '\r');
        if (ends == AS_GIVEN || text.data[i] != '\r' || text.data[i + 1] != '\n')
            buf_add_char(&lines, text.data[i]);
    }
    buf_truncate(out, 0);
    return charset_encode(out, &edit->charset, buf_bytes(&lines));
}

static bool count(struct edit *edit, struct bytes text, enum line_ends ends, struct error *err)
{
    edit->count = 0;
    return spell(&edit->old, edit, text, ends) || scan(edit, -1, err);
}

/* A file is in Windows-1252 if it has bytes that are not UTF-8, and no others beyond ASCII. */
static bool learn_charset(struct edit *edit, struct error *err)
{
    AUTO_WINDOW struct window window = {edit->job, edit->fd};
    if (!window_fill(&window, 1, err))
        return false;
    edit->charset = charset_of_mark(buf_bytes(&window.data));
    while (!edit->charset.mark && window.data.len) {
        size_t len =
            window.is_at_end ? window.data.len : utf8_whole(window.data.data, window.data.len);
        for (size_t i = 0; i < len; i++) {
            uint32_t point;
            if ((unsigned char)window.data.data[i] < 0x80)
                continue;
            edit->charset.has_legacy = !utf8_decode(window.data.data + i, len - i, &point);
            if (!edit->charset.has_legacy)
                return true;
        }
        window_advance(&window, len);
        if (!window_fill(&window, 4, err))
            return false;
    }
    return true;
}

/* Finds `old` with the line ends of most of the file, else with the others, else as it is given.
 * Sets *ends to those that `new` must have. */
static bool find_old(struct edit *edit, enum line_ends *ends, struct error *err)
{
    if (!count(edit, bytes_of("\n"), CRLF, err))
        return false;
    int64_t crlf = edit->count;
    if (crlf && !count(edit, bytes_of("\n"), LF, err))
        return false;
    *ends = 2 * crlf > edit->count ? CRLF : LF;

    struct bytes old = js_bytes(js_get(edit->job->request, "old"));
    const enum line_ends tries[] = {*ends, *ends == LF ? CRLF : LF, AS_GIVEN};
    for (size_t i = 0; i < (memchr(old.data, '\n', old.len) ? COUNT_OF(tries) : 1); i++) {
        if (!count(edit, old, tries[i], err))
            return false;
        if (edit->count) {
            *ends = tries[i];
            break;
        }
    }
    return true;
}

bool file_edit(struct file_job *job, struct error *err)
{
    AUTO_PLACE struct place place = NO_PLACE;
    CLEANUP(edit_free) struct edit edit = {job, .fd = -1};
    enum line_ends ends;
    if (!place_find(&place, job, js_str_or(job->request, "path", ""), false, err) ||
        (edit.fd = place_open(&place, O_RDONLY, err)) < 0 || !learn_charset(&edit, err) ||
        !find_old(&edit, &ends, err))
        return false;
    if (!edit.count)
        return error_set(err, ERROR_NO_MATCH,
                         "\"old\" is not in %.1000s: read the file, and copy the text with its "
                         "spaces and tabs",
                         place.path);
    if (edit.count > 1 && !js_bool(job->request, "all"))
        return error_set(err, ERROR_AMBIGUOUS_MATCH,
                         "\"old\" is in %.1000s %lld times: give more of the text around it, or "
                         "\"all\": true",
                         place.path, (long long)edit.count);
    uint32_t lacking = spell(&edit.new, &edit, js_bytes(js_get(job->request, "new")), ends);
    if (lacking)
        return error_set(err, ERROR_INVALID_JOB,
                         "%.1000s is in Windows-1252, which lacks the character U+%04X of \"new\": "
                         "do without it, or write the whole file",
                         place.path, lacking);
    if (!place_replace(&place, job, scan, &edit, err))
        return false;
    js_set_int(job->answer, "replaced", edit.count);
    return true;
}
