/* Only a key itself finds its record, and only a sandbox's own token its key. The input is what a
 * client presents, and after a newline a damaged document of keys, which must crash nothing. */
#include "gateway/e2b/base/identity.h"
#include "lib/util/digest.h"
#include "lib/util/text.h"
#include "tests/fuzz/fuzz.h"

#define SANDBOX "0123456789abcdef0123456789abcdef"
#define OTHER_SANDBOX "fedcba9876543210fedcba9876543210"
#define SECRET "e2b_" SANDBOX SANDBOX

static void check_genuine(const char *guess)
{
    char id[KEY_ID_SIZE];
    struct digest digest = digest_of(bytes_of(SECRET));
    struct api_key key = {
        .id = key_id_of(SECRET, id), .tenant = "t", .digest = digest.text, .token_secret = "s"};
    AUTO_JS json_object *keys = json_object_new_object();
    js_set(keys, id, api_key_write(&key));
    bool is_token = text_equal(guess, e2b_token_of(&key, SANDBOX).text);
    bool is_other_token = text_equal(guess, e2b_token_of(&key, OTHER_SANDBOX).text);
    assert((keys_find(keys, guess) != NULL) == text_equal(guess, SECRET));
    assert((e2b_token_find_key(keys, guess, SANDBOX) != NULL) == is_token);
    assert((e2b_token_find_key(keys, guess, OTHER_SANDBOX) != NULL) == is_other_token);
    assert(!strstr(guess, SECRET) || key_is_within(guess));
    assert(!e2b_is_sandbox_id(guess) || strlen(guess) == strlen(SANDBOX));
}

/* A tenant's name becomes part of keys in Redis and the store. */
static void check_found(const json_object *record)
{
    struct api_key key = api_key_read(record);
    assert(!record || (key.tenant && text_is_word(key.tenant)));
}

void fuzz(struct bytes input)
{
    AUTO_FREE char *text = mem_strndup(input.data, input.len);
    char *document = text;
    const char *guess = strsep(&document, "\n");
    check_genuine(guess);
    AUTO_JS json_object *keys = document ? js_parse(bytes_of(document)) : NULL;
    check_found(keys_find(keys, guess));
    check_found(e2b_token_find_key(keys, guess, SANDBOX));
}
