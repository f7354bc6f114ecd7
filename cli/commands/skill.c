/* boxfleet skill */
#include <stdio.h>
#include <string.h>

#include "cli/client/job_client.h"
#include "cli/client/transfer.h"
#include "cli/common/output.h"
#include "lib/fs/fs.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define SHOWN_DIGITS 12
#define SHOWN_DESCRIPTION ((size_t)60)

static bool upload(const struct invocation *call, const char *path, struct digest *id,
                   struct error *err)
{
    struct stat status;
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) != 0)
        return error_system(err, "opening %s", path);
    if (!S_ISDIR(status.st_mode) && path_is_skill_doc(path_base(path)))
        return error_set(err, ERROR_SYSTEM, "give the directory that holds %s", path);
    struct blob_dir blob_dir;
    AUTO_STORE struct store *store = blobs_open(call, &blob_dir, err);
    if (!store)
        return false;
    if (!S_ISDIR(status.st_mode))
        return blob_upload(blob_dir, fd, id, err) || error_prefix(err, "%s", path);

    /* The archive keeps the directory's name, which may become the skill's name. */
    const struct config *config = &call->config;
    AUTO_FREE char *real = realpath(path, NULL);
    struct pack_options options = {real ? path_base(real) : "", path_is_excluded,
                                   config->skill_max_bytes + 4 * KIB * config->skill_max_files,
                                   "skill_max_bytes"};
    if (!directory_upload(blob_dir, fd, &options, id, err))
        return error_prefix(err, "%s", path);
    return !options.skipped ||
           error_set(err, ERROR_SYSTEM, "the skill would be incomplete: fix or remove those files");
}

/* The worker's errors name fields of the job, so add the matching options. Returns false. */
static bool add_option_hint(struct error *err)
{
    const char *option = err->code == ERROR_SKILL_EXISTS      ? "--replace or --name"
                         : err->code == ERROR_AMBIGUOUS_SKILL ? "--subdir"
                                                              : NULL;
    return option && error_set(err, err->code, "%s (here: %s)", err->message, option);
}

static bool add(struct client *client, const struct invocation *call, const char *path,
                struct error *err)
{
    static const char *const copied[] = {"name", "subdir", "replace", "dry_run"};
    struct digest id;
    if (!upload(call, path, &id, err))
        return false;
    AUTO_JS json_object *job = client_new_job(client, "register", NULL);
    js_set_str(js_object(job, "source"), "blob", id.text);
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        js_copy_member(job, call->options, copied[i]);
    if (js_get(call->options, "alias"))
        js_set(job, "aliases", js_copy(js_get(call->options, "alias")));
    AUTO_JS json_object *result = client_run_job(client, job, "registering", err);
    if (!result)
        return add_option_hint(err);

    result_log_warnings(result);
    json_object *info = js_get(result, "skill_info");
    int64_t files = js_int(info, "file_count", 0);
    printf("%s %s: %lld file%s, %lld bytes, %s\n",
           !js_bool(result, "changed")  ? "unchanged"
           : js_bool(result, "dry_run") ? "would add"
                                        : "added",
           js_str_or(info, "name", ""), (long long)files, text_plural(files),
           (long long)js_int(info, "bytes", 0), js_str_or(info, "digest", ""));
    return true;
}

static void add_row(json_object *rows, const json_object *info)
{
    static const char *const copied[] = {"name", "file_count", "bytes"};
    json_object *row = js_push_object(rows);
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        js_copy_member(row, info, copied[i]);
    const char *digest = js_str_or(info, "digest", "");
    js_setf(row, "digest", "%.*s", SHOWN_DIGITS, digest_valid(digest) ? digest_hex(digest) : "");
    const char *text = js_str_or(info, "description", "");
    size_t len = utf8_complete_len(text, MIN(strcspn(text, "\n"), SHOWN_DESCRIPTION));
    js_setf(row, "description", "%.*s%s", (int)len, text, text[len] ? "..." : "");
}

static bool list(struct client *client, bool as_json, struct error *err)
{
    AUTO_JS json_object *rows = json_object_new_array();
    AUTO_FREE char *cursor = NULL;
    do {
        AUTO_JS json_object *job = client_new_job(client, "skill", "list");
        js_set_str(job, "cursor", cursor);
        AUTO_JS json_object *result = client_run_job(client, job, "listing", err);
        if (!result)
            return false;
        json_object *skills = js_get(result, "skills");
        for (size_t i = 0; i < js_len(skills); i++)
            if (as_json)
                puts(js_text(js_at(skills, i)).data);
            else
                add_row(rows, js_at(skills, i));
        mem_set(&cursor, js_str(result, "next_cursor"));
    } while (cursor);
    if (!as_json)
        print_table(rows, COLUMNS({"NAME", "name"}, {"FILES", "file_count"}, {"BYTES", "bytes"},
                                  {"DIGEST", "digest"}, {"DESCRIPTION", "description"}));
    return true;
}

static bool delete_skill(struct client *client, const char *name, struct error *err)
{
    AUTO_JS json_object *job = client_new_job(client, "skill", "delete");
    js_set_str(job, "skill", name);
    AUTO_JS json_object *result = client_run_job(client, job, "removing", err);
    if (result)
        printf("removed %s\n", name);
    return result != NULL;
}

int command_skill(struct invocation *call, struct error *err)
{
    static const char *const add_options[] = {"name", "subdir", "alias", "replace", "dry_run"};
    const char *verb = js_str_at(call->words, 0);
    const char *what = js_str_at(call->words, 1);
    bool adding = text_equal(verb, "add");
    bool listing = text_equal(verb, "list");
    if (js_len(call->words) != (listing ? 1 : 2) || !(adding || listing || text_equal(verb, "rm")))
        return usage_error(err, "give `skill add PATH`, `skill list` or `skill rm NAME`");
    for (size_t i = 0; i < COUNT_OF(add_options); i++)
        if (!adding && js_get(call->options, add_options[i]))
            return usage_error(
                err, "--name, --subdir, --alias, --replace and --dry-run are only for `skill add`");
    if (!listing && js_get(call->options, "json"))
        return usage_error(err, "--json is only for `skill list`");

    AUTO_CLIENT struct client *client = option_tenant(call, err) ? client_open(call, err) : NULL;
    bool done = client && (adding    ? add(client, call, what, err)
                           : listing ? list(client, js_bool(call->options, "json"), err)
                                     : delete_skill(client, what, err));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
