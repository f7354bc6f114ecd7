/* Writing commands. */
#include "lib/redis/redis.h"

void command_add(struct command *command, struct bytes word)
{
    buf_printf(&command->words, "$%zu\r\n", word.len);
    buf_add(&command->words, word.data, word.len);
    buf_add(&command->words, "\r\n", 2);
    command->count++;
}

void command_add_text(struct command *command, const char *word)
{
    command_add(command, bytes_of(word));
}

void command_addf(struct command *command, const char *format, ...)
{
    FORMAT_VARARGS(word, format);
    command_add_text(command, word);
}

struct command command_of_words(const char *const *words, size_t count)
{
    struct command command = {0};
    for (size_t i = 0; i < count; i++)
        if (words[i])
            command_add_text(&command, words[i]);
    return command;
}

void command_write(struct buf *out, const struct command *command)
{
    buf_printf(out, "*%zu\r\n", command->count);
    buf_add(out, command->words.data, command->words.len);
}

void command_write_once(struct buf *out, struct command command)
{
    command_write(out, &command);
    buf_free(&command.words);
}
