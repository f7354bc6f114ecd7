#include "base/log.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/js.h"
#include "proto/text.h"
#include "proto/timestamp.h"

static struct {
    char source[128];
    enum log_level least;
    enum log_format format;
} logger = {"boxfleet", LOG_WARNING, LOG_BARE};

void log_setup(const char *source, enum log_level least, enum log_format format)
{
    snprintf(logger.source, sizeof logger.source, "%s", source);
    logger.least = least;
    logger.format = format != LOG_AUTO ? format : isatty(STDERR_FILENO) ? LOG_TEXT : LOG_JSON;
}

static void add_printable(struct buf *line, const char *text)
{
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (byte < 0x20 || byte == 0x7F)
            buf_printf(line, "\\x%02x", byte);
        else
            buf_add_char(line, *text);
    }
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const levels[] = {"debug", "info", "warning", "error"};
    if (level < logger.least)
        return;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *raw = mem_vprintf(format, args);
    va_end(args);
    AUTO_BUF struct buf message = {0};
    utf8_scrub(&message, bytes_of(raw));
    char time[TIMESTAMP_SIZE];
    timestamp_format(time, clock_wall_ms());

    AUTO_BUF struct buf line = {0};
    if (logger.format == LOG_JSON) {
        AUTO_JS json_object *record = json_object_new_object();
        js_set_str(record, "time", time);
        js_set_str(record, "level", levels[level]);
        js_set_str(record, "source", logger.source);
        js_set_str(record, "message", buf_text(&message));
        buf_add_text(&line, js_text(record).data);
    } else {
        if (logger.format == LOG_TEXT)
            buf_printf(&line, "%.12s %-7s ", strchr(time, 'T') + 1, levels[level]);
        buf_printf(&line, "%s: ", logger.source);
        add_printable(&line, buf_text(&message));
    }
    buf_add_char(&line, '\n');
    fwrite(line.data, 1, line.len, stderr);
}
