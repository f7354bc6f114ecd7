/* boxfleet exec */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/client/job_client.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/base64.h"
#include "lib/util/text.h"

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

static bool add_stdin(json_object *job, const struct config *config, struct error *err)
{
    AUTO_BUF struct buf input = {0};
    AUTO_BUF struct buf text = {0};
    if (!fs_read_all(STDIN_FILENO, &input, (size_t)config->max_job_bytes))
        return error_system(err, "reading standard input, which must fit in a job");
    base64_encode(&text, buf_bytes(&input));
    js_set_bytes(job, "stdin_base64", buf_bytes(&text));
    return true;
}

static json_object *build_job(const struct invocation *call, struct error *err)
{
    static const char *const copied[] = {"session", "tenant",  "profile",
                                         "skill",   "workdir", "retry"};
    AUTO_JS json_object *job = json_object_new_object();
    js_set_str(job, "type", "exec");
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        js_copy_member(job, call->options, copied[i]);
    if (js_len(call->words) == 1)
        js_set_str(job, "command", js_str_at(call->words, 0));
    else
        js_set(job, "argv", js_copy(call->words));
    js_set_str(job, "timeout_sec", js_str(call->options, "timeout"));
    js_set_bool(job, "stream", true);
    js_set_str(job, "output_encoding", "base64");
    bool ok = option_pairs(call, "env", js_object(job, "env"), err) &&
              (!js_bool(call->options, "stdin") || add_stdin(job, &call->config, err));
    return ok ? STEAL(job) : NULL;
}

static void send_cancel(struct client *client, const json_object *job)
{
    AUTO_JS json_object *cancel = json_object_new_object();
    js_set_str(cancel, "type", "cancel");
    js_set_str(cancel, "target", js_str(job, "id"));
    js_copy_member(cancel, job, "tenant");
    client_send_job(client, cancel, true);
}

/* The exit code is never 0 if output was lost. */
static int exit_code_of(json_object *result, int write_errno, bool has_gap, struct error *err)
{
    const char *status = js_str(result, "status");
    int code = text_equal(status, "timed_out") ? EXIT_TIMED_OUT : result_exit_code(result);
    result_log_warnings(result);
    if (text_equal(js_str(result, "sandbox_state"), "reset"))
        log_warning(
            "the session's earlier sandbox is gone, and this command ran in an empty workspace");
    if (text_equal(status, "cancelled") && stop_signal)
        code = EXIT_SIGNALLED + stop_signal;
    else
        result_check(result, err);

    if (write_errno) {
        errno = write_errno;
        error_system(err, "writing the command's output");
        if (write_errno == EPIPE)
            err->code = ERROR_NONE;
        return write_errno == EPIPE ? EXIT_SIGNALLED + SIGPIPE : EXIT_NOT_RUN;
    }
    if (!has_gap && !js_bool(result, "stream_truncated"))
        return code;
    log_error(
        "the output is incomplete: a stream stops at 64 MiB, or when its connection drops. Write "
        "large output to a file, and fetch that with `boxfleet cp`");
    return code ? code : EXIT_NOT_RUN;
}

static int follow(struct client *client, const json_object *job, struct error *err)
{
    bool cancelled = false;
    bool has_gap = false;
    int write_errno = 0;
    for (int64_t expected = 0; client_check_wait(client, err);) {
        if ((stop_signal || write_errno) && !cancelled) {
            send_cancel(client, job);
            cancelled = true;
        }
        AUTO_JS json_object *record = client_next(client, -1, 200);
        if (!record || text_equal(js_str(record, "type"), "cancel"))
            continue;
        if (text_equal(js_str(record, "kind"), "result"))
            return exit_code_of(record, write_errno, has_gap, err);
        has_gap |= js_int(record, "seq", 0) != expected;
        expected = js_int(record, "seq", 0) + 1;
        int fd = text_equal(js_str(record, "channel"), "stderr") ? STDERR_FILENO : STDOUT_FILENO;
        if (!write_errno)
            write_errno = result_write_output(record, "data", fd);
    }
    return EXIT_NOT_RUN;
}

int command_exec(struct invocation *call, struct error *err)
{
    if (!js_str(call->options, "session") || !js_len(call->words)) {
        usage_error(err, "exec needs -s SESSION and a command");
        return EXIT_NOT_RUN;
    }
    AUTO_JS json_object *job = build_job(call, err);
    AUTO_CLIENT struct client *client = job ? client_open(call, err) : NULL;
    if (!client)
        return EXIT_NOT_RUN;

    /* The first signal cancels the job, and a second ends this process. */
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
    client_send_job(client, job, false);
    return follow(client, job, err);
}
