/* Reading replies. */
#include <string.h>

#include "lib/redis/redis.h"
#include "lib/util/text.h"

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

bool reply_is_transient(const redisReply *reply)
{
    static const char *const kinds[] = {"LOADING",  "READONLY", "MASTERDOWN",  "BUSY",
                                        "NOSCRIPT", "MISCONF",  "NOREPLICAS",  "NOAUTH",
                                        "NOPERM",   "LAYOUT",   "CLUSTERDOWN", "MOVED"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_starts(reply_text(reply), kinds[i]))
            return true;
    return false;
}

void reply_redact(redisReply *reply)
{
    char *quote = reply_failed(reply) ? strstr(reply->str, ", with args beginning with") : NULL;
    if (quote) {
        *quote = '\0';
        reply->len = strlen(reply->str);
    }
}
