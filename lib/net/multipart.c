#include "lib/net/multipart.h"

#include <string.h>

#include "lib/util/text.h"

#define FORM_TYPE "multipart/form-data"
#define DISPOSITION "Content-Disposition:"
#define CRLF "\r\n"
#define BLANKS " \t"
#define MAX_BOUNDARY 70

/* Clients escape a quote and a line's end with percent signs, as HTML says, or with backslashes.
 * Browsers leave a backslash as it is. */
static const char *read_quoted(const char *at, struct buf *value)
{
    static const struct {
        const char *text;
        char byte;
    } escapes[] = {{"\\\\", '\\'}, {"\\\"", '"'}, {"%22", '"'}, {"%0A", '\n'}, {"%0D", '\r'}};
    while (*at && *at != '"') {
        size_t i = 0;
        while (i < COUNT_OF(escapes) && !text_starts(at, escapes[i].text))
            i++;
        buf_add(value, i < COUNT_OF(escapes) ? &escapes[i].byte : at, 1);
        at += i < COUNT_OF(escapes) ? strlen(escapes[i].text) : 1;
    }
    return *at ? at + 1 : NULL;
}

/* The value of a header's parameter, for the caller to free, or NULL. */
static char *find_parameter(const char *header, const char *name)
{
    for (const char *at = header; at && (at = strchr(at, ';'));) {
        const char *key = at + 1 + strspn(at + 1, BLANKS);
        at = key + strcspn(key, "=;");
        if (*at != '=')
            continue;
        bool is_wanted =
            (size_t)(at - key) == strlen(name) && !strncasecmp(key, name, strlen(name));
        AUTO_BUF struct buf value = {0};
        if (*++at == '"')
            at = read_quoted(at + 1, &value);
        else
            buf_add(&value, at, strcspn(at, ";" BLANKS));
        if (at && is_wanted)
            return mem_strdup(buf_text(&value));
    }
    return NULL;
}

bool multipart_is_form(const char *content_type)
{
    return content_type && !strncasecmp(content_type, FORM_TYPE, strlen(FORM_TYPE));
}

bool multipart_open(struct multipart *parser, const char *content_type, struct error *err)
{
    *parser = (struct multipart){0};
    AUTO_FREE char *boundary = find_parameter(content_type, "boundary");
    if (!boundary || !*boundary || strlen(boundary) > MAX_BOUNDARY || strpbrk(boundary, CRLF))
        return error_set(err, ERROR_INVALID_JOB,
                         "Content-Type needs a boundary of 1 to %d characters", MAX_BOUNDARY);
    parser->delimiter = mem_printf(CRLF "--%s", boundary);
    return true;
}

void multipart_free(struct multipart *parser)
{
    free(parser->delimiter);
    free(parser->name);
    free(parser->filename);
    *parser = (struct multipart){0};
}

/* Takes the bytes that are surely before the next delimiter. With none, it takes that, and says
 * whether it did. */
static bool take_content(struct multipart *parser, struct bytes *input, struct bytes *data)
{
    size_t len = strlen(parser->delimiter);
    const char *found = memmem(input->data, input->len, parser->delimiter, len);
    *data = (struct bytes){input->data, found ? (size_t)(found - input->data)
                                              : input->len - MIN(input->len, len - 1)};
    bool is_at_delimiter = found == input->data;
    *input = bytes_after(*input, is_at_delimiter ? len : data->len);
    if (is_at_delimiter)
        parser->state = MULTIPART_AFTER_DELIMITER;
    return is_at_delimiter;
}

/* The first delimiter needs no line break before it. False if it cannot tell yet. */
static bool take_start(struct multipart *parser, struct bytes *input)
{
    struct bytes first = bytes_of(parser->delimiter + strlen(CRLF));
    if (input->len < first.len)
        return false;
    bool is_there = memcmp(input->data, first.data, first.len) == 0;
    parser->state = is_there ? MULTIPART_AFTER_DELIMITER : MULTIPART_IN_PREAMBLE;
    *input = bytes_after(*input, is_there ? first.len : 0);
    return true;
}

/* `head` is the rest of the delimiter's line, and the headers, each with its line break. */
static bool read_head(struct multipart *parser, struct bytes head, struct error *err)
{
    AUTO_FREE char *text = mem_strndup(head.data, head.len);
    if (strlen(text) != head.len || !text_starts(text + strspn(text, BLANKS), CRLF))
        return error_set(err, ERROR_INVALID_JOB, "a part's boundary or headers are malformed");
    char *line = strcasestr(text, CRLF DISPOSITION);
    char *end = line ? strstr(line + strlen(CRLF), CRLF) : NULL;
    if (end)
        *end = '\0';
    free(parser->name);
    free(parser->filename);
    parser->name = find_parameter(line, "name");
    parser->filename = find_parameter(line, "filename");
    return true;
}

static enum multipart_event take_head(struct multipart *parser, struct bytes *input,
                                      struct error *err)
{
    if (input->len >= 2 && memcmp(input->data, "--", 2) == 0) {
        parser->state = MULTIPART_COMPLETE;
        *input = bytes_after(*input, input->len);
        return MULTIPART_MORE;
    }
    const char *end =
        memmem(input->data, MIN(input->len, MULTIPART_MAX_HEAD), CRLF CRLF, strlen(CRLF CRLF));
    if (!end && input->len < MULTIPART_MAX_HEAD)
        return MULTIPART_MORE;
    if (!end) {
        error_set(err, ERROR_INVALID_JOB, "a part's headers are over %zu bytes",
                  MULTIPART_MAX_HEAD);
        return MULTIPART_ERROR;
    }
    struct bytes head = {input->data, (size_t)(end - input->data) + strlen(CRLF)};
    if (!read_head(parser, head, err))
        return MULTIPART_ERROR;
    *input = bytes_after(*input, head.len + strlen(CRLF));
    parser->state = MULTIPART_IN_PART;
    return MULTIPART_BEGIN;
}

enum multipart_event multipart_next(struct multipart *parser, struct bytes *input,
                                    struct bytes *data, struct error *err)
{
    while (input->len) {
        switch (parser->state) {
        case MULTIPART_AT_START:
            if (!take_start(parser, input))
                return MULTIPART_MORE;
            break;
        case MULTIPART_IN_PREAMBLE:
            if (!take_content(parser, input, data) && !data->len)
                return MULTIPART_MORE;
            break;
        case MULTIPART_AFTER_DELIMITER:
            return take_head(parser, input, err);
        case MULTIPART_IN_PART:
            if (take_content(parser, input, data))
                return MULTIPART_END;
            return data->len ? MULTIPART_DATA : MULTIPART_MORE;
        case MULTIPART_COMPLETE:
            *input = bytes_after(*input, input->len);
            break;
        }
    }
    return MULTIPART_MORE;
}
