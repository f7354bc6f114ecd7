/* boxfleet tenant
 *
 * A deletion suspends the tenant first and resumes it last, and each step between is idempotent.
 * An interrupted deletion therefore leaves the tenant suspended, and a second run completes it. */
#include "cli/client/admin.h"
#include "cli/common/output.h"
#include "gateway/core/keys.h"
#include "lib/config/fleets.h"
#include "lib/store/store.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "worker/backend/instances.h"

#define MAX_ROUNDS 3

struct deletion {
    struct admin *admin;
    struct store *store;
    const char *tenant;
    int64_t objects;
    int64_t bytes;

    /* The state of one close_sessions call. */
    char token[17];
    int64_t open;
    struct error failure;
};

static bool call_script(struct admin *admin, const char *tenant, enum tenant_op op,
                        struct tenant_reply *reply, struct error *err)
{
    struct tenant_args args = {.tenant = tenant, .op = op, .cursor = reply->cursor};
    return admin_call(admin, script_tenant_into(&args, reply), err);
}

static bool run_step(struct deletion *self, enum tenant_op op, struct error *err)
{
    AUTO_REPLY struct tenant_reply reply = {0};
    return call_script(self->admin, self->tenant, op, &reply, err);
}

/* A session without a worker, sandbox or job exists only in the store and Redis: skip it. */
static bool close_session(void *arg, json_object *row, struct error *err)
{
    struct deletion *self = arg;
    if (!js_get(row, "worker") && !js_get(row, "sandbox") && !js_int(row, "queued", 0))
        return true;
    AUTO_REPLY struct session_kill_reply reply = {0};
    if (!admin_kill_session(self->admin, self->tenant, js_str(row, "session"), "close", self->token,
                            &reply, err))
        return false;
    self->open++;
    if (!admin_check_outcome(&reply, &self->failure))
        error_prefix(&self->failure, "closing session %s", js_str(row, "session"));
    return true;
}

/* Repeats until no session is open or one fails to close. A scan can miss a session that is used
 * while it runs, so it takes two empty scans in a row. */
static bool close_sessions(struct deletion *self, struct error *err)
{
    token_make(self->token, sizeof self->token);
    self->failure.code = ERROR_NONE;
    for (int empty_scans = 0; empty_scans < 2 && !self->failure.code;) {
        self->open = 0;
        if (!admin_each_session(self->admin, self->tenant, close_session, self, err))
            return false;
        empty_scans = self->open ? 0 : empty_scans + 1;
        AUTO_FREE char *what = mem_printf("the tenant still has %lld open session%s",
                                          (long long)self->open, text_plural(self->open));
        if (self->open && !admin_wait(self->admin, what, err))
            return false;
    }
    return true;
}

static bool remove_object(void *arg, const struct store_item *item, struct error *err)
{
    struct deletion *self = arg;
    self->objects++;
    self->bytes += item->size;
    return store_remove(self->store, item->key, err);
}

/* A session usually fails to close because of the store: a damaged session record or catalog, or a
 * full disk. So empty the store after a failure too, and then retry. */
static bool empty_store(struct deletion *self, struct error *err)
{
    for (int round = 0; round < MAX_ROUNDS; round++) {
        if (!close_sessions(self, err) ||
            !store_list(self->store, self->tenant, remove_object, self, err) ||
            !run_step(self, TENANT_DROP_CATALOG, err))
            return false;
        if (!self->failure.code)
            return store_prune(self->store, self->tenant, err);
    }
    *err = self->failure;
    return false;
}

static bool erase_keys(struct deletion *self, struct error *err)
{
    AUTO_REPLY struct tenant_reply reply = {.cursor = "0"};
    bool is_done = false;
    while (!is_done) {
        int64_t generation = redis_generation(self->admin->redis);
        if (!call_script(self->admin, self->tenant, TENANT_ERASE, &reply, err))
            return false;
        if (generation == redis_generation(self->admin->redis))
            is_done = text_equal(reply.cursor, "0");
        else /* a cursor means nothing to another server */
            reply.cursor = "0";
    }
    return run_step(self, TENANT_REMOVE, err);
}

/* With the wrong store the deletion would succeed, and the real one would restore the data. */
static bool check_fleet_store(struct store *store, const struct config *config, struct error *err)
{
    int64_t modified_ms;
    if (config->fleet || store_modified(store, MARK_KEY, &modified_ms, err))
        return true;
    if (err->code == ERROR_NOT_FOUND)
        error_set(err, ERROR_NOT_FOUND,
                  "no worker has used this blob store, as it has no " MARK_KEY
                  ": check the settings \"blobs\" and \"fleet\"");
    return false;
}

/* Among several fleets, a tenant that has moved has data in two. */
static char *describe_place(const struct config *config)
{
    return fleets_count(config) == 1
               ? mem_strdup("")
               : mem_printf(" from the fleet %s (%s)", fleet_name(config), config->blobs);
}

static bool delete_tenant(struct admin *admin, const struct config *config, const char *tenant,
                          struct error *err)
{
    AUTO_STORE struct store *store = store_open(config, err);
    struct deletion self = {admin, store, tenant};
    if (!store || !check_fleet_store(store, config, err) || !run_step(&self, TENANT_SUSPEND, err))
        return false;
    size_t revoked;
    if (!keys_remove(store, NULL, tenant, &revoked, err) || !admin_await_keys(admin, err) ||
        !empty_store(&self, err) || !erase_keys(&self, err))
        return error_prefix(err, "tenant %s stays suspended until this command is repeated",
                            tenant);
    AUTO_FREE char *place = describe_place(config);
    print_line("Tenant %s is deleted%s, with %lld object%s of %lld bytes.", tenant, place,
               (long long)self.objects, text_plural(self.objects), (long long)self.bytes);
    return true;
}

static bool set_suspended(struct admin *admin, const char *tenant, bool suspends, struct error *err)
{
    AUTO_REPLY struct tenant_reply reply = {0};
    if (!call_script(admin, tenant, suspends ? TENANT_SUSPEND : TENANT_RESUME, &reply, err))
        return false;
    if (suspends)
        print_line("Tenant %s %s suspended.", tenant, reply.changed ? "is" : "was already");
    else
        print_line("Tenant %s %s.", tenant, reply.changed ? "is resumed" : "was not suspended");
    return true;
}

int command_tenant(struct invocation *call, struct error *err)
{
    const char *verb = js_str_at(call->words, 0);
    const char *tenant = js_str_at(call->words, 1);
    bool deletes = text_equal(verb, "delete");
    if (js_len(call->words) != 2 ||
        !text_in(verb, (const char *[]){"suspend", "resume", "delete", NULL}))
        return usage_error(err, "tenant takes \"suspend\", \"resume\" or \"delete\", and one name");
    if (!text_is_word(tenant))
        return usage_error(err, "a tenant's name is 1 to 64 of A-Z, a-z, 0-9, _ . and -, starting "
                                "with a letter or digit");
    fleets_choose_by_tenant(&call->config, tenant);
    AUTO_FREE char *place = describe_place(&call->config);
    if (deletes && !js_bool(call->options, "yes"))
        return usage_error(err,
                           "this removes the workspaces, snapshots, skills, blobs and keys of "
                           "tenant %s%s for good: "
                           "add --yes to go on",
                           tenant, place);
    if (!deletes && !fleet_check_tenant(&call->config, tenant, err))
        return EXIT_FAILURE;
    AUTO_ADMIN struct admin admin = {0};
    bool done =
        admin_open(&admin, call, deletes ? 5 * ADMIN_TIMEOUT_SEC : ADMIN_TIMEOUT_SEC, err) &&
        (deletes ? delete_tenant(&admin, &call->config, tenant, err)
                 : set_suspended(&admin, tenant, text_equal(verb, "suspend"), err));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
