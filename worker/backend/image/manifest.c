#include "worker/backend/image/manifest.h"

#include <string.h>
#include <sys/utsname.h>

#include "lib/util/js_strict.h"
#include "lib/util/text.h"
#include "worker/backend/image/blob.h"
#include "worker/backend/image/layer.h"
#include "worker/backend/image/resolve.h"

#define MAX_DOCUMENT_BYTES ((size_t)(4 * MIB))
#define MAX_NESTED_INDEXES 4
#define MAX_LAYERS 256
#define MAX_ENV_BYTES ((size_t)(64 * KIB))
#define MAX_ENV_COUNT 1000
#define OCI_BLOB_DIR "blobs/sha256/"

static const char *host_architecture(struct utsname *host)
{
    uname(host);
    return text_equal(host->machine, "x86_64")    ? "amd64"
           : text_equal(host->machine, "aarch64") ? "arm64"
                                                  : host->machine;
}

/* For a configuration, or an index's platform. */
static bool suits_host(const json_object *platform)
{
    struct utsname host;
    const char *architecture = js_str_or(platform, "architecture", "");
    return text_equal(js_str_or(platform, "os", "linux"), "linux") &&
           (!*architecture || text_equal(architecture, host_architecture(&host)));
}

static bool read_text(int dir, const char *file, struct buf *text, struct error *err)
{
    AUTO_FD int fd = image_open_file(dir, file, err);
    return fd >= 0 &&
           (fs_read_all(fd, text, MAX_DOCUMENT_BYTES) || error_system(err, "reading %s", file));
}

/* `digest` and `actual` may be NULL. */
static json_object *read_object(int dir, const char *file, const char *digest,
                                struct digest *actual, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    if (!read_text(dir, file, &text, err))
        return NULL;
    struct digest own = digest_of(buf_bytes(&text));
    if (actual)
        *actual = own;
    json_object *object =
        image_digest_check(own, digest, err) ? js_parse_strict(buf_bytes(&text), err) : NULL;
    if (!object)
        error_set(err, ERROR_DAMAGED, "%s: %s", file, err->message);
    return object;
}

static const char *digest_in(const json_object *descriptor, struct error *err)
{
    const char *digest = js_str_or(descriptor, "digest", "");
    if (digest_valid(digest))
        return digest;
    error_set(err, ERROR_DAMAGED,
              "its manifest has a part without a SHA-256 digest. If it is of Docker's schema 1, "
              "push the image again with a current tool");
    return NULL;
}

/* For the caller to free. NULL gives NULL. */
static char *blob_file(const char *blob_dir, const char *digest)
{
    return digest ? mem_printf("%s%s", blob_dir, digest_hex(digest)) : NULL;
}

static bool read_parts(struct image_manifest *manifest, int dir, const char *blob_dir,
                       const json_object *document, struct error *err)
{
    json_object *layers = js_get(document, "layers");
    for (size_t i = 0; i < js_len(layers); i++) {
        AUTO_FREE char *file = blob_file(blob_dir, digest_in(js_at(layers, i), err));
        if (!file)
            return false;
        json_object *layer = js_push_object(manifest->layers);
        js_set_str(layer, "file", file);
        js_copy_member(layer, js_at(layers, i), "digest");
    }
    json_object *config = js_get(document, "config");
    AUTO_FREE char *file = blob_file(blob_dir, digest_in(config, err));
    if (file)
        manifest->config = read_object(dir, file, js_str(config, "digest"), &manifest->id, err);
    return manifest->config != NULL;
}

static bool refuse_ambiguity(struct error *err)
{
    return error_set(err, ERROR_DAMAGED, "it holds several images: save only one");
}

/* Of several variants for one architecture, the first is the most widely usable. */
const char *image_index_choose(const json_object *index, struct error *err)
{
    json_object *chosen = NULL;
    json_object *choices = js_get(index, "manifests");
    for (size_t i = 0; i < js_len(choices); i++) {
        json_object *choice = js_at(choices, i);
        json_object *platform = js_get(choice, "platform");
        if (!suits_host(platform))
            continue;
        if (!chosen) {
            chosen = choice;
        } else if (!platform && !text_equal(js_str(choice, "digest"), js_str(chosen, "digest"))) {
            refuse_ambiguity(err);
            return NULL;
        }
    }
    struct utsname host;
    if (!chosen)
        error_set(err, ERROR_DAMAGED, "it has no image for linux/%s", host_architecture(&host));
    return chosen ? digest_in(chosen, err) : NULL;
}

static bool read_oci_layout(struct image_manifest *manifest, int dir, struct error *err)
{
    AUTO_JS json_object *document = read_object(dir, "index.json", NULL, NULL, err);
    for (int depth = 0; js_get(document, "manifests"); depth++) {
        if (depth == MAX_NESTED_INDEXES)
            return error_set(err, ERROR_DAMAGED, "its indexes are nested too deeply");
        const char *digest = image_index_choose(document, err);
        AUTO_FREE char *file = blob_file(OCI_BLOB_DIR, digest);
        if (!file)
            return false;
        js_replace(&document, read_object(dir, file, digest, NULL, err));
    }
    return document && read_parts(manifest, dir, OCI_BLOB_DIR, document, err);
}

/* Docker names the configuration's file after its digest. Other programs may not. */
static bool read_docker_save(struct image_manifest *manifest, int dir, const json_object *images,
                             struct error *err)
{
    if (js_len(images) > 1)
        return refuse_ambiguity(err);
    json_object *layers = js_get(js_at(images, 0), "Layers");
    for (size_t i = 0; i < js_len(layers); i++)
        js_set_str(js_push_object(manifest->layers), "file", js_str_at(layers, i));
    const char *file = js_str_or(js_at(images, 0), "Config", "");
    const char *name = text_starts(file, OCI_BLOB_DIR) ? file + strlen(OCI_BLOB_DIR) : file;
    AUTO_FREE char *digest = mem_printf(DIGEST_PREFIX "%.*s", (int)strcspn(name, "."), name);
    manifest->config =
        read_object(dir, file, digest_valid(digest) ? digest : NULL, &manifest->id, err);
    return manifest->config != NULL;
}

static bool read_any_format(struct image_manifest *manifest, int dir, struct error *err)
{
    if (!fs_exists(dir, "manifest.json")) {
        if (fs_exists(dir, "index.json"))
            return read_oci_layout(manifest, dir, err);
        return error_set(err, ERROR_DAMAGED,
                         "it is neither an OCI archive nor one of `docker save`. If it is a root "
                         "file system, unpack it and name the directory");
    }
    /* js_parse_strict takes only objects, and Docker's file is an array. */
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "{\"content\":");
    if (!read_text(dir, "manifest.json", &text, err))
        return false;
    buf_add_char(&text, '}');
    AUTO_JS json_object *wrapped = js_parse_strict(buf_bytes(&text), err);
    json_object *content = js_get(wrapped, "content");
    if (!wrapped)
        return error_set(err, ERROR_DAMAGED, "manifest.json: %s", err->message);
    return json_object_is_type(content, json_type_array)
               ? read_docker_save(manifest, dir, content, err)
               : read_parts(manifest, dir, "", content, err);
}

static json_object *content_digests(const struct image_manifest *manifest)
{
    return js_get(js_get(manifest->config, "rootfs"), "diff_ids");
}

json_object *image_manifest_env(const struct image_manifest *manifest)
{
    return js_get(js_get(manifest->config, "config"), "Env");
}

bool image_manifest_read(struct image_manifest *manifest, int dir, struct error *err)
{
    struct utsname host;
    manifest->layers = json_object_new_array();
    if (!read_any_format(manifest, dir, err))
        return false;
    if (!suits_host(manifest->config))
        return error_set(err, ERROR_DAMAGED, "it is for %.32s/%.32s, and this host is linux/%s",
                         js_str_or(manifest->config, "os", "linux"),
                         js_str_or(manifest->config, "architecture", ""), host_architecture(&host));
    if (js_len(manifest->layers) != js_len(content_digests(manifest)))
        return error_set(err, ERROR_DAMAGED,
                         "its manifest and its configuration list different numbers of layers");
    if (js_len(manifest->layers) > MAX_LAYERS)
        return error_set(err, ERROR_TOO_LARGE, "it has over %d layers", MAX_LAYERS);
    json_object *env = image_manifest_env(manifest);
    return (js_len(env) <= MAX_ENV_COUNT && js_size(env) <= MAX_ENV_BYTES) ||
           error_set(err, ERROR_TOO_LARGE, "its Env has over %d variables or %zu bytes",
                     MAX_ENV_COUNT, MAX_ENV_BYTES);
}

static bool unpack_layer(const struct image_manifest *manifest, size_t index, int dir,
                         struct image_tree *tree, struct error *err)
{
    json_object *layer = js_at(manifest->layers, index);
    AUTO_FD int fd = image_open_file(dir, js_str(layer, "file"), err);
    AUTO_IMAGE_BLOB struct image_blob blob = {.fd = fd};
    return fd >= 0 && image_layer_apply(tree, image_blob_source(&blob), index == 0, err) &&
           image_blob_verify(&blob, js_str(layer, "digest"),
                             js_str_at(content_digests(manifest), index), err);
}

bool image_manifest_unpack(const struct image_manifest *manifest, int dir, struct image_tree *tree,
                           struct error *err)
{
    for (size_t i = 0; i < js_len(manifest->layers); i++)
        if (!unpack_layer(manifest, i, dir, tree, err))
            return error_prefix(err, "layer %zu", i + 1);
    return true;
}

void image_manifest_free(struct image_manifest *manifest)
{
    js_cleanup(&manifest->config);
    js_cleanup(&manifest->layers);
}
