#include "scheduler/out_message.h"

#include "proto/result.h"

#define MIN_RECORD 512

struct out_message *out_message_new(enum out_kind kind)
{
    struct out_message *message = mem_alloc(sizeof *message);
    message->kind = kind;
    return message;
}

void out_message_free(struct out_message *message)
{
    free(message->key);
    free(message->traceparent);
    free(message->reason);
    buf_free(&message->value);
    free(message);
}

bool out_message_shrink(struct out_message *message, size_t limit)
{
    size_t before = message->value.len;
    if (limit < MIN_RECORD)
        return false;
    if (message->kind == OUT_RESULT) {
        AUTO_JS json_object *result = js_parse(buf_bytes(&message->value));
        if (result && result_fit(result, limit)) {
            buf_truncate(&message->value, 0);
            buf_add_text(&message->value, js_text(result).data);
        }
    }
    if (message->reason && message->value.len > limit)
        buf_truncate(&message->value, limit);
    return message->value.len < before;
}
