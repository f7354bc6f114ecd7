/* boxfleet exec */
#include <errno.h>
#include <unistd.h>

#include "cli/client/foreground.h"
#include "cli/client/job_client.h"
#include "cli/client/transfer.h"
#include "lib/fs/fs.h"
#include "lib/util/base64.h"

/* As base64, this stays well below Kafka's usual limit of 1 MB a record. */
#define MAX_INLINE_STDIN ((size_t)(512 * KIB))

static bool add_stdin_blob(json_object *job, const struct invocation *call, struct bytes head,
                           struct error *err)
{
    struct blob_dir blob_dir;
    struct digest id;
    AUTO_STORE struct store *store = blobs_open(call, &blob_dir, err);
    if (!store || !blob_upload_rest(blob_dir, head, STDIN_FILENO, &id, err))
        return false;
    js_set_str(job, "stdin_blob", id.text);
    return true;
}

static bool add_stdin(json_object *job, const struct invocation *call, struct error *err)
{
    const struct config *config = &call->config;
    size_t max_len = config->blobs ? MAX_INLINE_STDIN : (size_t)config->max_job_bytes;
    AUTO_BUF struct buf input = {0};
    AUTO_BUF struct buf text = {0};
    if (!fs_read_all(STDIN_FILENO, &input, max_len)) {
        if (errno == EFBIG && config->blobs)
            return add_stdin_blob(job, call, buf_bytes(&input), err);
        return error_system(err, "reading standard input, which without --blobs must fit in a job");
    }
    base64_encode(&text, buf_bytes(&input));
    js_set_bytes(job, "stdin_base64", buf_bytes(&text));
    return true;
}

static json_object *build_job(const struct invocation *call, struct error *err)
{
    static const char *const copied[] = {"skill", "retry", "merge_output"};
    AUTO_JS json_object *job = foreground_new_job(call, "exec", err);
    if (!job)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        js_copy_member(job, call->options, copied[i]);
    if (js_len(call->words) == 1)
        js_set_str(job, "command", js_str_at(call->words, 0));
    else
        js_set(job, "argv", js_copy(call->words));
    js_set_str(job, "output_encoding", "base64");
    if (js_bool(call->options, "stdin") && !add_stdin(job, call, err))
        return NULL;
    return STEAL(job);
}

int command_exec(struct invocation *call, struct error *err)
{
    if (!js_str(call->options, "session") || !js_len(call->words)) {
        usage_error(err, "exec needs -s SESSION and a command");
        return EXIT_NOT_RUN;
    }
    AUTO_JS json_object *job = build_job(call, err);
    AUTO_FOREGROUND struct foreground run = {0};
    if (!job || !foreground_run(&run, call, job, err))
        return EXIT_NOT_RUN;
    return foreground_exit_code(&run, result_exit_code(run.result), err);
}
