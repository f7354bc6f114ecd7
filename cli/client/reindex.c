#include "cli/client/reindex.h"

#include <string.h>

#include "cli/client/job_client.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"
#include "worker/snapshot/record.h"

#define POLL_MS 200
#define MAX_PENDING 64

struct reindexing {
    const struct invocation *call;
    struct store *store;
    struct client *client; /* NULL until there is a record */
    size_t found;
    size_t failed;
};

static bool await_results(struct reindexing *self, size_t max_pending, struct error *err)
{
    while (self->client && client_pending(self->client) > max_pending) {
        if (!client_check_wait(self->client, err))
            return false;
        AUTO_JS json_object *result = client_next(self->client, -1, POLL_MS);
        struct error why;
        if (!result)
            continue;
        if (result_check(result, &why)) {
            self->found++;
        } else if (why.code != ERROR_SESSION_NOT_FOUND) {
            log_warning("session %s: %s", js_str_or(result, "session", ""), why.message);
            self->failed++;
        }
    }
    return true;
}

static bool on_object(void *arg, const struct store_item *item, struct error *err)
{
    struct reindexing *self = arg;
    const char *slash = strchr(item->key, '/');
    if (!slash || !text_starts(slash, "/" BLOB_DIR_SESSIONS "/") || !text_ends(slash, ".json"))
        return true;
    struct store_version version;
    struct error why;
    AUTO_JS json_object *record = record_read(self->store, item->key, &version, &why);
    if (!record) {
        log_warning("%s", why.message);
        self->failed++;
    }
    const char *session = session_record_read(record).session;
    if (!session)
        return true;
    if (!self->client && !(self->client = client_open(self->call, err)))
        return false;
    AUTO_JS json_object *job = client_new_job(self->client, "session", "status");
    js_set_bytes(job, "tenant", (struct bytes){item->key, (size_t)(slash - item->key)});
    js_set_str(job, "session", session);
    js_set_bool(job, "must_exist", true);
    client_send_job(self->client, job, false);
    return await_results(self, MAX_PENDING, err);
}

bool reindex_sessions(const struct invocation *call, size_t *count, struct error *err)
{
    AUTO_STORE struct store *store = store_open(&call->config, err);
    struct reindexing self = {.call = call, .store = store};
    bool is_done =
        store && store_list(store, "", on_object, &self, err) && await_results(&self, 0, err);
    client_cleanup(&self.client);
    *count = self.found;
    return is_done &&
           (!self.failed || error_set(err, ERROR_SYSTEM, "%zu session%s could not be listed",
                                      self.failed, text_plural((int64_t)self.failed)));
}
