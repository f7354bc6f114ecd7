/* Writing commands. */
#include <stdio.h>

#include "lib/redis/redis.h"

/* A job has some fifty of these, which printf is too slow for. */
static void write_header(struct buf *out, char kind, size_t count)
{
    char line[24];
    char *at = line + sizeof line;
    *--at = '\n';
    *--at = '\r';
    do
        *--at = (char)('0' + count % 10);
    while (count /= 10);
    *--at = kind;
    buf_add(out, at, (size_t)(line + sizeof line - at));
}

void command_add(struct command *command, struct bytes word)
{
    write_header(&command->words, '$', word.len);
    buf_add(&command->words, word.data, word.len);
    buf_add(&command->words, "\r\n", 2);
    command->count++;
}

void command_append(struct command *command, const struct command *more)
{
    buf_add(&command->words, more->words.data, more->words.len);
    command->count += more->count;
}

void command_add_text(struct command *command, const char *word)
{
    command_add(command, bytes_of(word ? word : ""));
}

void command_add_int(struct command *command, int64_t number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%lld", (long long)number);
    command_add_text(command, digits);
}

void command_addf(struct command *command, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *word = mem_vprintf(format, args);
    va_end(args);
    command_add_text(command, word);
}

void command_add_field(struct command *command, const char *name, const char *value)
{
    command_add_text(command, name);
    command_add_text(command, value);
}

void command_add_int_field(struct command *command, const char *name, int64_t value)
{
    command_add_text(command, name);
    command_add_int(command, value);
}

void command_write(struct buf *out, const struct command *command)
{
    write_header(out, '*', command->count);
    buf_add(out, command->words.data, command->words.len);
}

void command_write_words(struct buf *out, const char *const words[5])
{
    struct command command = {0};
    for (size_t i = 0; i < 5; i++)
        if (words[i])
            command_add_text(&command, words[i]);
    command_write(out, &command);
    buf_free(&command.words);
}
