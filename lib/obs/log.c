#include "lib/obs/log.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/util/clock.h"
#include "lib/util/js.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"

#define TRACE_ID_LEN 32

static _Thread_local struct log_subject current;

static struct {
    char source[128];
    enum log_level min_level;
    enum log_format format;
    bool has_colour;
} logger = {"boxfleet", LOG_WARNING, LOG_BARE};

bool log_may_colour(int fd)
{
    const char *no_color = getenv("NO_COLOR");
    return isatty(fd) && !(no_color && *no_color) && !text_equal(getenv("TERM"), "dumb");
}

void log_setup(const char *source, enum log_level min_level, enum log_format format)
{
    snprintf(logger.source, sizeof logger.source, "%s", source);
    logger.min_level = min_level;
    logger.format = format != LOG_AUTO ? format : isatty(STDERR_FILENO) ? LOG_TEXT : LOG_JSON;
    logger.has_colour = logger.format == LOG_TEXT && log_may_colour(STDERR_FILENO);
}

struct log_subject log_swap_subject(struct log_subject subject)
{
    struct log_subject outer = current;
    current = subject;
    return outer;
}

void log_restore_subject(struct log_subject *subject)
{
    current = *subject;
}

static void set_text(json_object *entry, const char *key, const char *text)
{
    AUTO_BUF struct buf valid = {0};
    if (!text || !*text)
        return;
    utf8_scrub(&valid, bytes_of(text));
    js_set_str(entry, key, buf_text(&valid));
}

/* The header is VERSION-TRACE-PARENT-FLAGS, in hex. */
static void set_trace_id(json_object *entry, const char *header)
{
    static const char hex[] = "0123456789abcdef";
    if (header && strspn(header, hex) == 2 && header[2] == '-' &&
        strspn(header + 3, hex) == TRACE_ID_LEN)
        js_set_bytes(entry, "trace_id", (struct bytes){header + 3, TRACE_ID_LEN});
}

/* Escapes control characters, including the C1 range, which terminals also interpret. */
static void add_printable(struct buf *line, struct bytes text)
{
    uint32_t point;
    for (size_t at = 0, len; (len = utf8_decode(text.data + at, text.len - at, &point)); at += len)
        if (point < 0x20 || (point >= 0x7F && point <= 0x9F))
            buf_printf(line, "\\x%02x", point);
        else
            buf_add(line, text.data + at, len);
}

static void add_text_line(struct buf *line, enum log_level level, json_object *entry)
{
    static const char *const colours[] = {"\033[2m", "\033[32m", "\033[33m", "\033[31m"};
    static const char *const ids[] = {"tenant", "session", "job", "trace_id"};
    const char *faint = logger.has_colour ? colours[LOG_DEBUG] : "";
    const char *plain = logger.has_colour ? "\033[m" : "";
    if (logger.format == LOG_TEXT)
        buf_printf(line, "%s%.12s%s %s%-7s%s ", faint, strchr(js_str(entry, "time"), 'T') + 1,
                   plain, logger.has_colour ? colours[level] : "", js_str(entry, "level"), plain);
    buf_printf(line, "%s: ", logger.source);
    add_printable(line, js_bytes(js_get(entry, "message")));
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        json_object *id = js_get(entry, ids[i]);
        if (!id)
            continue;
        buf_printf(line, " %s%s=%s", faint, ids[i], plain);
        add_printable(line, text_is_word(js_bytes(id).data) ? js_bytes(id) : js_text(id));
    }
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const levels[] = {"debug", "info", "warning", "error"};
    if (level < logger.min_level)
        return;
    FORMAT_VARARGS(message, format);

    char time[TIMESTAMP_SIZE];
    AUTO_JS json_object *entry = json_object_new_object();
    set_text(entry, "time", timestamp_format(time, clock_wall_ms()));
    set_text(entry, "level", levels[level]);
    set_text(entry, "source", logger.source);
    set_text(entry, "message", message);
    set_text(entry, "tenant", current.tenant);
    set_text(entry, "session", current.session);
    set_text(entry, "job", current.job);
    set_trace_id(entry, current.traceparent);

    AUTO_BUF struct buf line = {0};
    if (logger.format == LOG_JSON)
        buf_add_text(&line, js_text(entry).data);
    else
        add_text_line(&line, level, entry);
    buf_add_char(&line, '\n');
    fwrite(line.data, 1, line.len, stderr);
}
