/* Writing commands and reading replies. */
#include <stdio.h>

#include "base/redis.h"

void command_add(struct command *command, struct bytes word)
{
    char header[32];
    snprintf(header, sizeof header, "$%zu\r\n", word.len);
    buf_add_text(&command->words, header);
    buf_add(&command->words, word.data, word.len);
    buf_add(&command->words, "\r\n", 2);
    command->count++;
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

size_t reply_count(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_ARRAY ? reply->elements : 0;
}

const redisReply *reply_at(const redisReply *reply, size_t index)
{
    return index < reply_count(reply) ? reply->element[index] : NULL;
}

struct bytes reply_bytes(const redisReply *reply)
{
    return reply && reply->str ? (struct bytes){reply->str, reply->len} : bytes_of("");
}

const char *reply_text(const redisReply *reply)
{
    return reply_bytes(reply).data;
}

int64_t reply_int(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_INTEGER ? reply->integer
                                                       : strtoll(reply_text(reply), NULL, 10);
}

bool reply_failed(const redisReply *reply)
{
    return !reply || reply->type == REDIS_REPLY_ERROR;
}

void answer_take(void *arg, const redisReply *reply)
{
    struct answer *answer = arg;
    const char *trouble = redis_trouble(answer->redis);
    answer->is_good = !reply_failed(reply);
    if (answer->is_good)
        answer->fn(answer->arg, reply);
    else
        error_set(answer->err, ERROR_SYSTEM, "%s",
                  reply     ? reply_text(reply)
                  : trouble ? trouble
                            : "Redis is gone");
}
