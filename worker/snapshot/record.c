#include "worker/snapshot/record.h"

#include <string.h>

#include "lib/util/digest.h"
#include "lib/util/text.h"

static char *session_object_key(const char *blob_dir, const char *session, const char *suffix)
{
    int len = (int)strcspn(session, ":");
    return mem_printf("%.*s/%s/%s%s", len, session, blob_dir,
                      digest_hex(digest_of(bytes_of(session + len + 1)).text), suffix);
}

char *record_key(const char *session)
{
    return session_object_key(BLOB_DIR_SESSIONS, session, ".json");
}

char *record_checkpoint_key(const char *session, const json_object *checkpoint)
{
    const char *token = checkpoint_read(checkpoint).token;
    AUTO_FREE char *suffix = mem_printf("-%s.tar.zst", token && text_is_word(token) ? token : "");
    return session_object_key(BLOB_DIR_CHECKPOINTS, session, suffix);
}

bool record_is_key(const char *key)
{
    const char *slash = strchr(key, '/');
    return slash && text_starts(slash, "/" BLOB_DIR_SESSIONS "/") && text_ends(slash, ".json");
}

uint64_t record_log(const struct session_record *record)
{
    return record->log ? strtoull(record->log, NULL, 16) : 0;
}

json_object *record_read(struct store *store, const char *key, struct store_version *version,
                         struct error *err)
{
    AUTO_BUF struct buf text = {0};
    if (!store_load(store, key, &text, version, err))
        return NULL;
    AUTO_JS json_object *record =
        *version->text ? js_parse(buf_bytes(&text)) : json_object_new_object();
    int64_t format = session_record_read(record).format;
    if (!*version->text || (format >= 1 && format <= RECORD_FORMAT))
        return STEAL(record);
    if (format > RECORD_FORMAT)
        error_set(err, ERROR_STORE_FAILED,
                  "%s is of a later version of boxfleet: upgrade this worker", key);
    else
        error_set(err, ERROR_STORE_FAILED,
                  "the session's record %s is damaged: restore it from a backup, or remove it to "
                  "start the session over",
                  key);
    return NULL;
}
