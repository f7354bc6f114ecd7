#include "cli/client/job_file.h"

#include <string.h>

#include "lib/util/charset.h"
#include "lib/util/text.h"

/* Returns false until the encoding is known. UTF-16 is converted once the whole file is read. */
static bool detect_encoding(struct job_file *file)
{
    bool is_wide = charset_of_text(buf_bytes(&file->text)).width > 1;
    if (!file->ended && (file->text.len < 4 || is_wide))
        return false;
    if (is_wide) {
        struct buf narrow = {0};
        utf8_from_file(&narrow, buf_bytes(&file->text));
        buf_free(&file->text);
        file->text = narrow;
    }
    file->started = true;
    return true;
}

/* Skips what lies between records. Byte-order marks turn up there when files are joined, and a
 * Ctrl-Z at the end of old Windows files. */
static void skip_separators(struct job_file *file)
{
    for (size_t len = 1; len && file->text.len; buf_consume(&file->text, len)) {
        const char *text = file->text.data;
        bool bracket = *text == (file->in_array ? ']' : '[');
        if (bracket)
            file->in_array = !file->in_array;
        if (text_starts(text, "\xEF\xBB\xBF"))
            len = 3;
        else if (text_starts(text, "\xC2\xA0"))
            len = 2;
        else
            len = bracket || (*text && strchr(" \t\r\n,\x1A\x1E", *text));
    }
}

static bool is_line_end(char byte)
{
    return byte == '\n' || byte == '\r';
}

/* Whether the record ends before the byte at file->at. */
static bool ends_here(struct job_file *file)
{
    const char *text = file->text.data;
    char byte = text[file->at];
    if (file->at > 0 && *text == '{' && file->depth == 0)
        return true;
    if (*text != '{' || file->in_string)
        return is_line_end(byte);
    /* A brace in the first column, where no value can stand, starts the next record. */
    return file->at > 0 && byte == '{' && is_line_end(text[file->at - 1]) &&
           (!strchr("[,:", file->last) || (file->depth == 1 && file->last == ','));
}

static void scan_byte(struct job_file *file)
{
    char byte = file->text.data[file->at++];
    bool escaped = file->in_string && file->last == '\\';
    if (byte == '"' && !escaped)
        file->in_string = !file->in_string;
    else if (!file->in_string)
        file->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    if (file->in_string || !strchr(" \t\r\n", byte))
        file->last = (char)(escaped ? ' ' : byte);
}

static bool next_chunk(struct job_file *file, struct bytes *record)
{
    if (file->used) {
        buf_consume(&file->text, file->used);
        *file = (struct job_file){file->text, file->ended, true, file->in_array};
    }
    if (!file->at)
        skip_separators(file);
    /* A byte-order mark that is split between two reads must not be taken for the start of a
     * record. */
    if (!file->at && !file->ended && !utf8_complete_len(buf_text(&file->text), file->text.len))
        return false;
    while (file->at < file->text.len && !ends_here(file))
        scan_byte(file);

    bool closed = file->at && *file->text.data == '{' && file->depth == 0;
    if (!file->at || (file->at == file->text.len && !file->ended && !closed))
        return false;
    file->used = file->at;
    *record = (struct bytes){file->text.data, file->at};
    return true;
}

bool job_file_next(struct job_file *file, struct bytes *record)
{
    if (!file->started && !detect_encoding(file))
        return false;
    /* Comments, and the fences of a Markdown code block, are whole lines between records. */
    while (next_chunk(file, record))
        if (*record->data != '#' && !text_starts(record->data, "//") &&
            !text_starts(record->data, "```"))
            return true;
    return false;
}
