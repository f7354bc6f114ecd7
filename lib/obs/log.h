/* Logging to standard error, one line per message: text on a terminal, JSON elsewhere. It is
 * thread-safe. Control characters in users' text are escaped in both formats. */
#pragma once

#include "lib/util/mem.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR };
enum log_format { LOG_AUTO, LOG_TEXT, LOG_JSON, LOG_BARE /* for commands: no time or level */ };

/* `source` names the process in each line. */
void log_setup(const char *source, enum log_level min_level, enum log_format format);
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

/* Whether `fd` is a terminal, and neither NO_COLOR nor TERM=dumb is set. */
bool log_may_colour(int fd);

/* The ids that are added to log lines. Any may be NULL. */
struct log_subject {
    const char *tenant;
    const char *session;
    const char *job;
    const char *traceparent; /* a W3C header; only its trace id is logged */
};

/* Sets this thread's log subject until the end of the scope. The strings are borrowed. */
#define LOG_ABOUT(...)                                                                             \
    CLEANUP(log_restore_subject)                                                                   \
    __attribute__((unused)) struct log_subject outer_subject = log_swap_subject(__VA_ARGS__)

struct log_subject log_swap_subject(struct log_subject subject);
void log_restore_subject(struct log_subject *subject);

#define log_debug(...) log_write(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_ERROR, __VA_ARGS__)
