/* boxfleet cp. A file passes as a blob, by a file job. A directory passes as a tar, which a fixed
 * script packs or unpacks in the sandbox. Names reach the script only as arguments. */
#include <archive.h>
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

#define SCRIPT_TIMEOUT_SEC 3600

extern const char embedded_cp_in_sh[], embedded_cp_out_sh[];

struct copy {
    const struct config *config;
    struct client *client;
    struct blob_dir blob_dir;
    const char *user; /* or NULL */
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
    if (copy->user)
        js_set_str(job, "user", copy->user);
    return job;
}

static json_object *new_file_job(const struct copy *copy, const char *op, const char *path)
{
    json_object *job = new_job(copy, "file", op);
    js_set_str(job, "path", path);
    return job;
}

static bool remove_remote(struct copy *copy, const char *path, struct error *err)
{
    AUTO_JS json_object *job = new_file_job(copy, "remove", path);
    AUTO_JS json_object *result = client_run_job(copy->client, job, "copying", err);
    return result;
}

struct remote {
    bool exists;
    bool is_directory;
    mode_t mode;
};

/* Follows links. A missing path is no failure. */
static bool stat_remote(struct copy *copy, const char *path, struct remote *remote,
                        struct error *err)
{
    AUTO_JS json_object *job = new_file_job(copy, "stat", path);
    js_set_bool(job, "follow", true);
    AUTO_JS json_object *result = client_run_job(copy->client, job, "copying", err);
    const json_object *entry = js_get(result, "entry");
    *remote = (struct remote){.exists = result,
                              .is_directory = text_equal(js_str(entry, "type"), "folder"),
                              .mode = (mode_t)js_int(entry, "mode", 0) & 0777};
    return result || err->code == ERROR_NOT_FOUND;
}

/* Runs a program in the sandbox, with the blob `input` unless that is NULL. Each line of its stderr
 * is logged and counted as skipped. */
static bool run_program(struct copy *copy, const char *const *argv, const char *input,
                        struct error *err)
{
    AUTO_JS json_object *job = new_job(copy, "exec", NULL);
    for (; *argv; argv++)
        js_push_str(js_array(job, "argv"), *argv);
    if (input)
        js_set_str(job, "stdin_blob", input);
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

static bool upload(struct copy *copy, struct stat *status, struct digest *id, struct error *err)
{
    struct pack_options options = {"", NULL, copy->config->attachment_max_bytes,
                                   "attachment_max_bytes"};
    AUTO_FD int fd = open(copy->local, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || fstat(fd, status) != 0)
        return error_system(err, "opening it");
    if (S_ISDIR(status->st_mode)) {
        bool stored = directory_upload(copy->blob_dir, fd, &options, id, err);
        copy->skipped += options.skipped;
        return stored;
    }
    if (!S_ISREG(status->st_mode))
        return error_set(err, ERROR_SYSTEM, "it is not a file or directory");
    if (status->st_size > options.max_bytes)
        return error_set(err, ERROR_TOO_LARGE, "it is larger than %s allows", options.max_setting);
    return blob_upload(copy->blob_dir, fd, id, err);
}

/* A read-only file is replaced too, as by `cp -f`. */
static bool write_remote(struct copy *copy, const char *path, const char *blob, mode_t mode,
                         struct error *err)
{
    AUTO_JS json_object *job = new_file_job(copy, "write", path);
    js_set_str(job, "blob", blob);
    js_setf(job, "permissions", "%o", mode & 0777);
    AUTO_JS json_object *result = client_run_job(copy->client, job, "copying", err);
    struct error ignored;
    if (result || err->code != ERROR_PERMISSION_DENIED || !remove_remote(copy, path, &ignored))
        return result;
    js_remove(job, "id");
    return (result = client_run_job(copy->client, job, "copying", err));
}

static bool copy_in(struct copy *copy, struct error *err)
{
    struct stat status = {0};
    struct digest id;
    struct remote remote;
    AUTO_FREE char *name = copy_name(copy->local);
    if (!utf8_valid(bytes_of(name)) || !utf8_valid(bytes_of(copy->remote)))
        return error_set(err, ERROR_SYSTEM,
                         "a job can name only paths in UTF-8: copy the parent directory");
    if (!upload(copy, &status, &id, err))
        return error_prefix(err, "%s", copy->local);
    if (!stat_remote(copy, copy->remote, &remote, err))
        return false;
    bool inside = remote.is_directory || text_ends(copy->remote, "/");
    AUTO_FREE char *path = path_resolve(copy->remote, inside ? name : "");
    const char *argv[] = {"sh", "-c", embedded_cp_in_sh, "cp", path, NULL};
    return S_ISDIR(status.st_mode) ? run_program(copy, argv, id.text, err)
                                   : write_remote(copy, path, id.text, status.st_mode, err);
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

static bool save_file(const struct copy *copy, const char *blob, mode_t mode, const char *path,
                      struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_SYSTEM, "it exists, and is not a file: give another name");
    AUTO_FREE char *parent = mem_strndup(path, (size_t)(path_base(path) - path));
    AUTO_FD int dir = open_directory(*parent ? parent : ".", err);
    AUTO_TEMP_FILE struct temp_file temp = {0};
    return dir >= 0 && temp_file_open(&temp, dir, mode, err) &&
           blob_download(copy->blob_dir, blob, temp.fd, err) &&
           temp_file_commit(&temp, path_base(path), err);
}

/* A blob's digest is verified at its end, so download the whole tar before extracting it. */
static bool save_directory(struct copy *copy, const char *blob, const char *path, struct error *err)
{
    AUTO_FD int root = open_directory(path, err);
    AUTO_SPOOL struct spool tar = {0};
    if (root < 0 || !spool_open(&tar, path, err) ||
        !blob_download(copy->blob_dir, blob, tar.fd, err))
        return false;
    struct archive *archive = archive_read_new();
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_adopt(archive);
    archive_read_support_format_tar(archive);
    if (lseek(tar.fd, 0, SEEK_SET) != 0 ||
        archive_read_open_fd(archive, tar.fd, 256 * KIB) != ARCHIVE_OK)
        return error_set(err, ERROR_SYSTEM, "the sandbox's tar wrote no archive");
    return directory_extract(reader, root, &copy->skipped, err);
}

static bool save(struct copy *copy, const char *blob, struct remote remote, struct error *err)
{
    struct stat status;
    bool inside =
        text_ends(copy->local, "/") || (stat(copy->local, &status) == 0 && S_ISDIR(status.st_mode));
    AUTO_FREE char *name = copy_name(copy->remote);
    AUTO_FREE char *path = inside ? path_join(copy->local, name) : mem_strdup(copy->local);
    if (inside && remote.is_directory && lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        return error_set(err, ERROR_SYSTEM, "%s is a link: remove it, or give another destination",
                         path);
    return (remote.is_directory ? save_directory(copy, blob, path, err)
                                : save_file(copy, blob, remote.mode, path, err)) ||
           error_prefix(err, "%s", path);
}

static bool fetch(struct copy *copy, const char *path, struct remote remote, struct error *err)
{
    AUTO_JS json_object *job = new_file_job(copy, "read", path);
    js_set_bool(job, "as_blob", true);
    AUTO_JS json_object *result = client_run_job(copy->client, job, "copying", err);
    return result && save(copy, js_str_or(result, "blob", ""), remote, err);
}

static bool copy_out(struct copy *copy, struct error *err)
{
    struct remote remote;
    if (!stat_remote(copy, copy->remote, &remote, err))
        return false;
    if (!remote.exists)
        return error_set(err, ERROR_NOT_FOUND, "the sandbox has no file or directory %s",
                         copy->remote);
    if (!remote.is_directory)
        return fetch(copy, copy->remote, remote, err);

    char token[17];
    AUTO_FREE char *tar = mem_printf("/tmp/" OWN_DIR "-cp-%s", token_make(token, sizeof token));
    const char *argv[] = {"sh", "-c", embedded_cp_out_sh, "cp", copy->remote, tar, NULL};
    bool saved = run_program(copy, argv, NULL, err) && fetch(copy, tar, remote, err);
    struct error ignored;
    if (!client_pending(copy->client)) /* else the fleet has stopped answering */
        remove_remote(copy, tar, &ignored);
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

    const char *in_home = path_below(colon + 1, "~");
    CLEANUP(copy_free) struct copy copy = {&call->config, .local = is_upload ? from : to};
    copy.user = js_str(call->options, "user");
    copy.session = mem_strndup(remote, (size_t)(colon - remote));
    copy.remote =
        mem_printf("%s%s", colon[1] == '/' ? "" : WORKSPACE "/", in_home ? in_home : colon + 1);
    bool done = blobs_open(call, &copy.blob_dir, err) && (copy.client = client_open(call, err)) &&
                (is_upload ? copy_in(&copy, err) : copy_out(&copy, err));
    if (done && copy.skipped)
        done = error_set(err, ERROR_SYSTEM, "the copy lacks what is named above");
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
