#include "coord/scripts.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <string.h>

#include "lib/util/fault.h"
#include "lib/util/js.h"
#include "lib/util/text.h"

extern const char embedded_prelude_lua[], embedded_outcomes_lua[], embedded_asides_lua[],
    embedded_owners_lua[], embedded_epoch_lua[], embedded_queues_lua[], embedded_cancels_lua[];
#define X(name, file, ...) extern const char embedded_##file##_lua[];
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

#define DEFINITION "local function "

static struct buf sources[SCRIPT_COUNT];
static char ids[SCRIPT_COUNT][2 * SHA_DIGEST_LENGTH + 1];

static bool is_name_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_';
}

static bool mentions(const char *code, const char *name)
{
    for (const char *at = code; (at = strstr(at, name)); at++)
        if ((at == code || !is_name_byte(at[-1])) && !is_name_byte(at[strlen(name)]))
            return true;
    return false;
}

/* Adds the statements of a file, without its comment lines. A function is one statement. */
static void split(json_object *statements, const char *text)
{
    while (*text) {
        const char *end = text_starts(text, DEFINITION) ? strstr(text, "\nend\n") + 1 : text;
        int len = (int)(strchr(end, '\n') + 1 - text);
        if (!text_starts(text, "--"))
            js_pushf(statements, "%.*s", len, text);
        text += len;
    }
}

/* Redis makes a closure of each function on every run, so a script gets only those that it uses.
 * A function can use only earlier ones, and so one pass from the end finds them all. */
static void link_script(struct buf *out, const json_object *library, const char *text)
{
    AUTO_JS json_object *own = json_object_new_array();
    AUTO_BUF struct buf code = {0}; /* the script's own, and then what it needs of the library */
    split(own, text);
    for (size_t i = 0; i < js_len(own); i++)
        buf_add_text(&code, js_str_at(own, i));
    size_t own_len = code.len;

    AUTO_JS json_object *needed = json_object_new_array();
    for (size_t i = js_len(library); i-- > 0;) {
        const char *statement = js_str_at(library, i);
        const char *rest = text_starts(statement, DEFINITION) ? statement + strlen(DEFINITION) : "";
        AUTO_FREE char *name = mem_strndup(rest, strcspn(rest, "("));
        if (*name && !mentions(buf_text(&code), name))
            continue;
        buf_add_text(&code, statement);
        json_object_array_add(needed, json_object_get(js_at(library, i)));
    }
    for (size_t i = js_len(needed); i-- > 0;)
        buf_add_text(out, js_str_at(needed, i));
    buf_add(out, code.data, own_len);
}

static void link_all(void)
{
    const char *const files[] = {embedded_prelude_lua, embedded_outcomes_lua, embedded_asides_lua,
                                 embedded_owners_lua,  embedded_epoch_lua,    embedded_queues_lua,
                                 embedded_cancels_lua};
    AUTO_JS json_object *library = json_object_new_array();
    for (size_t i = 0; i < COUNT_OF(files); i++)
        split(library, files[i]);
    for (enum script script = 0; script < SCRIPT_COUNT; script++) {
        struct buf *source = &sources[script];
        buf_printf(source, "#!lua%s\nlocal LAYOUT, FENCING = '%d', %s\n", scripts[script].flags,
                   REDIS_LAYOUT, SWITCHED_OFF("fencing") ? "false" : "true");
        link_script(source, library, scripts[script].text);
        unsigned char sum[SHA_DIGEST_LENGTH];
        if (!EVP_Digest(source->data, source->len, sum, NULL, EVP_sha1(), NULL))
            abort();
        text_hex(ids[script], sum, sizeof sum);
    }
}

const char *script_id(enum script script)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, link_all);
    return ids[script];
}

void script_source(struct buf *out, enum script script)
{
    script_id(script);
    buf_add(out, sources[script].data, sources[script].len);
}

const char *script_name(enum script script)
{
    return scripts[script].name;
}
