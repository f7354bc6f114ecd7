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

/* Writes "HEAD: TAIL". Either may point into the message. */
static void compose(struct error *err, const char *tail, const char *format, va_list args)
    PRINTF_LIKE(3, 0);

static void compose(struct error *err, const char *tail, const char *format, va_list args)
{
    AUTO_FREE char *head = mem_vprintf(format, args);
    AUTO_FREE char *whole = tail ? mem_printf("%s: %s", head, tail) : STEAL(head);
    snprintf(err->message, sizeof err->message, "%s", whole);
}

bool error_set(struct error *err, enum error_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, NULL, format, args);
    va_end(args);
    err->code = code;
    err->number = 0;
    return false;
}

bool error_prefix(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
    return false;
}

bool error_system(struct error *err, const char *format, ...)
{
    int number = errno;
    char room[128];
    va_list args;
    va_start(args, format);
    compose(err, strerror_r(number, room, sizeof room), format, args);
    va_end(args);
    err->code = number == ENOSPC || number == EDQUOT ? ERROR_DISK_FULL : ERROR_SYSTEM;
    err->number = number;
    return false;
}

bool error_blame(struct error *err, enum error_code code)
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
