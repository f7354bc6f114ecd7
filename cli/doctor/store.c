#include <string.h>

#include "cli/doctor/doctor.h"
#include "lib/config/fleets.h"
#include "lib/store/conditions.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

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
    if (!store_list(store, STORE_PROBES, find_key, &key, err))
        return error_prefix(err, "listing");
    return !key || error_set(err, ERROR_STORE_FAILED, "it does not list what was just written");
}

static bool test_store(struct store *store, struct error *err)
{
    char token[17];
    AUTO_FREE char *key = mem_printf(STORE_PROBES "/%s", token_make(token, sizeof token));
    bool is_written;
    bool ok = conditions_test(store, key, &is_written, err) && check_listed(store, key, err);
    if (!is_written)
        return false;

    struct error ignored;
    AUTO_FREE char *lock = mem_printf("%s.lock", key);
    if (!store->kind->is_remote)
        store_remove(store, lock, &ignored);
    if (!store_remove(store, key, ok ? err : &ignored) && ok)
        return error_prefix(err, "deleting");
    return ok;
}

static bool stop_at_first(void *has_objects, const struct store_item *item, struct error *err)
{
    (void)item;
    *(bool *)has_objects = true;
    return error_set(err, ERROR_CANCELLED, "one is enough");
}

/* Their sessions would start empty in the fleet that now has them. */
static void check_moved_tenants(struct doctor *doctor, struct store *store)
{
    const struct config *config = doctor->config;
    AUTO_JS json_object *tenants = fleets_listed_tenants(config);
    for (size_t i = 0; i < js_len(tenants); i++) {
        const char *tenant = js_str_at(tenants, i);
        bool has_objects = false;
        struct error ignored;
        if (!fleet_has_tenant(config, tenant))
            store_list(store, tenant, stop_at_first, &has_objects, &ignored);
        if (has_objects)
            doctor_report(doctor, CHECK_WARNING, "store tenants",
                          "it has data of %s, which the fleet %s serves and does not see: finish "
                          "moving the tenant, as docs/fleets.md describes",
                          tenant, fleet_name(fleets_of_tenant(config, tenant)));
    }
}

void doctor_check_store(struct doctor *doctor)
{
    const struct config *config = doctor->config;
    struct error err;
    AUTO_STORE struct store *store = store_open(config, &err);
    bool is_usable = store && test_store(store, &err);
    if (is_usable)
        doctor_report(doctor, CHECK_OK, "store",
                      "%s can be written, also conditionally, read, listed and deleted from%s%s",
                      config->blobs, store->login ? ", with the key from " : "",
                      store->login ? store->login : "");
    else if (!config->blobs || err.code == ERROR_DAMAGED || strstr(config->blobs, "://"))
        doctor_report(doctor, CHECK_FAILED, "store", "%s", err.message); /* it has a hint */
    else
        doctor_report(doctor, CHECK_FAILED, "store", "%s: %s", err.message,
                      err.code == ERROR_DISK_FULL
                          ? "make room on its disk"
                          : "let `blobs` name a directory that this user may write");
    if (is_usable)
        check_moved_tenants(doctor, store);
}
