/* boxfleet shell: a named process, with one read and at most one write in flight. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "cli/client/job_client.h"
#include "cli/common/terminal.h"
#include "lib/util/base64.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define POLL_MS 200
#define READ_WAIT_SEC 20
#define MAX_UNSENT ((size_t)(256 * KIB))
#define MAX_SEC 31536000 /* the worker lowers it to the profile's limit */

struct shell {
    const struct invocation *call;
    struct client *client;
    double timeout_sec; /* --wait */
    struct terminal terminal;
    char *name;
    struct buf unsent; /* its first `sending` bytes are in flight */
    size_t sending;
    bool is_writing;
    int64_t write_at_ms;
    enum { INPUT_OPEN, INPUT_ENDED, INPUT_EOF_SENT } input;
};

static volatile sig_atomic_t stop_signal;
static volatile sig_atomic_t was_resized;

static void on_signal(int number)
{
    if (number == SIGWINCH)
        was_resized = 1;
    else
        stop_signal = number;
}

static void shell_close(struct shell *shell)
{
    terminal_restore(&shell->terminal);
    client_cleanup(&shell->client);
    buf_free(&shell->unsent);
    free(shell->name);
}

static json_object *new_process_job(const struct shell *shell, const char *op)
{
    json_object *job = client_new_job(shell->client, "process", op);
    js_set_str(job, "name", shell->name);
    js_set_str(js_object(job, "meta"), "op", op);
    return job;
}

static bool start(struct shell *shell, struct error *err)
{
    const struct invocation *call = shell->call;
    AUTO_JS json_object *job = new_process_job(shell, "start");
    if (js_len(call->words))
        js_set(job, "argv", js_copy(call->words));
    else
        js_set_str(job, "command", "exec \"$0\"");
    js_copy_member(job, call->options, "workdir");
    js_copy_member(job, call->options, "skill");
    js_copy_member(job, call->options, "user");
    js_set_bool(job, "lossless", true);
    js_set_int(job, "timeout_sec", MAX_SEC);
    js_set_bool(job, "pty", isatty(STDIN_FILENO));
    terminal_add_size(job);
    AUTO_JS json_object *result =
        client_run_job(shell->client, job, "waiting for the session", err);
    return result;
}

static void send_read(struct shell *shell, const char *cursor)
{
    AUTO_JS json_object *job = new_process_job(shell, "read");
    js_set_str(job, "cursor", cursor);
    js_setf(job, "wait_sec", "%.3f",
            shell->timeout_sec ? MIN(shell->timeout_sec / 2, READ_WAIT_SEC) : READ_WAIT_SEC);
    js_set_str(job, "output_encoding", "base64");
    client_send_job(shell->client, job, false);
}

static void send_write(struct shell *shell)
{
    if (shell->is_writing || shell->input == INPUT_EOF_SENT || clock_ms() < shell->write_at_ms ||
        !(shell->unsent.len || was_resized || shell->input == INPUT_ENDED))
        return;
    AUTO_JS json_object *job = new_process_job(shell, "write");
    AUTO_BUF struct buf text = {0};
    base64_encode(&text, buf_bytes(&shell->unsent));
    js_set_str(job, "data", buf_text(&text));
    js_set_str(job, "encoding", "base64");
    if (!shell->unsent.len && shell->input == INPUT_ENDED) {
        js_set_bool(job, "eof", true);
        shell->input = INPUT_EOF_SENT;
    }
    was_resized = 0;
    terminal_add_size(job);
    shell->sending = shell->unsent.len;
    shell->is_writing = true;
    client_send_job(shell->client, job, false);
}

/* Other errors are ignored: if the process is gone, the read reports that. */
static void on_written(struct shell *shell, const json_object *result)
{
    shell->is_writing = false;
    if (js_bool(js_get(result, "error"), "retryable"))
        shell->write_at_ms = clock_ms() + POLL_MS;
    else
        buf_consume(&shell->unsent, shell->sending);
}

static bool wants_input(const struct shell *shell)
{
    return shell->input == INPUT_OPEN && shell->unsent.len < MAX_UNSENT;
}

static void read_input(struct shell *shell)
{
    char keys[65536];
    if (!wants_input(shell) || poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0) <= 0)
        return;
    ssize_t len = read(STDIN_FILENO, keys, sizeof keys);
    if (len <= 0)
        shell->input = len < 0 && errno == EINTR ? INPUT_OPEN : INPUT_ENDED;
    else if (terminal_detect_escape(&shell->terminal, (struct bytes){keys, (size_t)len}))
        stop_signal = SIGHUP;
    else
        buf_add(&shell->unsent, keys, (size_t)len);
}

/* Returns the exit code, or -1 if the shell is still running. */
static int on_read(struct shell *shell, const json_object *result, struct error *err)
{
    if (!result_check(result, err))
        return EXIT_NOT_RUN;
    if (result_write_output(result, "stdout", STDOUT_FILENO) != 0 ||
        result_write_output(result, "stderr", STDERR_FILENO) != 0)
        stop_signal = SIGPIPE;
    if (js_bool(result, "running") || js_bool(result, "truncated")) {
        send_read(shell, js_str(result, "cursor"));
        return -1;
    }
    if (!js_bool(result, "timed_out"))
        return result_exit_code(result);
    error_set(err, ERROR_TIMED_OUT, "the shell has run for the profile's max_timeout_sec");
    return EXIT_TIMED_OUT;
}

static int follow(struct shell *shell, struct error *err)
{
    send_read(shell, NULL);
    while (!stop_signal && client_check_wait(shell->client, err)) {
        send_write(shell);
        AUTO_JS json_object *result =
            client_next(shell->client, wants_input(shell) ? STDIN_FILENO : -1, POLL_MS);
        read_input(shell);
        const char *op = js_str(js_get(result, "meta"), "op");
        int code = text_equal(op, "read") ? on_read(shell, result, err) : -1;
        if (code >= 0)
            return code;
        if (text_equal(op, "write"))
            on_written(shell, result);
    }
    return stop_signal ? EXIT_SIGNALLED + stop_signal : EXIT_NOT_RUN;
}

/* Stops the process. The results of the pending read and write may arrive first. */
static void stop(struct shell *shell)
{
    enum { TIMEOUT_MS = 5000 };
    AUTO_JS json_object *job = new_process_job(shell, "stop");
    client_send_job(shell->client, job, false);
    for (int64_t until_ms = clock_ms() + TIMEOUT_MS; clock_ms() < until_ms;) {
        AUTO_JS json_object *result = client_next(shell->client, -1, POLL_MS);
        if (text_equal(js_str(result, "id"), js_str(job, "id")))
            return;
    }
}

int command_shell(struct invocation *call, struct error *err)
{
    if (!js_str(call->options, "session")) {
        usage_error(err, "shell needs -s SESSION");
        return EXIT_NOT_RUN;
    }
    char token[9];
    CLEANUP(shell_close)
    struct shell shell = {call, .name = mem_printf("shell-%s", token_make(token, sizeof token))};
    if (!option_tenant(call, err) ||
        !option_number(call, "wait", 0, 1e9, &shell.timeout_sec, err) ||
        !(shell.client = client_open(call, err)) || !start(&shell, err))
        return EXIT_NOT_RUN;

    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH};
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
    terminal_make_raw(&shell.terminal);
    int code = follow(&shell, err);
    terminal_restore(&shell.terminal);
    if (stop_signal)
        stop(&shell);
    return code;
}
