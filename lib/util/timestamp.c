#include "lib/util/timestamp.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* Parses exactly `count` digits with a value up to `max`, then one of `separators`, if any. */
static bool parse_digits(const char **text, int count, int max, const char *separators, int *value)
{
    *value = 0;
    for (; count > 0; count--, (*text)++) {
        if (!isdigit((unsigned char)**text))
            return false;
        *value = *value * 10 + (**text - '0');
    }
    if (*separators && (!**text || !strchr(separators, *(*text)++)))
        return false;
    return *value <= max;
}

static bool parse_zone(const char *text, int *minutes_east)
{
    int hours;
    int minutes;
    *minutes_east = 0;
    if (*text == 'Z' || *text == 'z')
        return !text[1];
    if (*text != '+' && *text != '-')
        return false;
    int sign = *text++ == '-' ? -1 : 1;
    if (!parse_digits(&text, 2, 23, ":", &hours) || !parse_digits(&text, 2, 59, "", &minutes))
        return false;
    *minutes_east = sign * (hours * 60 + minutes);
    return !*text;
}

bool timestamp_parse(const char *text, int64_t *ms)
{
    struct tm when = {0};
    int seconds;
    if (!parse_digits(&text, 4, 9999, "-", &when.tm_year) ||
        !parse_digits(&text, 2, 12, "-", &when.tm_mon) ||
        !parse_digits(&text, 2, 31, "Tt ", &when.tm_mday) ||
        !parse_digits(&text, 2, 23, ":", &when.tm_hour) ||
        !parse_digits(&text, 2, 59, ":", &when.tm_min) || !parse_digits(&text, 2, 60, "", &seconds))
        return false;

    int fraction = 0;
    if (*text == '.') {
        if (!isdigit((unsigned char)*++text))
            return false;
        for (int weight = 100; isdigit((unsigned char)*text); text++, weight /= 10)
            fraction += (*text - '0') * weight;
    }
    int minutes_east;
    if (!parse_zone(text, &minutes_east))
        return false;

    when.tm_year -= 1900;
    int month = --when.tm_mon;
    int64_t whole = timegm(&when);
    if (when.tm_mon != month) /* timegm normalised a day that the month does not have */
        return false;
    *ms = (whole + seconds - minutes_east * 60LL) * 1000 + fraction;
    return true;
}

const char *timestamp_format(char out[TIMESTAMP_SIZE], int64_t ms)
{
    time_t seconds = (time_t)(ms / 1000);
    struct tm when;
    size_t len = strftime(out, TIMESTAMP_SIZE, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &when));
    snprintf(out + len, TIMESTAMP_SIZE - len, ".%03dZ", (int)(ms % 1000));
    return out;
}
