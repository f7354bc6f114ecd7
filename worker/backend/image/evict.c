/* Removes images from the cache, and what crashes have left there. */
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "worker/backend/disk_space.h"
#include "worker/backend/image/store_files.h"

#define MIN_STALE_RECORD_SEC 60 /* a younger one may be half written */

struct unused_image {
    const char *name;
    int64_t used_ns;
    int64_t bytes;
};

struct listing {
    int dir;
    struct names names;
    struct unused_image *unused; /* least recently used first */
    size_t unused_count;
    int64_t unused_bytes;
    int64_t total_bytes;
};

#define AUTO_LISTING CLEANUP(listing_free)

static void listing_free(struct listing *listing)
{
    fd_close(&listing->dir);
    names_free(&listing->names);
    free(listing->unused);
}

static bool is_held(int image)
{
    struct stat status;
    return fstatat(image, IMAGE_ABOUT, &status, 0) == 0 && status.st_nlink > 1;
}

static void add_image(struct listing *listing, const char *name)
{
    struct stat status;
    AUTO_FD int image = openat(listing->dir, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (image < 0 || fstat(image, &status) != 0)
        return;
    AUTO_JS json_object *about = image_read_json(image, IMAGE_ABOUT);
    int64_t bytes = js_int(about, "bytes", 0);
    listing->total_bytes += bytes;
    if (is_held(image)) {
        futimens(image, NULL);
        return;
    }
    listing->unused_bytes += bytes;
    listing->unused = mem_grow(listing->unused, listing->unused_count, sizeof *listing->unused);
    listing->unused[listing->unused_count++] = (struct unused_image){
        name, status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec, bytes};
}

static int compare_last_use(const void *a, const void *b)
{
    int64_t first = ((const struct unused_image *)a)->used_ns;
    int64_t second = ((const struct unused_image *)b)->used_ns;
    return (first > second) - (first < second);
}

/* A cache that cannot be read lists as empty. */
static struct listing list_images(const struct image_store *store)
{
    struct error ignored;
    struct listing listing = {.dir = open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    fs_list(listing.dir, &listing.names, &ignored);
    for (size_t i = 0; i < listing.names.count; i++)
        if (text_starts(listing.names.items[i], IMAGE_PREFIX))
            add_image(&listing, listing.names.items[i]);
    if (listing.unused_count)
        qsort(listing.unused, listing.unused_count, sizeof *listing.unused, compare_last_use);
    return listing;
}

/* It is renamed first, so that nobody finds half of it. False if it is in use by now. */
static bool evict(const struct image_store *store, const struct unused_image *image)
{
    char token[33];
    struct error err;
    AUTO_FREE char *path = path_join(store->path, image->name);
    AUTO_FREE char *doomed =
        mem_printf("%s/" WORK_PREFIX "%s", store->path, token_make(token, sizeof token));
    AUTO_FD int lock = image_lock_dir(path, LOCK_EX);
    if (lock < 0 || is_held(lock) || rename(path, doomed) != 0)
        return !fs_exists(AT_FDCWD, path);
    log_info("evicting the image " DIGEST_PREFIX "%s, of %lld MiB",
             image->name + strlen(IMAGE_PREFIX), (long long)(image->bytes / MIB));
    if (!fs_remove(AT_FDCWD, doomed, &err))
        log_warning("%s", err.message);
    return true;
}

/* Returns whether it freed `bytes`. */
static bool evict_bytes(const struct image_store *store, const struct listing *listing,
                        int64_t bytes)
{
    for (size_t i = 0; i < listing->unused_count && bytes > 0; i++)
        if (evict(store, &listing->unused[i]))
            bytes -= listing->unused[i].bytes;
    return bytes <= 0;
}

bool image_evict_for_cache(const struct image_store *store, int64_t incoming, struct error *err)
{
    AUTO_LISTING struct listing listing = list_images(store);
    int64_t excess = listing.total_bytes + incoming - store->max_bytes;
    return (excess <= listing.unused_bytes && evict_bytes(store, &listing, excess)) ||
           error_set(err, ERROR_SYSTEM,
                     "its %lld bytes do not fit in image_cache_bytes (%lld) beside the images that "
                     "sandboxes are using: raise that setting, or retry later",
                     (long long)incoming, (long long)store->max_bytes);
}

/* The bytes that are missing for `needed` to fit. */
static bool measure_shortfall(const struct image_store *store, int64_t needed, int64_t *shortfall,
                              struct error *err)
{
    struct disk_space space;
    AUTO_FD int dir = open(store->path, O_PATH | O_CLOEXEC);
    if (dir < 0)
        return error_system(err, "opening %s", store->path);
    if (!disk_space_measure(&space, dir, err))
        return false;
    *shortfall = needed - disk_space_surplus(&space);
    return true;
}

bool image_evict_for_disk(const struct image_store *store, int64_t needed, struct error *err)
{
    int64_t shortfall = 0;
    if (!measure_shortfall(store, needed, &shortfall, err))
        return false;
    if (shortfall <= 0)
        return true;
    AUTO_LISTING struct listing listing = list_images(store);
    return evict_bytes(store, &listing, shortfall) ||
           error_set(err, ERROR_DISK_FULL,
                     "the image does not fit on the disk of state_dir, outside its reserve");
}

static void remove_if_abandoned(const struct image_store *store, const char *name)
{
    struct error err;
    AUTO_FREE char *path = path_join(store->path, name);
    AUTO_FD int lock = image_lock_dir(path, LOCK_EX);
    if (lock >= 0 && !fs_remove(AT_FDCWD, path, &err))
        log_warning("%s", err.message);
}

static void remove_if_stale(const struct image_store *store, int dir, const char *name)
{
    struct stat status;
    AUTO_JS json_object *record = image_read_json(dir, name);
    if (!image_store_has(store, js_str_or(record, "id", "")) &&
        fstatat(dir, name, &status, 0) == 0 && time(NULL) - status.st_mtime > MIN_STALE_RECORD_SEC)
        unlinkat(dir, name, 0);
}

void image_store_trim(const struct image_store *store)
{
    AUTO_LISTING struct listing listing = list_images(store);
    for (size_t i = 0; i < listing.names.count; i++) {
        const char *name = listing.names.items[i];
        if (text_starts(name, WORK_PREFIX))
            remove_if_abandoned(store, name);
        if (text_starts(name, RECORD_PREFIX))
            remove_if_stale(store, listing.dir, name);
    }
    struct error ignored;
    int64_t shortfall = 0;
    measure_shortfall(store, 0, &shortfall, &ignored);
    evict_bytes(store, &listing, MAX(listing.total_bytes - store->max_bytes, shortfall));
}
