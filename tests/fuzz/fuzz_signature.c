/* A file's URL is accepted only with the path, operation, user and expiry that were signed. The
 * input has a line for each of the signature, the path, the user and the expiry. */
#include "gateway/e2b/files/signature.h"
#include "lib/util/text.h"
#include "tests/fuzz/fuzz.h"

#define SANDBOX "0123456789abcdef0123456789abcdef"
#define NOW_SEC 1000

static const char *next_line(char **rest)
{
    const char *line = strsep(rest, "\n");
    return line ? line : "";
}

static bool is_accepted(const struct signed_url *url)
{
    struct api_key key = {.id = "0123456789abcdef", .tenant = "t", .token_secret = "s"};
    AUTO_JS json_object *keys = json_object_new_object();
    AUTO_JS json_object *ids = json_object_new_object();
    js_set(keys, key.id, api_key_write(&key));
    js_push_str(js_array(ids, "t"), SANDBOX);
    CLEANUP(signature_free) struct signature signature;
    if (signature_read(&signature, url, NOW_SEC))
        return false;
    signatures_match((struct signature *[]){&signature}, 1, keys, ids);
    return text_equal(signature.sandbox_id, SANDBOX);
}

/* seeds.py signs one URL. */
void fuzz(struct bytes input)
{
    AUTO_FREE char *text = mem_strndup(input.data, input.len);
    char *rest = text;
    struct signed_url url = {.operation = "read"};
    url.signature = next_line(&rest);
    url.path = next_line(&rest);
    url.user = next_line(&rest);
    url.expiry = next_line(&rest);
    if (is_accepted(&url))
        assert(text_equal(url.path, "/a:write:b") && text_equal(url.user, "u") &&
               text_equal(url.expiry, "2000"));
    url.operation = "write";
    assert(!is_accepted(&url));
}
