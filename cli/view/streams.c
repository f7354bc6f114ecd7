#include "cli/view/view.h"

#define FAILURES_SHOWN "50"

static json_object *read_entries(struct reader *reader, const char *const *numbers,
                                 struct error *err)
{
    AUTO_JS json_object *replies = reader_run(reader, err);
    if (!replies)
        return NULL;
    json_object *entries = json_object_new_array();
    for (size_t i = js_len(js_at(replies, 0)); i-- > 0;) {
        json_object *raw = js_at(js_at(replies, 0), i);
        json_object *entry = reply_to_object(js_at(raw, 1), numbers);
        js_set_int(entry, "at_ms", strtoll(js_str_at(raw, 0), NULL, 10));
        json_object_array_add(entries, entry);
    }
    return entries;
}

json_object *view_history(struct reader *reader, int64_t since_ms, struct error *err)
{
    AUTO_FREE char *first = mem_printf("%lld", (long long)MAX(since_ms, 0) + 1);
    reader_add(reader, "XREVRANGE", KEY_HISTORY, "", WORDS("+", first));
    return read_entries(reader, NULL, err);
}

json_object *view_failures(struct reader *reader, struct error *err)
{
    reader_add(reader, "XREVRANGE", KEY_FAILURES, "", WORDS("+", "-", "COUNT", FAILURES_SHOWN));
    return read_entries(reader, (const char *[]){NULL}, err);
}
