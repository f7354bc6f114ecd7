/* boxfleet cp. A copy is one attachment in a turn of its own: a file, or a directory as a tar.
 * A fixed script moves it between that turn and the target path. Names reach the script only as
 * arguments. */
#include <archive.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/client/job_client.h"
#include "cli/client/transfer.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "proto/paths.h"

#define KIND_SIZE 8
#define SCRIPT_TIMEOUT_SEC 3600

extern const char embedded_cp_in_sh[], embedded_cp_out_sh[];

struct copy {
    const struct config *config;
    struct client *client;
    struct blob_dir blob_dir;
    char turn[24];
    char *session;
    char *remote; /* absolute */
    const char *local;
    int64_t skipped;
};

static void copy_free(struct copy *copy)
{
    client_cleanup(&copy->client);
    store_cleanup(&copy->blob_dir.store);
    free(copy->session);
    free(copy->remote);
}

/* The colon of SESSION:PATH, or NULL. The session may contain colons if the path is absolute. */
static const char *find_session_colon(const char *word)
{
    if (*word == '/' || text_starts(word, "./") || text_starts(word, "../"))
        return NULL;
    const char *colon = strstr(word, ":/");
    return colon ? colon : strchr(word, ':');
}

/* The name of a copy of `path` inside a directory, or "." to copy only its contents. */
static char *copy_name(const char *path)
{
    AUTO_FREE char *trimmed = mem_strdup(path);
    for (size_t len = strlen(trimmed); len && trimmed[len - 1] == '/';)
        trimmed[--len] = '\0';
    const char *name = path_base(trimmed);
    return mem_strdup(*name && !text_equal(name, "..") ? name : ".");
}

static json_object *new_job(const struct copy *copy, const char *type, const char *op)
{
    json_object *job = client_new_job(copy->client, type, op);
    js_set_str(job, "session", copy->session);
    if (op)
        js_set_str(job, "turn", copy->turn);
    return job;
}

/* Runs an attachment job and returns its result. Fails if the file was skipped. */
static json_object *transfer(struct copy *copy, json_object *job, struct error *err)
{
    AUTO_JS json_object *result = client_run_job(copy->client, job, "copying", err);
    json_object *skipped = js_at(js_get(result, "skipped"), 0);
    if (!skipped)
        return STEAL(result);
    error_set(err, ERROR_SYSTEM, "nothing was copied: %s", js_str_or(skipped, "reason", ""));
    return NULL;
}

/* Runs a program in the sandbox. Each line of its stderr is logged and counted as skipped. */
static bool run_program(struct copy *copy, const char *const *argv, struct error *err)
{
    AUTO_JS json_object *job = new_job(copy, "exec", NULL);
    for (; *argv; argv++)
        js_push_str(js_array(job, "argv"), *argv);
    js_set_int(job, "timeout_sec", SCRIPT_TIMEOUT_SEC);
    AUTO_JS json_object *result = client_run_job(copy->client, job, "working in the sandbox", err);
    if (!result)
        return false;
    AUTO_FREE char *errors = mem_strdup(js_str_or(result, "stderr", ""));
    for (char *rest = errors, *line; (line = strsep(&rest, "\n"));)
        if (*line) {
            log_warning("%s", line);
            copy->skipped++;
        }
    return js_bool(result, "ok") || error_set(err, ERROR_SYSTEM, "the copy failed in the sandbox");
}

static bool upload(struct copy *copy, char kind[KIND_SIZE], struct digest *id, struct error *err)
{
    struct pack_options options = {"", NULL, copy->config->attachment_max_bytes,
                                   "attachment_max_bytes"};
    struct stat status;
    AUTO_FD int fd = open(copy->local, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) != 0)
        return error_system(err, "opening it");
    if (S_ISDIR(status.st_mode)) {
        snprintf(kind, KIND_SIZE, "folder");
        bool stored = directory_upload(copy->blob_dir, fd, &options, id, err);
        copy->skipped += options.skipped;
        return stored;
    }
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERROR_SYSTEM, "it is not a file or directory");
    if (status.st_size > options.max_bytes)
        return error_set(err, ERROR_TOO_LARGE, "it is larger than %s allows", options.max_setting);
    snprintf(kind, KIND_SIZE, "%o", status.st_mode & 0777);
    return blob_upload(copy->blob_dir, fd, id, err);
}

static bool copy_in(struct copy *copy, struct error *err)
{
    char kind[KIND_SIZE] = "";
    struct digest id;
    AUTO_FREE char *name = copy_name(copy->local);
    if (!utf8_valid(bytes_of(name)) || !utf8_valid(bytes_of(copy->remote)))
        return error_set(err, ERROR_SYSTEM,
                         "a job can name only paths in UTF-8: copy the parent directory");
    if (!upload(copy, kind, &id, err))
        return error_prefix(err, "%s", copy->local);
    AUTO_JS json_object *job = new_job(copy, "attachment", "put");
    json_object *file = js_push_object(js_array(job, "files"));
    js_set_str(file, "name", "data");
    js_set_str(file, "blob", id.text);
    AUTO_JS json_object *result = transfer(copy, job, err);
    const char *argv[] = {"sh", "-c", embedded_cp_in_sh, "cp", copy->turn,
                          kind, name, copy->remote,      NULL};
    return result && run_program(copy, argv, err);
}

/* Writes a collected file, whose contents are inline or in a blob. */
static bool download(const struct copy *copy, const json_object *file, int fd, struct error *err)
{
    if (js_get(file, "blob"))
        return blob_download(copy->blob_dir, js_str_or(file, "blob", ""), fd, err);
    errno = result_write_output(file, "base64", fd);
    return errno == 0 || error_system(err, "writing it");
}

static int open_directory(const char *path, struct error *err)
{
    if (!fs_make_dirs(path, 0777, err))
        return -1;
    int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        error_system(err, "opening %s", path);
    return dir;
}

static bool save_file(const struct copy *copy, const json_object *file, const char *path,
                      struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_SYSTEM, "it exists, and is not a file: give another name");
    AUTO_FREE char *parent = mem_strndup(path, (size_t)(path_base(path) - path));
    AUTO_FD int dir = open_directory(*parent ? parent : ".", err);
    AUTO_TEMP_FILE struct temp_file temp = {0};
    mode_t mode = (mode_t)strtoul(js_str_or(file, "name", ""), NULL, 8);
    return dir >= 0 && temp_file_open(&temp, dir, mode, err) &&
           download(copy, file, temp.fd, err) && temp_file_commit(&temp, path_base(path), err);
}

/* A blob's digest is verified at its end, so download the whole tar before extracting it. */
static bool save_directory(struct copy *copy, const json_object *file, const char *path,
                           struct error *err)
{
    AUTO_FD int root = open_directory(path, err);
    AUTO_SPOOL struct spool tar = {0};
    if (root < 0 || !spool_open(&tar, path, err) || !download(copy, file, tar.fd, err))
        return false;
    struct archive *archive = archive_read_new();
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_adopt(archive);
    archive_read_support_format_tar(archive);
    if (lseek(tar.fd, 0, SEEK_SET) != 0 ||
        archive_read_open_fd(archive, tar.fd, 256 * KIB) != ARCHIVE_OK)
        return error_set(err, ERROR_SYSTEM, "the sandbox's tar wrote no archive");
    return directory_extract(reader, root, &copy->skipped, err);
}

static bool save(struct copy *copy, const json_object *files, struct error *err)
{
    if (js_len(files) != 1)
        return error_set(err, ERROR_SYSTEM, "the sandbox sent %zu files instead of one",
                         js_len(files));
    struct stat status;
    bool inside =
        text_ends(copy->local, "/") || (stat(copy->local, &status) == 0 && S_ISDIR(status.st_mode));
    AUTO_FREE char *name = copy_name(copy->remote);
    AUTO_FREE char *path = inside ? path_join(copy->local, name) : mem_strdup(copy->local);
    const json_object *file = js_at(files, 0);
    bool is_directory = text_equal(js_str(file, "name"), "folder");
    if (inside && is_directory && lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        return error_set(err, ERROR_SYSTEM, "%s is a link: remove it, or give another destination",
                         path);
    return (is_directory ? save_directory(copy, file, path, err)
                         : save_file(copy, file, path, err)) ||
           error_prefix(err, "%s", path);
}

static bool copy_out(struct copy *copy, struct error *err)
{
    const char *argv[] = {"sh", "-c", embedded_cp_out_sh, "cp", copy->turn, copy->remote, NULL};
    AUTO_JS json_object *job = new_job(copy, "attachment", "collect");
    AUTO_JS json_object *result = run_program(copy, argv, err) ? transfer(copy, job, err) : NULL;
    bool saved = result && save(copy, js_get(result, "files"), err);

    /* Skip the cleanup if the fleet has stopped answering. Old turns are purged anyway. */
    struct error ignored;
    AUTO_FREE char *outbox = mem_printf(WORKSPACE "/" OUTBOX_DIR "/%s", copy->turn);
    AUTO_FREE char *skipped_dir = mem_printf(WORKSPACE "/" SKIPPED_DIR "/%s", copy->turn);
    if (saved || (err->code == ERROR_SYSTEM && !client_pending(copy->client)))
        run_program(copy, (const char *[]){"rm", "-rf", outbox, skipped_dir, NULL}, &ignored);
    return saved;
}

int command_cp(struct invocation *call, struct error *err)
{
    const char *from = js_str_at(call->words, 0);
    const char *to = js_str_at(call->words, 1);
    bool is_upload = find_session_colon(to) != NULL;
    const char *remote = is_upload ? to : from;
    const char *colon = find_session_colon(remote);
    if (js_len(call->words) != 2 || !*from || !*to || !colon || colon == remote ||
        (is_upload && find_session_colon(from)))
        return usage_error(err, "give a source and a destination, one of them as SESSION:PATH");
    if (text_equal(is_upload ? from : to, "-"))
        return usage_error(err, "cp takes no standard input or output: name a file, or use `exec`");

    char token[17];
    const char *in_home = path_below(colon + 1, "~");
    CLEANUP(copy_free) struct copy copy = {&call->config, .local = is_upload ? from : to};
    snprintf(copy.turn, sizeof copy.turn, "cp-%s", token_make(token, sizeof token));
    copy.session = mem_strndup(remote, (size_t)(colon - remote));
    copy.remote =
        mem_printf("%s%s", colon[1] == '/' ? "" : WORKSPACE "/", in_home ? in_home : colon + 1);
    bool done = blobs_open(call, &copy.blob_dir, err) && (copy.client = client_open(call, err)) &&
                (is_upload ? copy_in(&copy, err) : copy_out(&copy, err));
    if (done && copy.skipped)
        done = error_set(err, ERROR_SYSTEM, "the copy lacks what is named above");
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
