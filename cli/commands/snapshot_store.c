/* boxfleet snapshot export, and boxfleet snapshot verify */
#include "cli/commands/snapshot.h"

#include <unistd.h>

#include "cli/client/transfer.h"
#include "cli/common/output.h"
#include "cli/common/progress.h"
#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/verify.h"

#define AUTO_REPO CLEANUP(repo_close)

static bool repo_open(struct repo *repo, const struct invocation *call, struct error *err)
{
    repo->tenant = option_tenant(call, err);
    if (!repo->tenant)
        return false;
    repo->store = store_open(&call->config, err);
    return repo->store;
}

static void repo_close(struct repo *repo)
{
    store_cleanup(&repo->store);
}

static bool write_tar(const struct repo *repo, const struct snapshot *snapshot, int fd,
                      struct error *err)
{
    AUTO_PROGRESS struct progress progress = {.label = "exporting", .next = sink_to_fd(&fd)};
    return file_tree_export(repo, &snapshot->tree, progress_sink(&progress), err);
}

/* A tar that is truncated between two entries looks complete, so none gets the file's name. */
static bool write_tar_file(const struct repo *repo, const struct snapshot *snapshot,
                           const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_SYSTEM,
                         "%s is not a regular file: name one, or redirect standard output", path);
    AUTO_FREE char *parent = mem_printf("%.*s.", (int)(path_base(path) - path), path);
    AUTO_FD int dir = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return error_system(err, "writing %s", path);
    AUTO_TEMP_FILE struct temp_file temp = {0};
    return temp_file_open(&temp, dir, 0666, err) && write_tar(repo, snapshot, temp.fd, err) &&
           temp_file_commit(&temp, path_base(path), err);
}

bool snapshot_command_export(const struct invocation *call, struct error *err)
{
    const char *path = js_len(call->words) > 2 ? js_str_at(call->words, 2) : "-";
    bool is_stdout = text_equal(path, "-");
    if (is_stdout && isatty(STDOUT_FILENO))
        return error_set(err, ERROR_SYSTEM,
                         "a tar is not for a terminal: name a file, or redirect standard output");
    AUTO_REPO struct repo repo = {0};
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    if (!repo_open(&repo, call, err) ||
        !snapshot_resolve(&snapshot, &repo, js_str_at(call->words, 1), err))
        return false;
    return is_stdout ? write_tar(&repo, &snapshot, STDOUT_FILENO, err)
                     : write_tar_file(&repo, &snapshot, path, err);
}

struct verify_output {
    bool as_json;
    struct verify *verify;
    struct progress progress;
};

static bool show_progress(void *arg, struct error *err)
{
    (void)err;
    struct verify_output *output = arg;
    progress_add(&output->progress, output->verify->trees.bytes - output->progress.done);
    return true;
}

static void print_finding(void *arg, const struct verify_finding *finding)
{
    struct verify_output *output = arg;
    progress_end(&output->progress);
    if (output->as_json) {
        AUTO_JS json_object *object = verify_finding_write(finding);
        print_json(object);
        return;
    }
    AUTO_BUF struct buf what = {0};
    buf_printf(&what, "tenant %s", finding->tenant);
    if (finding->session)
        buf_printf(&what, ", session %s", finding->session);
    if (finding->name)
        buf_printf(&what, ", name %s", finding->name);
    if (finding->snapshot)
        buf_printf(&what, ", %s", finding->snapshot);
    print_line("damaged: %s", buf_text(&what));
    for (size_t i = 0; i < js_len(finding->problems); i++)
        print_line("  %s", js_str_at(finding->problems, i));
}

static void print_summary(const struct verify *verify, bool as_json)
{
    if (!as_json) {
        print_line("Read %lld snapshot%s and %lld session record%s: %lld bytes. Damaged: %lld.",
                   (long long)verify->snapshots, text_plural(verify->snapshots),
                   (long long)verify->sessions, text_plural(verify->sessions),
                   (long long)verify->trees.bytes, (long long)verify->findings);
        return;
    }
    AUTO_JS json_object *summary = json_object_new_object();
    js_set_bool(summary, "ok", !verify->findings);
    js_set_int(summary, "sessions", verify->sessions);
    js_set_int(summary, "snapshots", verify->snapshots);
    js_set_int(summary, "pieces", verify->trees.pieces);
    js_set_int(summary, "bytes", verify->trees.bytes);
    js_set_int(summary, "damaged", verify->findings);
    print_json(summary);
}

bool snapshot_command_verify(const struct invocation *call, struct error *err)
{
    AUTO_REPO struct repo repo = {0};
    if (!repo_open(&repo, call, err))
        return false;
    AUTO_VERIFY struct verify verify = {.repo = repo, .report = print_finding};
    struct verify_output output = {.as_json = js_bool(call->options, "json"),
                                   .verify = &verify,
                                   .progress = {.label = "verifying"}};
    verify.repo.on_progress = show_progress;
    verify.repo.arg = verify.arg = &output;
    bool has_snapshot = js_len(call->words) > 1;
    if (!has_snapshot && !js_get(call->options, "tenant"))
        verify.repo.tenant = NULL;
    bool is_done = has_snapshot ? verify_snapshot(&verify, js_str_at(call->words, 1), err)
                                : verify_store(&verify, err);
    progress_end(&output.progress);
    if (!is_done)
        return false;
    if (!has_snapshot && !verify.sessions && !verify.snapshots && !verify.findings)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no session or snapshot to verify: check --blobs and --tenant");
    print_summary(&verify, output.as_json);
    return !verify.findings ||
           error_set(err, ERROR_DAMAGED,
                     "the store is damaged: bring the objects named above back from a backup");
}
