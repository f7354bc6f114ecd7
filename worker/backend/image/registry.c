#include "worker/backend/image/registry.h"

#include <stdio.h>
#include <string.h>

#include "lib/fs/tree.h"
#include "lib/util/clock.h"
#include "lib/util/js_strict.h"
#include "lib/util/spawn.h"
#include "lib/util/text.h"
#include "worker/backend/image/blob.h"
#include "worker/backend/image/manifest.h"
#include "worker/backend/pin.h"
#include "worker/backend/subprocess.h"

#define MAX_PULL_SEC (6 * 3600)

char *image_registry_find_skopeo(struct error *err)
{
    char *program = spawn_find_on_path("skopeo");
    if (!program)
        error_set(err, ERROR_SYSTEM,
                  "an image from a registry needs skopeo on the PATH: install the package skopeo");
    return program;
}

static enum tree_step add_size(void *arg, const struct tree_item *item, struct error *err)
{
    (void)err;
    *(int64_t *)arg += item->status.st_size;
    return TREE_CONTINUE;
}

static bool may_go_on(struct image_pull *pull, struct error *err)
{
    int64_t bytes = 0;
    if (!tree_walk(pull->work->dir, add_size, &bytes, err) ||
        !image_work_may_grow(pull->work, bytes, err))
        return false;
    if (bytes != pull->bytes)
        pull->grew_at_ms = clock_ms();
    pull->bytes = bytes;
    return (double)(clock_ms() - pull->grew_at_ms) < 1000 * pull->stall_sec ||
           error_set(err, ERROR_UNREACHABLE, "the registry sent nothing for stall_sec (%g s)",
                     pull->stall_sec);
}

static bool on_poll(const void *arg, struct error *err)
{
    struct image_pull *pull = (struct image_pull *)arg;
    pull->is_stopped = !may_go_on(pull, err);
    return !pull->is_stopped;
}

#define CHECK_NAME "check the image's name and tag"
#define LOG_IN                                                                                     \
    "check the image's name, and run `skopeo login` as the worker's user if it is private"

static const struct {
    const char *phrase; /* of skopeo's */
    const char *cause;
    const char *advice;
} known_failures[] = {
    {"manifest unknown", "the registry has no such image", CHECK_NAME},
    {"name unknown", "the registry has no such image", CHECK_NAME},
    {"server gave HTTP response to HTTPS client", "the registry has no TLS",
     "list it with `insecure = true` in the worker's /etc/containers/registries.conf"},
    {"certificate signed by unknown authority", "the registry's certificate is not trusted",
     "put its CA in the worker's /etc/containers/certs.d"},
    {"invalid username/password", "the registry refused the login", LOG_IN},
    {"authentication required", "the registry refused access", LOG_IN},
    {"access to the resource is denied", "the registry refused access", LOG_IN},
};

/* skopeo's last line is: time="..." level=fatal msg="TEXT". Appends TEXT, if there is one. */
static void add_fatal_message(struct buf *out, const char *log)
{
    static const char start[] = "level=fatal msg=\"";
    const char *at = strstr(log, start);
    for (at = at ? at + strlen(start) : ""; *at && *at != '"'; at++) {
        bool is_escape = *at == '\\' && at[1];
        at += is_escape;
        buf_add_char(out, is_escape && *at == 'n' ? ' ' : *at);
    }
}

/* Rewrites the error of subprocess_run, which quotes skopeo's log. */
static bool explain_failure(struct error *err)
{
    AUTO_BUF struct buf fatal = {0};
    add_fatal_message(&fatal, err->message);
    const char *text = fatal.len ? fatal.data : err->message;
    for (size_t i = 0; i < COUNT_OF(known_failures); i++)
        if (strstr(text, known_failures[i].phrase))
            return error_set(err, ERROR_SYSTEM, "%s (%s): %s", known_failures[i].cause,
                             known_failures[i].phrase, known_failures[i].advice);
    return error_set(err, ERROR_SYSTEM, "skopeo: %s", text);
}

/* argv[0] is set here. */
static bool run_skopeo(struct image_pull *pull, char **argv, struct buf *output, struct error *err)
{
    AUTO_FREE char *program = image_registry_find_skopeo(err);
    if (!program)
        return false;
    argv[0] = program;
    pull->grew_at_ms = clock_ms();
    const struct sandbox_spec watch = {.may_continue = on_poll, .arg = pull};
    const struct subprocess run = {.argv = argv,
                                   .input = -1,
                                   .seconds = MAX_PULL_SEC,
                                   .spec = &watch,
                                   .output = output,
                                   .dies_with_worker = true};
    if (subprocess_run(&run, err))
        return true;
    if (pull->is_stopped)
        return false;
    return explain_failure(err);
}

/* The length of HOST/PATH. */
static int repository_len(const char *reference)
{
    const char *path = strchr(reference, '/');
    return (int)(path + strcspn(path, ":@") - reference);
}

/* With this transport, skopeo takes nothing in the name for a path. It refuses a tag beside a
 * digest. `digest` may be NULL. */
static char *url_of(const struct image_pull *pull, const char *digest)
{
    if (!digest)
        return mem_printf("docker://%s", pull->reference);
    return mem_printf("docker://%.*s@%s", repository_len(pull->reference), pull->reference, digest);
}

static bool fetch_manifest(struct image_pull *pull, const char *digest, struct error *err)
{
    AUTO_FREE char *url = url_of(pull, digest);
    char *argv[] = {NULL, "inspect", "--raw", url, NULL};
    buf_truncate(&pull->manifest, 0);
    return run_skopeo(pull, argv, &pull->manifest, err) &&
           (image_digest_check(digest_of(buf_bytes(&pull->manifest)), digest, err) ||
            error_prefix(err, "its manifest"));
}

bool image_pull_resolve(struct image_pull *pull, struct image_pin *pin, struct error *err)
{
    const char *digest = image_reference_digest(pull->reference);
    if (!digest && !fetch_manifest(pull, NULL, err))
        return false;
    snprintf(pin->reference, sizeof pin->reference, "%.*s@%s", repository_len(pull->reference),
             pull->reference, digest ? digest : digest_of(buf_bytes(&pull->manifest)).text);
    return true;
}

static json_object *parse_manifest(const struct image_pull *pull, struct error *err)
{
    json_object *manifest = js_parse_strict(buf_bytes(&pull->manifest), err);
    if (!manifest)
        error_set(err, ERROR_DAMAGED, "its manifest: %s", err->message);
    return manifest;
}

/* Replaces an index with the manifest that it has for this host. */
static bool follow_index(struct image_pull *pull, struct error *err)
{
    AUTO_JS json_object *document = parse_manifest(pull, err);
    if (!js_get(document, "manifests"))
        return document != NULL;
    const char *digest = image_index_choose(document, err);
    if (!digest || !fetch_manifest(pull, digest, err))
        return false;
    js_replace(&document, parse_manifest(pull, err));
    return document != NULL;
}

/* skopeo would fetch a layer's `urls`, and so let an image's author send requests from the worker.
 * The text is searched because Go's parser merges repeated keys and ignores case, also that of the
 * long s. No honest manifest escapes letters. */
static bool may_name_urls(const char *manifest)
{
    static const char *const disguises[] = {"\"manifests\"", "\xc5\xbf", "\\u017f", "\\u004",
                                            "\\u005",        "\\u006",   "\\u007"};
    for (size_t i = 0; i < COUNT_OF(disguises); i++)
        if (strcasestr(manifest, disguises[i]))
            return true;
    for (const char *rest = manifest; (rest = strcasestr(rest, "\"urls\""));) {
        rest += strlen("\"urls\"");
        rest += strspn(rest, ": \t\r\n");
        if (!text_starts(rest, "null") && !text_starts(rest, "[]"))
            return true;
    }
    return false;
}

/* skopeo's other transports would convert the configuration, and so change the image's id. */
bool image_pull_download(struct image_pull *pull, const struct image_pin *pin, const char *path,
                         struct error *err)
{
    if ((!pull->manifest.len &&
         !fetch_manifest(pull, image_reference_digest(pin->reference), err)) ||
        !follow_index(pull, err))
        return false;
    if (may_name_urls(buf_text(&pull->manifest)))
        return error_set(err, ERROR_DAMAGED,
                         "its manifest refers to URLs or further manifests, which are not fetched");
    AUTO_FREE char *url = url_of(pull, digest_of(buf_bytes(&pull->manifest)).text);
    AUTO_FREE char *destination = mem_printf("dir:%s", path);
    char *argv[] = {NULL, "copy", "--quiet", "--retry-times=2", url, destination, NULL};
    return run_skopeo(pull, argv, NULL, err);
}

void image_pull_free(struct image_pull *pull)
{
    buf_free(&pull->manifest);
}
