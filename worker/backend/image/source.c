#include "worker/backend/image/source.h"

#include <stdio.h>

#include "lib/config/reference.h"
#include "lib/obs/log.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/backend/image/blob.h"
#include "worker/backend/image/folder.h"
#include "worker/backend/image/layer.h"
#include "worker/backend/image/manifest.h"
#include "worker/backend/image/registry.h"

/* The load of one name. */
struct load {
    const struct image_store *store;
    const struct image_source *source;
    struct image_work work;
    struct image_record record;
};

/* No reference starts with a slash or a dot. */
static bool is_path(const char *name)
{
    return *name == '/' || *name == '.';
}

bool image_source_examine(struct image_source *source, const char *name, bool may_be_path,
                          struct error *err)
{
    AUTO_FREE char *reference = reference_expand(name);
    *source = (struct image_source){.kind = IMAGE_REGISTRY};
    snprintf(source->name, sizeof source->name, "%s", reference ? reference : name);
    if (!may_be_path || !is_path(name))
        return reference || error_set(err, ERROR_SYSTEM,
                                      "it is not a reference such as registry.example/name:tag%s",
                                      may_be_path ? ", and a path must start with / or ./" : "");
    struct stat status;
    if (stat(name, &status) != 0)
        return error_system(err, "examining it");
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_SYSTEM, "it is neither a file nor a directory");
    source->kind = S_ISDIR(status.st_mode) ? IMAGE_FOLDER : IMAGE_ARCHIVE;
    AUTO_FREE char *marker = path_join(name, "oci-layout");
    AUTO_FREE char *index = path_join(name, "index.json");
    if (fs_is_file(AT_FDCWD, marker) && stat(index, &status) == 0)
        source->kind = IMAGE_OCI_LAYOUT;
    const int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec,
                             status.st_ctim.tv_nsec};
    source->stamp = digest_of((struct bytes){(const char *)facts, sizeof facts});
    return true;
}

static bool create_tree(struct image_tree *tree, struct image_work *work, int64_t first_id,
                        struct error *err)
{
    return image_tree_create(tree, work->dir, IMAGE_ROOTFS, first_id,
                             (struct image_progress){image_work_may_grow, work}, err);
}

static bool publish(const struct load *load, struct image_work *work, struct image_tree *tree,
                    json_object *env, struct error *err)
{
    const char *id = load->record.pin.id;
    if (!image_tree_finish(tree, err) || !image_work_publish(work, id, env, tree->bytes, err))
        return false;
    log_info("unpacked the image %s as %s, of %lld MiB", load->source->name, id,
             (long long)(tree->bytes / MIB));
    return true;
}

/* Different names may stand for one image, which is unpacked once. */
static bool load_layers(struct load *load, int dir, struct error *err)
{
    AUTO_IMAGE_MANIFEST struct image_manifest manifest = {0};
    if (!image_manifest_read(&manifest, dir, err))
        return false;
    snprintf(load->record.pin.id, sizeof load->record.pin.id, "%s", manifest.id.text);
    AUTO_FREE char *subject = mem_printf("unpacking %s", manifest.id.text);
    AUTO_IMAGE_WORK struct image_work work = IMAGE_WORK_NONE;
    AUTO_IMAGE_TREE struct image_tree tree = IMAGE_TREE_NONE;
    if (!image_work_open(&work, load->store, subject, err))
        return false;
    return image_store_has(load->store, manifest.id.text) ||
           (create_tree(&tree, &work, load->store->first_id, err) &&
            image_manifest_unpack(&manifest, dir, &tree, err) &&
            publish(load, &work, &tree, image_manifest_env(&manifest), err));
}

static bool load_directory(struct load *load, const char *path, struct error *err)
{
    AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return dir >= 0 ? load_layers(load, dir, err) : error_system(err, "opening %s", path);
}

/* Its parts come in any order, so it is extracted first. */
static bool load_archive(struct load *load, struct error *err)
{
    AUTO_FD int fd = open(load->source->name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(err, "opening it");
    AUTO_IMAGE_BLOB struct image_blob blob = {.fd = fd};
    AUTO_IMAGE_TREE struct image_tree parts = IMAGE_TREE_NONE;
    return create_tree(&parts, &load->work, -1, err) &&
           image_layer_apply(&parts, image_blob_source(&blob), true, err) &&
           load_layers(load, parts.root, err);
}

static bool load_folder(struct load *load, bool is_recorded, struct error *err)
{
    const char *path = load->source->name;
    const atomic_bool *is_stopping = &load->store->is_stopping;
    struct digest before;
    struct digest after;
    struct digest id;
    if (!image_folder_fingerprint(path, is_stopping, &before, err))
        return false;
    if (is_recorded && text_equal(before.text, load->record.fingerprint.text))
        return true;
    AUTO_IMAGE_TREE struct image_tree tree = IMAGE_TREE_NONE;
    if (!create_tree(&tree, &load->work, load->store->first_id, err) ||
        !image_folder_copy(path, &tree, &id, err) ||
        !image_folder_fingerprint(path, is_stopping, &after, err))
        return false;
    if (!text_equal(before.text, after.text))
        return error_set(err, ERROR_SYSTEM, "it changed while it was being copied: try again");
    load->record.fingerprint = before;
    snprintf(load->record.pin.id, sizeof load->record.pin.id, "%s", id.text);
    return publish(load, &load->work, &tree, NULL, err);
}

/* The tag is resolved first, so that it cannot move between the download and the pin. */
static bool load_from_registry(struct load *load, double stall_sec, struct error *err)
{
    struct image_pin *pin = &load->record.pin;
    struct image_record known;
    AUTO_IMAGE_PULL struct image_pull pull = {&load->work, load->source->name, stall_sec};
    if (!image_pull_resolve(&pull, pin, err))
        return false;
    if (image_record_read(load->store, pin->reference, &known)) {
        *pin = known.pin;
        return true;
    }
    AUTO_FREE char *path = path_join(load->work.path, "download");
    log_info("pulling the image %s", load->source->name);
    return image_pull_download(&pull, pin, path, err) && load_directory(load, path, err) &&
           image_record_write(load->store, pin->reference, &load->record, err);
}

static bool load_any(struct load *load, bool is_refresh, double stall_sec, struct error *err)
{
    const struct image_source *source = load->source;
    bool is_recorded = image_record_read(load->store, source->name, &load->record);
    if (source->kind == IMAGE_FOLDER)
        return load_folder(load, is_recorded, err);
    if (source->kind == IMAGE_REGISTRY)
        return (is_recorded && !is_refresh) || load_from_registry(load, stall_sec, err);
    if (is_recorded && text_equal(load->record.stamp.text, source->stamp.text))
        return true;
    return source->kind == IMAGE_ARCHIVE ? load_archive(load, err)
                                         : load_directory(load, source->name, err);
}

static void load_free(struct load *load)
{
    image_work_close(&load->work);
}

bool image_source_load(const struct image_store *store, const struct image_source *source,
                       bool is_refresh, double stall_sec, struct image_pin *pin, struct error *err)
{
    CLEANUP(load_free) struct load load = {store, source, IMAGE_WORK_NONE};
    AUTO_FREE char *subject = mem_printf("loading %s", source->name);
    if (!image_work_open(&load.work, store, subject, err) ||
        !load_any(&load, is_refresh, stall_sec, err))
        return false;
    load.record.stamp = source->stamp;
    *pin = load.record.pin;
    return image_record_write(store, source->name, &load.record, err);
}
