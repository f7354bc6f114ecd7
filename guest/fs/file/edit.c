/* Replacing text. `old` is matched against the text that a read shows. The file is copied as bytes,
 * so nothing outside the matches can change. */
#include <string.h>

#include "guest/fs/file/encoding.h"
#include "guest/fs/file/replace.h"
#include "guest/fs/file/window.h"
#include "lib/util/text.h"

#define OUTPUT_BLOCK ((size_t)(32 * KIB))
#define LOOKBEHIND 2 /* the bytes that encoding_may_span needs before a position */

enum line_ends { AS_GIVEN, LF, CRLF };

struct edit {
    struct file_job *job;
    const char *path;
    int fd;
    struct encoding encoding;
    struct buf old; /* these two are UTF-8, with the file's line ends */
    struct buf new;
    int64_t count; /* of `old`, in the latest scan */
};

static void edit_free(struct edit *edit)
{
    fd_close(&edit->fd);
    buf_free(&edit->old);
    buf_free(&edit->new);
}

/* One pass over the file. */
struct scan {
    struct edit *edit;
    struct charset charset;
    bool decodes; /* false if the file's bytes are its text */
    struct window window;
    struct buf text; /* if it decodes: the first `decoded` bytes of the window as UTF-8 */
    size_t decoded;
    struct buf scratch;
    struct buf out;
    char behind[LOOKBEHIND]; /* the file's bytes just before the window */
};

static void scan_free(struct scan *scan)
{
    window_free(&scan->window);
    buf_free(&scan->text);
    buf_free(&scan->scratch);
    buf_free(&scan->out);
}

static struct bytes scan_text(const struct scan *scan)
{
    return buf_bytes(scan->decodes ? &scan->text : &scan->window.data);
}

/* Reads until there are at least `len` bytes of text, or the file has ended. */
static bool scan_fill(struct scan *scan, size_t len, struct error *err)
{
    struct window *window = &scan->window;
    for (;;) {
        if (scan->decodes)
            scan->decoded += charset_decode(&scan->text, &scan->charset,
                                            bytes_after(buf_bytes(&window->data), scan->decoded),
                                            SIZE_MAX, window->is_at_end);
        if (scan_text(scan).len >= len || window->is_at_end)
            return true;
        if (!window_fill(window, window->data.len + 1, err))
            return false;
    }
}

/* How many bytes of the file the next `len` bytes of text stand for. */
static size_t raw_len(struct scan *scan, size_t len)
{
    if (!scan->decodes)
        return len;
    buf_truncate(&scan->scratch, 0);
    return charset_decode(&scan->scratch, &scan->charset, buf_bytes(&scan->window.data), len,
                          scan->window.is_at_end);
}

/* Moves past `len` bytes of text. With `copies`, the output gets the file's bytes for them. */
static void scan_advance(struct scan *scan, size_t len, bool copies)
{
    size_t raw = raw_len(scan, len);
    const char *data = buf_text(&scan->window.data);
    if (copies)
        buf_add(&scan->out, data, raw);
    for (size_t i = raw - MIN(raw, LOOKBEHIND); i < raw; i++) {
        scan->behind[0] = scan->behind[1];
        scan->behind[1] = data[i];
    }
    window_advance(&scan->window, raw);
    if (scan->decodes) {
        buf_consume(&scan->text, len);
        scan->decoded -= raw;
    }
}

/* Whether the position after `len` bytes of text could be inside a multi-byte character. */
static bool may_split(struct scan *scan, size_t len)
{
    size_t raw = raw_len(scan, len);
    const struct buf *data = &scan->window.data;
    char around[LOOKBEHIND + 1];
    for (size_t i = 0, at = raw; i < sizeof around; i++, at++)
        around[i] = at < LOOKBEHIND ? scan->behind[at] : data->data[at - LOOKBEHIND];
    return encoding_may_span((struct bytes){around, sizeof around}, LOOKBEHIND);
}

/* Returns 0 if there is none. */
static uint32_t first_beyond_ascii(struct bytes text)
{
    uint32_t point;
    for (size_t at = 0; at < text.len; at++)
        if (utf8_decode(text.data + at, text.len - at, &point) > 1)
            return point;
    return 0;
}

/* The length of the first word of `text`, or 1 if it starts with a separator. */
static size_t word_len(struct bytes text)
{
    size_t len = 0;
    while (len < text.len && !encoding_is_separator(text.data[len]))
        len++;
    return MAX(len, 1);
}

/* Appends the file's own bytes for `word`, if it is one of the words in the next `len` bytes of
 * text. */
static bool copy_word(struct scan *scan, size_t len, struct bytes word)
{
    const char *text = scan_text(scan).data;
    for (size_t at = 0, step; at < len; at += step) {
        step = word_len((struct bytes){text + at, len - at});
        if (step != word.len || memcmp(text + at, word.data, step) != 0)
            continue;
        size_t start = raw_len(scan, at);
        buf_add(&scan->out, scan->window.data.data + start, raw_len(scan, at + step) - start);
        return true;
    }
    return false;
}

/* Appends `added` in place of the next `len` bytes of text. The bytes of a word that is not ASCII
 * are known only if the replaced text has that word too. */
static bool add_in_unknown(struct scan *scan, size_t len, struct bytes added, struct error *err)
{
    while (added.len) {
        struct bytes word = {added.data, word_len(added)};
        uint32_t point = first_beyond_ascii(word);
        if (!file_may_continue(scan->edit->job, err))
            return false;
        if (!point)
            buf_add(&scan->out, word.data, word.len);
        else if (!copy_word(scan, len, word))
            return error_set(err, ERROR_INVALID_JOB,
                             "%.1000s is not UTF-8 and its encoding is unknown, so the character "
                             "U+%04X of \"new\" cannot be written to it: " CONVERT_HINT,
                             scan->edit->path, point);
        added = bytes_after(added, word.len);
    }
    return true;
}

/* In a file of unknown encoding, text is replaced only between whole characters. The start and the
 * end that `old` and `new` share keep their bytes, so they may hold any text. */
static bool replace_in_unknown(struct scan *scan, struct error *err)
{
    const struct edit *edit = scan->edit;
    struct bytes old = buf_bytes(&edit->old);
    struct bytes new = buf_bytes(&edit->new);
    size_t shorter = MIN(old.len, new.len);
    size_t head = 0;
    size_t tail = 0;
    while (head < shorter && old.data[head] == new.data[head])
        head++;
    head = utf8_complete_len(old.data, head);
    while (head + tail < shorter && old.data[old.len - 1 - tail] == new.data[new.len - 1 - tail])
        tail++;
    while (tail && utf8_complete_len(old.data, old.len - tail) != old.len - tail)
        tail--;

    /* After a byte that may start a character, it is safe to rewrite one more ASCII character. */
    if (tail && (unsigned char)old.data[old.len - tail] < 0x80 && may_split(scan, old.len - tail))
        tail--;

    /* Other text than ASCII is copied in whole words. */
    if (!text_is_ascii((struct bytes){new.data + head, new.len - head - tail})) {
        while (head && !encoding_is_separator(old.data[head - 1]))
            head--;
        while (tail && !encoding_is_separator(old.data[old.len - tail]))
            tail--;
    }
    if (may_split(scan, head) || may_split(scan, old.len - tail))
        return error_set(err, ERROR_INVALID_JOB,
                         "%.1000s is not UTF-8 and its encoding is unknown, so the match at byte "
                         "%lld may be part of a multi-byte character: " CONVERT_HINT,
                         edit->path, (long long)scan->window.at);
    size_t removed = old.len - head - tail;
    scan_advance(scan, head, true);
    if (!add_in_unknown(scan, removed, (struct bytes){new.data + head, new.len - head - tail}, err))
        return false;
    scan_advance(scan, removed, false);
    scan_advance(scan, tail, true);
    return true;
}

/* The text starts with `old`. */
static bool replace_match(struct scan *scan, struct error *err)
{
    const struct edit *edit = scan->edit;
    if (edit->encoding.is_unknown)
        return scan_fill(scan, edit->old.len + 1, err) && replace_in_unknown(scan, err);
    scan_advance(scan, edit->old.len, false);
    charset_encode(&scan->out, &scan->charset, buf_bytes(&edit->new));
    return true;
}

/* Counts `old`. Unless `copy` is -1, it gets the file with `new` instead. */
static bool scan_file(void *arg, int copy, struct error *err)
{
    struct edit *edit = arg;
    const struct encoding *encoding = &edit->encoding;
    CLEANUP(scan_free)
    struct scan scan = {.edit = edit,
                        .charset = encoding->charset,
                        .decodes = encoding->is_unknown || encoding->charset.mark,
                        .window = {edit->job, edit->fd}};
    struct bytes old = buf_bytes(&edit->old);
    edit->count = 0;
    for (bool is_done = false; !is_done;) {
        if (!file_may_continue(edit->job, err) || !scan_fill(&scan, 2 * old.len + 4, err))
            return false;
        struct bytes text = scan_text(&scan);
        const char *found = memmem(text.data, text.len, old.data, old.len);
        is_done = !found && scan.window.is_at_end;
        scan_advance(&scan,
                     found     ? (size_t)(found - text.data)
                     : is_done ? text.len
                               : utf8_complete_len(text.data, text.len - old.len + 1),
                     copy >= 0);
        edit->count += found != NULL;
        if (found && copy < 0)
            scan_advance(&scan, old.len, false);
        else if (found && !replace_match(&scan, err))
            return false;
        if (scan.out.len >= OUTPUT_BLOCK || is_done) {
            if (!fs_write_all(copy, buf_bytes(&scan.out)))
                return file_fail(err, edit->path);
            buf_truncate(&scan.out, 0);
        }
    }
    return true;
}

static void convert_line_ends(struct buf *out, struct bytes text, enum line_ends ends)
{
    buf_truncate(out, 0);
    for (size_t i = 0; i < text.len; i++) {
        if (ends == CRLF && text.data[i] == '\n')
            buf_add_char(out, '\r');
        if (ends == AS_GIVEN || text.data[i] != '\r' || text.data[i + 1] != '\n')
            buf_add_char(out, text.data[i]);
    }
}

static bool count(struct edit *edit, struct bytes text, enum line_ends ends, struct error *err)
{
    convert_line_ends(&edit->old, text, ends);
    return scan_file(edit, -1, err);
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

    struct bytes old = edit->job->request.old;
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

static bool check_matches(const struct edit *edit, struct error *err)
{
    if (edit->encoding.is_binary)
        return error_set(err, ERROR_INVALID_JOB,
                         "%.1000s has NUL bytes, so it is binary or UTF-16 without a byte-order "
                         "mark, and an edit could damage it: use a command",
                         edit->path);
    if (!edit->count)
        return error_set(err, ERROR_NO_MATCH, "\"old\" is not in %.1000s%s", edit->path,
                         edit->encoding.is_unknown
                             ? ", which is not UTF-8: " CONVERT_HINT
                             : ": read the file, and copy the text with its spaces and tabs");
    if (edit->count > 1 && !edit->job->request.all)
        return error_set(err, ERROR_AMBIGUOUS_MATCH,
                         "\"old\" is in %.1000s %lld times: give more of the text around it, or "
                         "\"all\": true",
                         edit->path, (long long)edit->count);
    return true;
}

bool file_edit(struct file_job *job, struct error *err)
{
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    if (!resolved_path_find(&target, job, job->request.path, RESOLVE_EXISTING, err))
        return false;
    CLEANUP(edit_free)
    struct edit edit = {
        .job = job, .path = target.path, .fd = resolved_path_open(&target, O_RDONLY, err)};
    enum line_ends ends;
    if (edit.fd < 0 || !encoding_examine(&edit.encoding, job, edit.fd, INT64_MAX, err) ||
        !find_old(&edit, &ends, err))
        return false;
    convert_line_ends(&edit.new, job->request.new, ends);
    if (!check_matches(&edit, err) || !replace_file(&target, job, scan_file, &edit, err))
        return false;
    job->answer.replaced = edit.count;
    return true;
}
