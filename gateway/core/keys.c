#include "gateway/core/keys.h"

#include <stdio.h>
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/digest.h"
#include "lib/util/mac.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "lib/util/token.h"

#define DOCUMENT ".keys.json"
#define FORMAT 1
#define PREFIX "e2b_" /* some of E2B's SDKs refuse a key without it */
#define SECRET_DIGITS 64
#define MAX_KEYS 50000
#define MAX_CONFLICTS 50

bool key_is_secret(const char *text)
{
    return text_starts(text, PREFIX) && strlen(text) == strlen(PREFIX) + SECRET_DIGITS;
}

bool key_is_within(const char *text)
{
    for (const char *at = text; (at = strstr(at, PREFIX)); at++)
        if (strspn(at + strlen(PREFIX), "0123456789abcdef") >= SECRET_DIGITS)
            return true;
    return false;
}

const char *key_id_of(const char *secret, char id[KEY_ID_SIZE])
{
    snprintf(id, KEY_ID_SIZE, "%.16s", digest_hex(digest_of(bytes_of(secret)).text));
    return id;
}

static json_object *load(struct store *store, struct store_version *version, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    if (!store_load(store, DOCUMENT, &text, version, err)) {
        error_prefix(err, "reading the API keys");
        return NULL;
    }
    if (!*version->text)
        return json_object_new_object();
    AUTO_JS json_object *document = js_parse(buf_bytes(&text));
    json_object *keys = js_get(document, "keys");
    if (js_int(document, "format", 0) > FORMAT)
        error_set(err, ERROR_STORE_FAILED, "a later release wrote " DOCUMENT ": upgrade this one");
    else if (!json_object_is_type(keys, json_type_object))
        error_set(err, ERROR_STORE_FAILED,
                  DOCUMENT " in the blob store is damaged: restore it, or remove it and create the "
                           "keys anew");
    else
        return json_object_get(keys);
    return NULL;
}

json_object *keys_load(struct store *store, struct error *err)
{
    struct store_version version;
    return load(store, &version, err);
}

json_object *keys_find(const json_object *keys, const char *secret)
{
    char id[KEY_ID_SIZE];
    json_object *record = js_get(keys, key_id_of(secret, id));
    struct api_key key = api_key_read(record);
    struct digest digest = digest_of(bytes_of(secret));
    bool matches = secret_equal(digest.text, key.digest);
    return matches && key.tenant && text_is_word(key.tenant) ? record : NULL;
}

/* `edit` returns whether it has changed them. It may fail instead, by setting the error. */
static bool update(struct store *store, bool (*edit)(void *arg, json_object *keys, struct error *),
                   void *arg, struct error *err)
{
    for (int conflicts = 0; conflicts < MAX_CONFLICTS; conflicts++) {
        struct store_version version;
        AUTO_JS json_object *keys = load(store, &version, err);
        if (!keys)
            return false;
        err->code = ERROR_NONE;
        if (!edit(arg, keys, err))
            return !err->code;
        AUTO_JS json_object *document = json_object_new_object();
        js_set_int(document, "format", FORMAT);
        js_set(document, "keys", STEAL(keys));
        if (store_swap(store, DOCUMENT, js_text(document), &version, err))
            return true;
        if (err->code != ERROR_CONFLICT)
            break;
        clock_sleep_ms((int64_t)(token_number() % 20));
    }
    return error_prefix(err, "writing the API keys");
}

static bool add_key(void *arg, json_object *keys, struct error *err)
{
    const struct api_key *key = arg;
    if (js_len(keys) >= MAX_KEYS)
        return error_set(err, ERROR_QUOTA_EXCEEDED, "there are %d keys: revoke some", MAX_KEYS);
    js_set(keys, key->id, api_key_write(key));
    return true;
}

char *keys_create(struct store *store, const struct api_key *wanted, struct error *err)
{
    char digits[SECRET_DIGITS + 1];
    char id[KEY_ID_SIZE];
    char time[TIMESTAMP_SIZE];
    AUTO_FREE char *secret = mem_printf(PREFIX "%s", token_make(digits, sizeof digits));
    struct digest digest = digest_of(bytes_of(secret));
    struct api_key key = *wanted;
    key.id = key_id_of(secret, id);
    key.created_at = timestamp_format(time, clock_wall_ms());
    key.digest = digest.text;
    key.token_secret = token_make(digits, sizeof digits);
    return update(store, add_key, &key, err) ? STEAL(secret) : NULL;
}

struct removal {
    const char *id;
    const char *tenant;
    size_t count;
};

static bool remove_keys(void *arg, json_object *keys, struct error *err)
{
    (void)err;
    struct removal *removal = arg;
    size_t before = js_len(keys);
    JS_EACH (key, keys)
        if (removal->id ? text_equal(key.key, removal->id)
                        : text_equal(api_key_read(key.value).tenant, removal->tenant))
            js_remove(keys, key.key);
    removal->count = before - js_len(keys);
    return removal->count;
}

bool keys_remove(struct store *store, const char *id, const char *tenant, size_t *count,
                 struct error *err)
{
    struct removal removal = {id, tenant};
    bool is_done = update(store, remove_keys, &removal, err);
    *count = removal.count;
    return is_done;
}
