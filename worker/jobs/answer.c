#include "worker/jobs/answer.h"

#include "lib/util/base64.h"
#include "lib/util/text.h"

#define OTHER_FIELDS_ROOM 1024
#define MAX_ESCAPE 6

int64_t answer_limit(struct work *work, const char *field, int64_t fallback, int64_t most)
{
    int64_t limit = js_int(work->job, field, MIN(fallback, most));
    if (limit > most)
        work_warn(work, "%s was lowered to %lld, as no result could hold more", field,
                  (long long)most);
    return MIN(limit, most);
}

int64_t answer_room(const struct work *work, bool base64)
{
    int64_t room = (int64_t)work_result_room(work) - OTHER_FIELDS_ROOM;
    return base64 ? room / 4 * 3 : room / MAX_ESCAPE;
}

void answer_copy(json_object *to, const json_object *answer, const struct field *fields)
{
    for (const struct field *field = fields; field->name; field++) {
        struct error ignored;
        json_object *value = js_get(answer, field->name);
        if (value && (value = field_read(field, value, field->name, &ignored)))
            js_set(to, field->name, value);
    }
}

int64_t answer_copy_end(json_object *to, const json_object *answer)
{
    int64_t code = js_str(answer, "stopped") ? -1 : js_int(answer, "exit_code", -1);
    int64_t signal = js_int(answer, "signal", 0) & 127;
    js_set(to, "exit_code", code >= 0 ? json_object_new_int64(code & 255) : NULL);
    js_set(to, "signal", signal ? json_object_new_int64(signal) : NULL);
    return code;
}

bool answer_set_output(json_object *to, const char *key, struct bytes data, bool base64)
{
    AUTO_BUF struct buf text = {0};
    bool lossy = false;
    if (base64)
        base64_encode(&text, data);
    else
        lossy = utf8_scrub(&text, data);
    js_set_bytes(to, key, buf_bytes(&text));
    return lossy;
}

bool job_add_data(struct buf *out, const json_object *job, const char *field, struct error *err)
{
    struct bytes text = js_bytes(js_get(job, field));
    if (!text_equal(js_str(job, "encoding"), "base64"))
        buf_add(out, text.data, text.len);
    else if (!base64_decode(out, text, err))
        return error_prefix(err, "field \"%s\"", field);
    return true;
}
