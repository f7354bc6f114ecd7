#include "worker/snapshot/horizon.h"

#include "lib/util/message.h"

#define HORIZON_FORMAT 1
#define MAX_TRIES 8

#define HORIZON(F) F(INTEGER, format) F(INTEGER, expired_before_ms)
MESSAGE(horizon_file, HORIZON)

static char *horizon_key(const struct repo *repo)
{
    return mem_printf("%s/" HORIZON_FILE, repo->tenant);
}

static bool load(const struct repo *repo, int64_t *ms, struct store_version *version,
                 struct error *err)
{
    AUTO_FREE char *key = horizon_key(repo);
    AUTO_BUF struct buf text = {0};
    *ms = 0;
    if (!store_load(repo->store, key, &text, version, err))
        return false;
    if (!*version->text)
        return true;
    AUTO_JS json_object *object = js_parse(buf_bytes(&text));
    struct horizon_file horizon = horizon_file_read(object);
    if (horizon.format > HORIZON_FORMAT)
        return error_set(err, ERROR_STORE_FAILED,
                         "%s is of a later version of boxfleet: upgrade this one", key);
    if (horizon.format != HORIZON_FORMAT)
        return error_set(err, ERROR_DAMAGED,
                         "%s is damaged: restore it from a backup, or remove it", key);
    *ms = horizon.expired_before_ms;
    return true;
}

bool horizon_read(const struct repo *repo, int64_t *ms, struct error *err)
{
    struct store_version version;
    return load(repo, ms, &version, err);
}

bool horizon_advance(const struct repo *repo, int64_t ms, struct error *err)
{
    AUTO_FREE char *key = horizon_key(repo);
    AUTO_JS json_object *object = horizon_file_write(
        &(struct horizon_file){.format = HORIZON_FORMAT, .expired_before_ms = ms});
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        int64_t present_ms;
        struct store_version version;
        if (!load(repo, &present_ms, &version, err))
            return false;
        if (present_ms >= ms || store_swap(repo->store, key, js_text(object), &version, err))
            return true;
        if (err->code != ERROR_CONFLICT)
            return false;
    }
    return error_set(err, ERROR_STORE_FAILED, "other processes keep writing %s", key);
}
