#include "worker/backend/image/registry.h"

#include <stdio.h>
#include <string.h>

#include "lib/fs/tree.h"
#include "lib/util/clock.h"
#include "lib/util/spawn.h"
#include "worker/backend/pin.h"
#include "worker/backend/subprocess.h"

#define MAX_PULL_SEC (6 * 3600)

/* With this prefix, skopeo takes nothing in a name for a path or another transport. */
#define REGISTRY_TRANSPORT "docker://"

struct download {
    struct image_work *work;
    double stall_sec;
    int64_t bytes;
    int64_t grew_at_ms;
    bool is_refused; /* by on_poll, not by the registry */
};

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

static bool may_download_more(struct download *download, struct error *err)
{
    int64_t bytes = 0;
    if (!tree_walk(download->work->dir, add_size, &bytes, err) ||
        !image_work_may_grow(download->work, bytes, err))
        return false;
    if (bytes != download->bytes)
        download->grew_at_ms = clock_ms();
    download->bytes = bytes;
    return (double)(clock_ms() - download->grew_at_ms) < 1000 * download->stall_sec ||
           error_set(err, ERROR_UNREACHABLE, "the registry sent nothing for stall_sec (%g s)",
                     download->stall_sec);
}

static bool on_poll(const void *arg, struct error *err)
{
    struct download *download = (struct download *)arg;
    download->is_refused = !may_download_more(download, err);
    return !download->is_refused;
}

/* argv[0] is set here. */
static bool run_skopeo(struct image_work *work, char **argv, struct buf *output, double stall_sec,
                       struct error *err)
{
    AUTO_FREE char *program = image_registry_find_skopeo(err);
    if (!program)
        return false;
    argv[0] = program;
    struct download download = {work, stall_sec, .grew_at_ms = clock_ms()};
    const struct sandbox_spec watch = {.may_continue = on_poll, .arg = &download};
    if (subprocess_run(&(struct subprocess){argv, -1, MAX_PULL_SEC, &watch, output}, err))
        return true;
    if (download.is_refused)
        return false;
    return error_set(err, ERROR_SYSTEM,
                     "skopeo: %s. Check the image's name, and that the worker's user has run "
                     "`skopeo login` if it is private",
                     err->message);
}

/* Drops the tag, as skopeo refuses a name with both. */
static void set_reference(struct image_pin *pin, const char *reference, const char *digest)
{
    const char *path = strchr(reference, '/');
    int len = (int)(path + strcspn(path, ":@") - reference);
    snprintf(pin->reference, sizeof pin->reference, "%.*s@%s", len, reference, digest);
}

bool image_registry_resolve(struct image_work *work, const char *reference, double stall_sec,
                            struct image_pin *pin, struct error *err)
{
    const char *digest = image_reference_digest(reference);
    AUTO_FREE char *url = mem_printf(REGISTRY_TRANSPORT "%s", reference);
    AUTO_BUF struct buf manifest = {0};
    char *argv[] = {NULL, "inspect", "--raw", url, NULL};
    if (!digest && !run_skopeo(work, argv, &manifest, stall_sec, err))
        return false;
    set_reference(pin, reference, digest ? digest : digest_of(buf_bytes(&manifest)).text);
    return true;
}

/* skopeo verifies the manifests against the reference. Its other transports would convert the
 * configuration, and so change the image's id. */
bool image_registry_download(struct image_work *work, const char *reference, const char *path,
                             double stall_sec, struct error *err)
{
    AUTO_FREE char *url = mem_printf(REGISTRY_TRANSPORT "%s", reference);
    AUTO_FREE char *destination = mem_printf("dir:%s", path);
    char *argv[] = {NULL, "copy", "--quiet", "--retry-times=2", url, destination, NULL};
    return run_skopeo(work, argv, NULL, stall_sec, err);
}
