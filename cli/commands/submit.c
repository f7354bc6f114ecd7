/* boxfleet submit */
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "cli/client/job_client.h"
#include "cli/client/job_file.h"
#include "cli/common/output.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/js_strict.h"
#include "lib/util/text.h"

#define READ_SIZE ((size_t)(64 * KIB))
#define MAX_RECORD (256 * MIB)

struct submission {
    struct client *client;
    struct job_file file;
    const char *tenant; /* for jobs that name none; may be NULL */
    bool pretty;
    size_t sent;
    size_t failed;
};

static bool print(const struct submission *self, const char *heading, json_object *record,
                  struct error *err)
{
    AUTO_BUF struct buf out = {0};
    if (self->pretty)
        format_fields(&out, heading, record);
    else
        buf_printf(&out, "%s\n", js_text(record).data);
    return fs_write_all(STDOUT_FILENO, buf_bytes(&out)) || error_system(err, "writing results");
}

static bool send_record(struct submission *self, struct bytes record, struct error *err)
{
    struct error cause;
    AUTO_JS json_object *job = js_parse_strict(record, &cause);
    self->sent++;
    if (!job) {
        /* The result will have the same error, but not the job's position in the file. */
        log_warning("job %zu of the input: %s", self->sent, cause.message);
        client_send(self->client, record, false);
        return true;
    }
    if (self->tenant && !js_get(job, "tenant"))
        js_set_str(job, "tenant", self->tenant);
    if (self->pretty && !print(self, "job", job, err))
        return false;
    client_send_job(self->client, job, false);
    return true;
}

static bool read_more(struct job_file *file, int fd, struct error *err)
{
    if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) != 1)
        return true;
    ssize_t len = read(fd, buf_reserve(&file->text, READ_SIZE), READ_SIZE);
    if (len < 0)
        return errno == EAGAIN || errno == EINTR || error_system(err, "reading jobs");
    buf_commit(&file->text, (size_t)len);
    file->ended = len == 0;
    return file->text.len <= MAX_RECORD ||
           error_set(err, ERROR_SYSTEM, "one job, or a file in UTF-16, is over %lld bytes",
                     MAX_RECORD);
}

static bool run(struct submission *self, int fd, struct error *err)
{
    for (;;) {
        struct bytes text;
        while (client_has_room(self->client) && job_file_next(&self->file, &text))
            if (!send_record(self, text, err))
                return false;
        if (self->file.ended && !client_pending(self->client))
            return true;

        bool wants_input = !self->file.ended && client_has_room(self->client);
        AUTO_JS json_object *record = client_next(self->client, wants_input ? fd : -1, 200);
        const char *kind = js_str_or(record, "kind", "");
        self->failed += text_equal(kind, "result") && !js_bool(record, "ok");
        if ((record && !print(self, kind, record, err)) ||
            (wants_input && !read_more(&self->file, fd, err)) ||
            !client_check_wait(self->client, err))
            return false;
    }
}

int command_submit(struct invocation *call, struct error *err)
{
    const char *path = js_len(call->words) ? js_str_at(call->words, 0) : "-";
    if (js_len(call->words) > 1)
        return usage_error(err, "submit takes one file");
    if (!option_tenant(call, err))
        return EXIT_USAGE;
    AUTO_FD int fd = text_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_system(err, "opening %s", path);
        return EXIT_USAGE;
    }
    AUTO_CLIENT struct client *client = client_open(call, err);
    struct submission self = {client, .tenant = js_str(call->options, "tenant"),
                              .pretty = js_bool(call->options, "pretty")};
    bool answered = client && run(&self, fd, err);
    buf_free(&self.file.text);
    if (answered && !self.sent)
        return usage_error(err, "the input has no job");
    return !answered ? EXIT_USAGE : self.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
