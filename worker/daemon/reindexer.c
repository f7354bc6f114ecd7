#include "worker/daemon/reindexer.h"

#include <stdio.h>
#include <string.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/session/session.h"

#define RETRY_MS 30000 /* after a failure */

static bool run_script(struct reindexer *self, struct reindex_args args, struct error *err)
{
    args.epoch = self->epoch;
    args.lock_ms = (int64_t)(self->services->config->lease_sec * 1000);
    self->renew_ms = clock_ms() + args.lock_ms / 3;
    AUTO_REPLY struct reindex_reply reply = {0};
    if (!script_wait(self->services->redis, script_reindex_into(&args, &reply), err))
        return false;
    self->is_done = reply.verdict == SCRIPT_REFUSED || (args.is_last && reply.verdict == SCRIPT_OK);
    return reply.verdict == SCRIPT_OK ||
           error_set(err, ERROR_CANCELLED, "it is not this worker's turn");
}

/* A damaged record is left out. The session's next job reports it. */
static bool index_record(struct reindexer *self, const struct store_item *item, struct error *err)
{
    struct store_version version = {0};
    AUTO_JS json_object *object = record_read(self->services->store, item->key, &version, err);
    if (!object && !*version.text)
        return false;
    struct session_record record = session_record_read(object);
    if (!record.session || record.expires_ms < clock_wall_ms())
        return true;
    int tenant_len = (int)strcspn(item->key, "/");
    AUTO_FREE char *session = mem_printf("%.*s:%s", tenant_len, item->key, record.session);
    AUTO_JS json_object *fields = sessions_copy_record(self->services->config, &record);
    return run_script(self,
                      (struct reindex_args){
                          .session = session, .fields = fields, .written_ms = item->modified_ms},
                      err);
}

static bool on_object(void *arg, const struct store_item *item, struct error *err)
{
    struct reindexer *self = arg;
    if (self->is_stopping)
        return error_set(err, ERROR_CANCELLED, "the worker is stopping");
    if (clock_ms() >= self->renew_ms && !run_script(self, (struct reindex_args){0}, err))
        return false;
    return !record_is_key(item->key) || index_record(self, item, err);
}

static void reindex(void *arg)
{
    struct reindexer *self = arg;
    struct error err;
    if ((run_script(self, (struct reindex_args){0}, &err) &&
         store_list(self->services->store, "", on_object, self, &err) &&
         run_script(self, (struct reindex_args){.is_last = true}, &err)) ||
        err.code == ERROR_CANCELLED)
        return;
    log_warning("listing the blob store's sessions in Redis: %s", err.message);
    self->retry_ms = clock_ms() + RETRY_MS;
}

static void on_reindexed(void *arg)
{
    ((struct reindexer *)arg)->is_busy = false;
}

void reindexer_tick(struct reindexer *self, const char *epoch)
{
    if (self->is_busy || self->is_stopping || clock_ms() < self->retry_ms ||
        (self->is_done && text_equal(self->epoch, epoch)))
        return;
    snprintf(self->epoch, sizeof self->epoch, "%s", epoch);
    self->is_done = false;
    self->is_busy = true;
    pool_run(self->services->pool, reindex, on_reindexed, self);
}

bool reindexer_stop(struct reindexer *self)
{
    self->is_stopping = true;
    return !self->is_busy;
}
