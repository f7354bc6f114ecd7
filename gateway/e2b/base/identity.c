#include "gateway/e2b/base/identity.h"

#include <stdio.h>
#include <string.h>

#include "lib/util/digest.h"
#include "lib/util/text.h"

bool e2b_is_sandbox_id(const char *text)
{
    return text && strspn(text, "0123456789abcdef") == EXPOSURE_ID_DIGITS &&
           !text[EXPOSURE_ID_DIGITS];
}

struct e2b_session_name e2b_session_of(const char *sandbox_id)
{
    struct e2b_session_name name;
    struct digest digest = digest_of(bytes_of(sandbox_id));
    snprintf(name.text, sizeof name.text, E2B_SESSION_PREFIX "%.24s", digest_hex(digest.text));
    return name;
}

struct e2b_token e2b_token_of(const struct api_key *key, const char *sandbox_id)
{
    struct e2b_token token;
    snprintf(token.text, sizeof token.text, "%.16s%s", key->id,
             mac_of(key->token_secret, "sandbox %s", sandbox_id).text);
    return token;
}

json_object *e2b_token_find_key(const json_object *keys, const char *token, const char *sandbox_id)
{
    char id[KEY_ID_SIZE];
    snprintf(id, sizeof id, "%.16s", token ? token : "");
    json_object *record = js_get(keys, id);
    struct api_key key = api_key_read(record);
    bool is_whole = key.id && key.tenant && text_is_word(key.tenant) && key.token_secret;
    return is_whole && secret_equal(e2b_token_of(&key, sandbox_id).text, token) ? record : NULL;
}
