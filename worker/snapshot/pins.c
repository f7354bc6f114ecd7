#include "worker/snapshot/pins.h"

#include <string.h>

#include "lib/util/text.h"
#include "lib/util/token.h"
#include "worker/snapshot/names.h"

#define PIN_TOKEN_DIGITS 16
#define PIN_SUFFIX ".json"

char *pin_create(const struct repo *repo, const struct snapshot *snapshot,
                 struct pack_id destination, struct error *err)
{
    char token[PIN_TOKEN_DIGITS + 1];
    struct snapshot_id id = snapshot_id_of(destination);
    AUTO_FREE char *key =
        mem_printf("%s/" BLOB_DIR_PINS "/%s-%s" PIN_SUFFIX, repo->tenant,
                   id.text + strlen(SNAPSHOT_ID_PREFIX), token_make(token, sizeof token));
    AUTO_JS json_object *header = snapshot_detached_header(snapshot);
    return store_create(repo->store, key, js_text(header), err) ? STEAL(key) : NULL;
}

bool pin_destination_of_key(const char *key, struct pack_id *destination)
{
    const char *rest = key + strcspn(key, "/");
    if (!text_starts(rest, "/" BLOB_DIR_PINS "/"))
        return false;
    const char *file = rest + strlen("/" BLOB_DIR_PINS "/");
    const char *dash = strrchr(file, '-');
    if (!dash || strspn(dash + 1, "0123456789abcdef") != PIN_TOKEN_DIGITS ||
        !text_equal(dash + 1 + PIN_TOKEN_DIGITS, PIN_SUFFIX))
        return false;
    AUTO_FREE char *id = mem_printf(SNAPSHOT_ID_PREFIX "%.*s", (int)(dash - file), file);
    return snapshot_id_parse(id, destination);
}
