/* One JSON object, as each of an SDK's messages about processes, and as each result that a guest
 * has a say in. A process's label is bounded, and what goes to a client is valid UTF-8. */
#include "gateway/e2b/interpreter/events.h"
#include "gateway/e2b/process/messages.h"
#include "lib/util/js_strict.h"
#include "lib/util/text.h"
#include "proto/job_types.h"
#include "tests/fuzz/fuzz.h"

static void check_request(const json_object *request)
{
    struct error err;
    AUTO_JS json_object *job = json_object_new_object();
    if (envd_read_start(request, job, &err)) {
        struct bytes label = js_bytes(js_get(job, "label"));
        assert(label.len <= MAX_LABEL && utf8_valid(label));
        assert(js_len(js_get(job, "argv")) && strchr("/~", *js_str(job, "workdir")));
    }
    AUTO_BUF struct buf data = {0};
    if (envd_read_input(request, &data, &err))
        assert(data.len < js_size((json_object *)request));
    const char *signal = envd_read_signal(request);
    assert(!signal || text_equal(signal, "KILL") || text_equal(signal, "TERM"));
    assert(envd_number(request, "pid") >= 0);
}

static void check_result(const json_object *result)
{
    AUTO_JS json_object *replies = json_object_new_array();
    json_object_array_add(replies, envd_describe_processes(result));
    json_object_array_add(replies, envd_describe_end(result));
    events_add_result(replies, result);
    assert(utf8_valid(js_text(replies)));
}

void fuzz(struct bytes input)
{
    struct error err;
    AUTO_JS json_object *message = js_parse_strict(input, &err);
    if (!message)
        return;
    check_request(message);
    check_result(message);
}
