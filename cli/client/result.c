/* Interprets the results of jobs. */
#include <errno.h>
#include <string.h>

#include "cli/client/job_client.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/base64.h"
#include "lib/util/text.h"

bool result_check(const json_object *result, struct error *err)
{
    const json_object *error = js_get(result, "error");
    return text_equal(js_str(result, "status"), "completed") ||
           error_set(err, error_from_name(js_str(error, "code")), "%s: %s",
                     js_str_or(error, "code", ""), js_str_or(error, "message", ""));
}

int result_exit_code(const json_object *result)
{
    if (js_get(result, "signal"))
        return EXIT_SIGNALLED + (int)js_int(result, "signal", 0);
    return (int)js_int(result, "exit_code", EXIT_NOT_RUN);
}

void result_log_warnings(const json_object *result)
{
    json_object *warnings = js_get(result, "warnings");
    for (size_t i = 0; i < js_len(warnings); i++) {
        const char *text = js_str_at(warnings, i);
        const char *prefix = "boxfleet "; /* the log line already starts with it */
        log_warning("%s", text_starts(text, prefix) ? text + strlen(prefix) : text);
    }
}

int result_write_output(const json_object *result, const char *key, int fd)
{
    AUTO_BUF struct buf data = {0};
    struct error ignored;
    if (!base64_decode(&data, js_bytes(js_get(result, key)), &ignored))
        return EBADMSG;
    return fs_write_all(fd, buf_bytes(&data)) ? 0 : errno;
}
