#include "guest/exec/exports.h"

#include <string.h>

#include "lib/util/text.h"

/* Each of these reads from *at, appends the bytes that the text stands for, and moves *at past it.
 */

static void read_dollar_escape(struct buf *out, const char **at)
{
    static const char letters[] = "abeEfnrtv";
    static const char controls[] = "\a\b\033\033\f\n\r\t\v";
    size_t digits = MIN(strspn(*at, "01234567"), 3);
    const char *letter = strchr(letters, **at);
    int byte = digits ? 0 : letter ? controls[letter - letters] : (unsigned char)**at;
    for (size_t i = 0; i < digits; i++)
        byte = byte * 8 + ((*at)[i] - '0');
    buf_add_char(out, (char)byte);
    *at += MAX(digits, 1);
}

static void read_quoted(struct buf *out, const char **at, bool follows_dollar)
{
    char quote = *(*at)++;
    while (**at && **at != quote) {
        char byte = *(*at)++;
        bool may_escape = byte == '\\' && **at;
        if (may_escape && follows_dollar)
            read_dollar_escape(out, at);
        else if (may_escape && quote == '"' && strchr("$`\"\\", **at))
            buf_add_char(out, *(*at)++);
        else
            buf_add_char(out, byte);
    }
    *at += **at == quote;
}

static void read_to_line_end(struct buf *out, const char **at)
{
    while (**at && **at != '\n') {
        bool has_dollar = text_starts(*at, "$'");
        *at += has_dollar;
        if (**at == '\'' || **at == '"') {
            read_quoted(out, at, has_dollar);
        } else {
            *at += **at == '\\' && (*at)[1];
            buf_add_char(out, *(*at)++);
        }
    }
    *at += **at == '\n';
}

/* A line is "export NAME=VALUE" or "declare -x NAME=VALUE", where the options may be others. */
static void read_variable(json_object *variables, const char **at)
{
    AUTO_BUF struct buf line = {0};
    read_to_line_end(&line, at);
    char *value = line.len ? strchr(line.data, '=') : NULL;
    if (!value)
        return;
    *value++ = '\0';
    const char *space = strrchr(line.data, ' ');
    bool is_array = strstr(line.data, " -a") || strstr(line.data, " -A");
    if (space && !is_array)
        js_set_str(variables, space + 1, value);
}

bool exports_parse(struct exports *exports, const char *text)
{
    *exports = (struct exports){.variables = json_object_new_object()};
    while (*text && *text != '/')
        read_variable(exports->variables, &text);
    if (!text_ends(text, "\n"))
        return false;
    exports->directory = mem_strndup(text, strlen(text) - 1);
    return true;
}

void exports_free(struct exports *exports)
{
    json_object_put(exports->variables);
    free(exports->directory);
}
