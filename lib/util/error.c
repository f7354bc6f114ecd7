#include "lib/util/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    const char *status;
    bool retryable;
} codes[] = {
#define X(name, text, status, retryable) [ERROR_##name] = {text, status, retryable},
    ERROR_LIST(X)
#undef X
};

/* The arguments may point into the old message, so they are formatted before it is overwritten. */
bool error_set(struct error *err, enum error_code code, const char *format, ...)
{
    FORMAT_VARARGS(message, format);
    snprintf(err->message, sizeof err->message, "%s", message);
    err->code = code;
    err->number = 0;
    return false;
}

bool error_prefix(struct error *err, const char *format, ...)
{
    FORMAT_VARARGS(prefix, format);
    AUTO_FREE char *message = mem_printf("%s: %s", prefix, err->message);
    snprintf(err->message, sizeof err->message, "%s", message);
    return false;
}

bool error_system(struct error *err, const char *format, ...)
{
    int number = errno;
    char buffer[128];
    FORMAT_VARARGS(action, format);
    error_set(err, number == ENOSPC || number == EDQUOT ? ERROR_DISK_FULL : ERROR_SYSTEM, "%s: %s",
              action, strerror_r(number, buffer, sizeof buffer));
    err->number = number;
    return false;
}

bool error_reclassify(struct error *err, enum error_code code)
{
    if (err->code == ERROR_SYSTEM || err->code == ERROR_UNREACHABLE)
        err->code = code;
    return false;
}

const char *error_name(enum error_code code)
{
    return codes[code].name;
}

const char *error_status(enum error_code code)
{
    return codes[code].status;
}

bool error_retryable(enum error_code code)
{
    return codes[code].retryable;
}

enum error_code error_from_name(const char *name)
{
    for (size_t code = 1; name && code < COUNT_OF(codes); code++)
        if (strcmp(codes[code].name, name) == 0)
            return (enum error_code)code;
    return ERROR_SYSTEM;
}
