#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/token.h"
#include "worker/backend/image/store_files.h"

#define HOLD_FILE "image-hold"
#define PIN_FILE "image-pin"
#define MAX_LOCK_TRIES 1000
#define LOCK_RETRY_MS 2

void image_store_init(struct image_store *store, const struct backend_host *host)
{
    const struct config *config = host->config;
    store->first_id = geteuid() == 0 ? config->image_uid_base : -1;
    store->max_bytes = config->image_cache_bytes ? config->image_cache_bytes : INT64_MAX;
    store->path = mem_printf("%s/images-%lld", host->state_dir,
                             (long long)(store->first_id < 0 ? geteuid() : store->first_id));
}

void image_store_free(struct image_store *store)
{
    mem_set(&store->path, NULL);
}

char *image_store_path(const struct image_store *store, const char *id)
{
    return mem_printf("%s/" IMAGE_PREFIX "%s", store->path, digest_hex(id));
}

int image_lock_dir(const char *path, int operation)
{
    AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 || flock(dir, operation | LOCK_NB) != 0)
        return -1;
    if (fs_is_same(dir, path))
        return fd_steal(&dir);
    errno = EWOULDBLOCK;
    return -1;
}

json_object *image_read_json(int dir, const char *path)
{
    AUTO_BUF struct buf text = {0};
    return fs_read_file(dir, path, &text, MAX_ABOUT_BYTES) ? js_parse(buf_bytes(&text)) : NULL;
}

bool image_store_has(const struct image_store *store, const char *id)
{
    AUTO_FREE char *path = digest_valid(id) ? image_store_path(store, id) : NULL;
    AUTO_FD int dir = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    return dir >= 0 && fs_exists(dir, IMAGE_ABOUT) && fs_exists(dir, IMAGE_ROOTFS);
}

/* An exclusive lock on an image lasts only for the rename that publishes or evicts it. */
static int lock_shared(const char *path)
{
    int dir = image_lock_dir(path, LOCK_SH);
    for (int tries = 0; dir < 0 && errno == EWOULDBLOCK && tries < MAX_LOCK_TRIES; tries++) {
        clock_sleep_ms(LOCK_RETRY_MS);
        dir = image_lock_dir(path, LOCK_SH);
    }
    return dir;
}

bool image_store_open(const struct image_store *store, const struct image_pin *pin,
                      struct image *image)
{
    AUTO_FREE char *path = digest_valid(pin->id) ? image_store_path(store, pin->id) : NULL;
    AUTO_FD int entry = path ? lock_shared(path) : -1;
    if (entry < 0)
        return false;
    AUTO_JS json_object *about = image_read_json(entry, IMAGE_ABOUT);
    AUTO_FD int root = openat(entry, IMAGE_ROOTFS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!about || root < 0)
        return false;
    futimens(entry, NULL);
    *image = (struct image){.path = path_join(path, IMAGE_ROOTFS),
                            .root = fd_steal(&root),
                            .env = json_object_get(js_get(about, "env")),
                            .pin = *pin,
                            .entry = fd_steal(&entry)};
    return true;
}

void image_close(struct image *image)
{
    mem_set(&image->path, NULL);
    js_cleanup(&image->env);
    fd_close(&image->root);
    fd_close(&image->entry);
}

static json_object *pin_to_json(const struct image_pin *pin)
{
    json_object *json = json_object_new_object();
    js_set_str(json, "id", pin->id);
    js_set_str(json, "reference", pin->reference);
    return json;
}

static void pin_from_json(struct image_pin *pin, const json_object *json)
{
    snprintf(pin->id, sizeof pin->id, "%s", js_str_or(json, "id", ""));
    snprintf(pin->reference, sizeof pin->reference, "%s", js_str_or(json, "reference", ""));
}

bool image_hold(const struct image *image, const char *sandbox_dir, struct error *err)
{
    AUTO_FREE char *hold_path = path_join(sandbox_dir, HOLD_FILE);
    AUTO_FREE char *pin_path = path_join(sandbox_dir, PIN_FILE);
    AUTO_JS json_object *pin = pin_to_json(&image->pin);
    if (linkat(image->entry, IMAGE_ABOUT, AT_FDCWD, hold_path, 0) != 0)
        return error_system(err, "linking %s to its image, which must be on the same mount",
                            sandbox_dir);
    return fs_write_file(AT_FDCWD, pin_path, js_text(pin), 0600, err);
}

bool image_identify(const char *sandbox_dir, struct image_pin *pin, struct error *err)
{
    AUTO_FREE char *path = path_join(sandbox_dir, PIN_FILE);
    AUTO_JS json_object *json = image_read_json(AT_FDCWD, path);
    pin_from_json(pin, json);
    return *pin->id || error_set(err, ERROR_SYSTEM, "%s is missing or damaged", path);
}

static char *record_path(const struct image_store *store, const char *name)
{
    return mem_printf("%s/" RECORD_PREFIX "%s", store->path,
                      digest_hex(digest_of(bytes_of(name)).text));
}

bool image_record_read(const struct image_store *store, const char *name,
                       struct image_record *record)
{
    AUTO_FREE char *path = record_path(store, name);
    AUTO_JS json_object *json = image_read_json(AT_FDCWD, path);
    pin_from_json(&record->pin, json);
    snprintf(record->stamp.text, sizeof record->stamp.text, "%s", js_str_or(json, "stamp", ""));
    snprintf(record->fingerprint.text, sizeof record->fingerprint.text, "%s",
             js_str_or(json, "fingerprint", ""));
    return image_store_has(store, record->pin.id);
}

/* If a crash leaves the temporary file, it is removed with the records of evicted images. */
bool image_record_write(const struct image_store *store, const char *name,
                        const struct image_record *record, struct error *err)
{
    char token[17];
    AUTO_FREE char *path = record_path(store, name);
    AUTO_FREE char *temporary = mem_printf("%s.%s", path, token_make(token, sizeof token));
    AUTO_JS json_object *json = pin_to_json(&record->pin);
    js_set_str(json, "name", name);
    js_set_str(json, "stamp", record->stamp.text);
    js_set_str(json, "fingerprint", record->fingerprint.text);
    return fs_write_file(AT_FDCWD, temporary, js_text(json), 0600, err) &&
           fs_rename(AT_FDCWD, temporary, AT_FDCWD, path, err);
}

void image_record_remove(const struct image_store *store, const char *name)
{
    AUTO_FREE char *path = record_path(store, name);
    unlink(path);
}
