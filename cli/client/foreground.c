#include "cli/client/foreground.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "cli/client/job_client.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"

#define POLL_MS 200

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

json_object *foreground_new_job(const struct invocation *call, const char *type, struct error *err)
{
    static const char *const copied[] = {"session", "tenant", "profile",
                                         "workdir", "user",   "context"};
    AUTO_JS json_object *job = json_object_new_object();
    js_set_str(job, "type", type);
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        js_copy_member(job, call->options, copied[i]);
    js_set_str(job, "timeout_sec", js_str(call->options, "timeout"));
    js_set_bool(job, "stream", true);
    return option_pairs(call, "env", js_object(job, "env"), err) ? STEAL(job) : NULL;
}

static void send_cancel(struct client *client, const json_object *job)
{
    AUTO_JS json_object *cancel = json_object_new_object();
    js_set_str(cancel, "type", "cancel");
    js_set_str(cancel, "target", js_str(job, "id"));
    js_copy_member(cancel, job, "tenant");
    client_send_job(client, cancel, true);
}

/* Returns 0 or an errno. */
static int write_chunk(const json_object *record)
{
    int fd = text_equal(js_str(record, "channel"), "stderr") ? STDERR_FILENO : STDOUT_FILENO;
    if (text_equal(js_str(record, "output_encoding"), "base64"))
        return result_write_output(record, "data", fd);
    return fs_write_all(fd, js_bytes(js_get(record, "data"))) ? 0 : errno;
}

static bool follow(struct foreground *run, struct client *client, const json_object *job,
                   struct error *err)
{
    bool cancelled = false;
    for (int64_t expected = 0; client_check_wait(client, err);) {
        if ((stop_signal || run->write_errno) && !cancelled) {
            send_cancel(client, job);
            cancelled = true;
        }
        AUTO_JS json_object *record = client_next(client, -1, POLL_MS);
        if (!record || text_equal(js_str(record, "type"), "cancel"))
            continue;
        if (text_equal(js_str(record, "kind"), "result")) {
            run->result = STEAL(record);
            return true;
        }
        run->has_gap |= js_int(record, "seq", 0) != expected;
        expected = js_int(record, "seq", 0) + 1;
        if (!run->write_errno)
            run->write_errno = write_chunk(record);
    }
    return false;
}

bool foreground_run(struct foreground *run, const struct invocation *call, json_object *job,
                    struct error *err)
{
    AUTO_CLIENT struct client *client = client_open(call, err);
    if (!client)
        return false;

    /* The first signal cancels the job, and a second ends this process. */
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
    client_send_job(client, job, false);
    return follow(run, client, job, err);
}

int foreground_exit_code(const struct foreground *run, int completed_code, struct error *err)
{
    const json_object *result = run->result;
    const char *status = js_str(result, "status");
    int code = text_equal(status, "completed") ? completed_code : result_exit_code(result);
    if (text_equal(status, "timed_out"))
        code = EXIT_TIMED_OUT;
    result_log_warnings(result);
    if (text_equal(js_str(result, "sandbox_state"), "reset"))
        log_warning(
            "the session's earlier sandbox is gone, and this command ran in an empty workspace");
    if (text_equal(status, "cancelled") && stop_signal)
        code = EXIT_SIGNALLED + stop_signal;
    else
        result_check(result, err);

    if (run->write_errno) {
        errno = run->write_errno;
        error_system(err, "writing the command's output");
        if (run->write_errno == EPIPE)
            err->code = ERROR_NONE;
        return run->write_errno == EPIPE ? EXIT_SIGNALLED + SIGPIPE : EXIT_NOT_RUN;
    }
    if (!run->has_gap && !js_bool(result, "stream_truncated"))
        return code;
    log_error(
        "the output is incomplete: a stream stops at 64 MiB, or when its connection drops. Write "
        "large output to a file, and fetch that with `boxfleet cp`");
    return code ? code : EXIT_NOT_RUN;
}

void foreground_free(struct foreground *run)
{
    js_cleanup(&run->result);
}
