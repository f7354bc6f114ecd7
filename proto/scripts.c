#include "proto/scripts.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <pthread.h>

#include "proto/text.h"

extern const char embedded_prelude_lua[];
#define X(name, file, flags) extern const char embedded_##file##_lua[];
SCRIPT_LIST(X)
#undef X

static const struct {
    const char *name;
    const char *text;
    const char *flags;
} scripts[] = {
#define X(name, file, flags) {#file, embedded_##file##_lua, flags},
    SCRIPT_LIST(X)
#undef X
};

static char ids[SCRIPT_COUNT][2 * SHA_DIGEST_LENGTH + 1];

void script_source(struct buf *out, enum script script)
{
    buf_printf(out, "#!lua%s\n%s%s", scripts[script].flags, embedded_prelude_lua,
               scripts[script].text);
}

static void compute_ids(void)
{
    for (enum script script = 0; script < SCRIPT_COUNT; script++) {
        AUTO_BUF struct buf source = {0};
        unsigned char sum[SHA_DIGEST_LENGTH];
        script_source(&source, script);
        if (!EVP_Digest(source.data, source.len, sum, NULL, EVP_sha1(), NULL))
            abort();
        text_hex(ids[script], sum, sizeof sum);
    }
}

const char *script_id(enum script script)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compute_ids);
    return ids[script];
}

const char *script_name(enum script script)
{
    return scripts[script].name;
}
