#include <string.h>

#include "cli/doctor/doctor.h"
#include "lib/store/store.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

/* No tenant's name starts with a dot. */
#define TEST_DIR ".doctor"

static bool check_content(struct store *store, const char *key, const char *expected,
                          struct store_version *version, struct error *err)
{
    AUTO_BUF struct buf content = {0};
    if (!store_load(store, key, &content, version, err))
        return error_prefix(err, "reading");
    return text_equal(buf_text(&content), expected) ||
           error_set(err, ERROR_DAMAGED,
                     "it does not give back what was just written: use a store with read-after-"
                     "write consistency, and no cache in front of it");
}

static bool check_conflict(struct store *store, const char *key, const struct store_version *stale,
                           struct error *err)
{
    if (store_swap(store, key, bytes_of("stale"), stale, err))
        return error_set(err, ERROR_DAMAGED,
                         "it ignores the condition of a write, so skills could be lost: use a "
                         "store that honours If-Match and If-None-Match on PUT");
    return err->code == ERROR_CONFLICT || error_prefix(err, "writing conditionally");
}

static bool check_conditional_writes(struct store *store, const char *key, struct error *err)
{
    struct store_version absent = {0};
    struct store_version first;
    struct store_version second;
    return check_content(store, key, "first", &first, err) &&
           check_conflict(store, key, &absent, err) &&
           (store_swap(store, key, bytes_of("the second"), &first, err) ||
            error_prefix(err, "writing conditionally")) &&
           check_conflict(store, key, &first, err) &&
           check_content(store, key, "the second", &second, err);
}

static bool find_key(void *arg, const struct store_item *item, struct error *err)
{
    (void)err;
    const char **missing = arg;
    if (text_equal(item->key, *missing))
        *missing = NULL;
    return true;
}

static bool check_listed(struct store *store, const char *key, struct error *err)
{
    if (!store_list(store, TEST_DIR, find_key, &key, err))
        return error_prefix(err, "listing");
    return !key || error_set(err, ERROR_STORE_FAILED, "it does not list what was just written");
}

static bool test_store(struct store *store, struct error *err)
{
    char token[17];
    AUTO_FREE char *key = mem_printf(TEST_DIR "/%s", token_make(token, sizeof token));
    if (!store_swap(store, key, bytes_of("first"), &(struct store_version){0}, err))
        return error_prefix(err, "writing");
    bool ok = check_conditional_writes(store, key, err) && check_listed(store, key, err);

    struct error ignored;
    AUTO_FREE char *lock = mem_printf("%s.lock", key);
    if (!store->kind->is_remote)
        store_remove(store, lock, &ignored);
    if (!store_remove(store, key, ok ? err : &ignored) && ok)
        return error_prefix(err, "deleting");
    return ok;
}

void doctor_check_store(struct doctor *doctor)
{
    const struct config *config = doctor->config;
    struct error err;
    AUTO_STORE struct store *store = store_open(config, &err);
    if (store && test_store(store, &err))
        doctor_report(doctor, CHECK_OK, "store",
                      "%s can be written, also conditionally, read, listed and deleted from",
                      config->blobs);
    else if (!config->blobs || err.code == ERROR_DAMAGED || strstr(config->blobs, "://"))
        doctor_report(doctor, CHECK_FAILED, "store", "%s", err.message); /* it has a hint */
    else
        doctor_report(doctor, CHECK_FAILED, "store", "%s: %s", err.message,
                      err.code == ERROR_DISK_FULL
                          ? "make room on its disk"
                          : "let `blobs` name a directory that this user may write");
}
