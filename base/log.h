/* One line a message on standard error: readable on a terminal, JSON elsewhere. Any thread may
 * log. Control characters in users' text are escaped in both forms. */
#pragma once

#include "proto/mem.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR };
enum log_format { LOG_AUTO, LOG_TEXT, LOG_JSON, LOG_BARE /* for commands: no time or level */ };

/* `source` names the process in each line. */
void log_setup(const char *source, enum log_level least, enum log_format format);
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_debug(...) log_write(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_ERROR, __VA_ARGS__)
