/* boxfleet code */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "cli/client/foreground.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/base64.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

/* The outputs that are saved as files, in order of preference. */
static const struct figure_type {
    const char *mime;
    const char *suffix;
    bool is_base64;
} figure_types[] = {{"image/png", "png", true},
                    {"image/jpeg", "jpg", true},
                    {"image/gif", "gif", true},
                    {"image/svg+xml", "svg", false},
                    {"application/pdf", "pdf", true}};

static json_object *build_job(const struct invocation *call, struct error *err)
{
    AUTO_JS json_object *job = foreground_new_job(call, "code", err);
    AUTO_BUF struct buf source = {0};
    if (!job)
        return NULL;
    if (js_len(call->words)) {
        js_set_str(job, "code", js_str_at(call->words, 0));
    } else if (fs_read_all(STDIN_FILENO, &source, (size_t)call->config.max_job_bytes)) {
        js_set_bytes(job, "code", buf_bytes(&source));
    } else {
        error_system(err, "reading the cell from standard input, which must fit in a job");
        return NULL;
    }
    js_set_bool(job, "reset", js_bool(call->options, "restart"));
    return STEAL(job);
}

static void print_line(struct foreground *run, int fd, struct bytes line)
{
    if (run->write_errno || !line.len)
        return;
    bool has_newline = line.data[line.len - 1] == '\n';
    if (!fs_write_all(fd, line) || (!has_newline && !fs_write_all(fd, bytes_of("\n"))))
        run->write_errno = errno;
}

/* Under a new name, so that it replaces no earlier cell's. */
static bool save_figure(struct foreground *run, const struct figure_type *type,
                        const json_object *output, const char *dir, struct error *err)
{
    char token[9];
    AUTO_FREE char *path =
        mem_printf("%s/figure-%s.%s", dir, token_make(token, sizeof token), type->suffix);
    AUTO_BUF struct buf decoded = {0};
    struct bytes data = js_bytes(js_get(output, type->mime));
    if (type->is_base64 && !base64_decode(&decoded, data, err))
        return false;
    if (!fs_write_file(AT_FDCWD, path, type->is_base64 ? buf_bytes(&decoded) : data, 0666, err))
        return false;
    print_line(run, STDOUT_FILENO, bytes_of(path));
    return true;
}

static bool show_output(struct foreground *run, const json_object *output, const char *dir,
                        struct error *err)
{
    print_line(run, STDOUT_FILENO, js_bytes(js_get(output, "text/plain")));
    for (size_t i = 0; i < COUNT_OF(figure_types); i++) {
        if (!js_get(output, figure_types[i].mime))
            continue;
        if (dir)
            return save_figure(run, &figure_types[i], output, dir, err);
        log_warning("the cell has an output of the type %s: --output DIR saves it",
                    figure_types[i].mime);
        break;
    }
    return true;
}

static bool show_result(struct foreground *run, const char *dir, struct error *err)
{
    const json_object *outputs = js_get(run->result, "outputs");
    bool is_saved = true;
    for (size_t i = 0; i < js_len(outputs); i++)
        is_saved &= show_output(run, js_at(outputs, i), dir, err);
    print_line(run, STDERR_FILENO, js_bytes(js_get(js_get(run->result, "exception"), "traceback")));
    if (js_bool(run->result, "context_reset"))
        log_warning("the variables of earlier cells are gone");
    return is_saved;
}

int command_code(struct invocation *call, struct error *err)
{
    const char *dir = js_str(call->options, "output");
    if (!js_str(call->options, "session") || js_len(call->words) > 1) {
        usage_error(err, "code needs -s SESSION, and the cell as one word or on standard input");
        return EXIT_NOT_RUN;
    }
    AUTO_JS json_object *job = build_job(call, err);
    AUTO_FOREGROUND struct foreground run = {0};
    if (!job || (dir && !fs_make_dirs(dir, 0777, err)) || !foreground_run(&run, call, job, err))
        return EXIT_NOT_RUN;
    int code = js_bool(run.result, "ok") ? EXIT_SUCCESS : EXIT_FAILURE;
    return foreground_exit_code(&run, show_result(&run, dir, err) ? code : EXIT_NOT_RUN, err);
}
