#include "gateway/e2b/interpreter/contexts.h"

#include <string.h>

#include "gateway/e2b/base/jobs.h"
#include "lib/util/clock.h"
#include "lib/util/js_strict.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "proto/paths.h"

/* Each file there is named by a context's id, and is one line: a context_record. */
#define RECORDS WORKSPACE "/.e2b-contexts"
#define MAX_RECORDS "1000"
#define MAX_CWD_BYTES 256
#define MAX_LIST_BYTES (512 * KIB)
#define EXIT_NO_ROOM 9

#define CONTEXT_RECORD(F) F(TEXT, id) F(TEXT, language) F(TEXT, cwd)
MESSAGE(context_record, CONTEXT_RECORD)

/* They get an id as $1. Those that describe contexts print the user's home first. */
static const char create_script[] =
    "echo ~ && mkdir -p " RECORDS " && cd " RECORDS " && id=$1 && set -- * && "
    "{ [ $# -lt " MAX_RECORDS " ] || exit 9; } && cat >.$id && mv .$id $id";
static const char list_script[] = "echo ~; cat " RECORDS "/* 2>/dev/null; true";
static const char read_script[] = "[ ! -e " RECORDS "/$1 ] || cat " RECORDS "/$1";
static const char remove_script[] = "rm -f " RECORDS "/$1";

static const char *const languages[] = {
    [LANGUAGE_PYTHON] = "python", [LANGUAGE_BASH] = "bash", NULL};

static struct code_context default_of(size_t language)
{
    return (struct code_context){languages[language], (enum code_language)language, "~"};
}

bool code_context_default(struct e2b_call *call, const char *language, struct code_context *context)
{
    for (size_t i = 0; languages[i]; i++)
        if (!language || !*language || strcasecmp(language, languages[i]) == 0) {
            *context = default_of(i);
            return true;
        }
    e2b_refuse(call, HTTP_NOT_IMPLEMENTED,
               "the language %s is not supported: cells are python or bash, which can run "
               "another language's program",
               text_is_word(language) ? language : "?");
    return false;
}

json_object *code_context_job(const struct e2b_call *call, const struct code_context *context,
                              const char *code)
{
    bool is_python = context->language == LANGUAGE_PYTHON;
    json_object *job = e2b_job(call, is_python ? "code" : "exec", NULL);
    js_set_str(job, is_python ? "code" : "command", is_python || *code ? code : ":");
    js_set_str(job, "context", context->id);
    js_set_str(job, "start_dir", context->cwd);
    js_set_bool(job, "parallel", true);
    if (is_python)
        js_set_bool(job, "json_outputs", true);
    return job;
}

static json_object *script_job(const struct e2b_call *call, const char *script, const char *id)
{
    json_object *job = e2b_job(call, "exec", NULL);
    const char *words[] = {"sh", "-c", script, "sh", id};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        js_push_str(js_array(job, "argv"), words[i]);
    js_set_bool(job, "parallel", true);
    return job;
}

/* False if it has refused the call. */
static bool check_script(struct e2b_call *call, const json_object *result)
{
    if (!e2b_check(call, result))
        return false;
    if (js_int(result, "exit_code", -1) == EXIT_NO_ROOM)
        e2b_refuse(call, HTTP_TOO_MANY_REQUESTS,
                   "the sandbox has " MAX_RECORDS " contexts: remove some");
    else if (!js_bool(result, "ok") || js_bool(result, "stdout_truncated"))
        e2b_refuse(call, HTTP_INTERNAL_ERROR, "cannot use the contexts in " RECORDS ": %s",
                   js_bool(result, "ok") ? "they are too large" : js_str_or(result, "stderr", ""));
    else
        return true;
    return false;
}

/* The sandbox can write anything to its files. Returns what `context` borrows from, or NULL. */
static json_object *parse_record(struct bytes line, struct code_context *context)
{
    struct error ignored;
    AUTO_JS json_object *parsed = js_parse_strict(line, &ignored);
    struct context_record record = context_record_read(parsed);
    if (!record.id || !record.cwd || !record.language || !text_is_word(record.id) ||
        !text_in(record.language, languages))
        return NULL;
    *context = default_of(text_index(record.language, languages));
    context->id = record.id;
    context->cwd = record.cwd;
    return STEAL(parsed);
}

static json_object *record_of(const struct code_context *context)
{
    return context_record_write(&(struct context_record){
        .id = context->id, .language = languages[context->language], .cwd = context->cwd});
}

static json_object *describe(struct code_context context, const char *home)
{
    const char *in_home = path_below(context.cwd, "~");
    AUTO_FREE char *cwd = in_home && home ? path_resolve(home, in_home) : NULL;
    context.cwd = cwd ? cwd : context.cwd;
    return record_of(&context);
}

static struct bytes take_line(const char **text)
{
    struct bytes line = {*text, strcspn(*text, "\n")};
    *text += line.len + (line.data[line.len] == '\n');
    return line;
}

/* NULL if it is long, as the sandbox chooses it and a list repeats it for each context. */
static char *take_home(const char **text)
{
    struct bytes line = take_line(text);
    return line.len <= MAX_CWD_BYTES ? mem_strndup(line.data, line.len) : NULL;
}

static void refuse_unknown(struct e2b_call *call)
{
    e2b_refuse(call, HTTP_NOT_FOUND, "the context was not found in this sandbox");
}

static void on_record(struct e2b_call *call, json_object *result)
{
    AUTO_FREE code_context_fn **fn = STEAL(call->state);
    call->free_state = NULL;
    if (!check_script(call, result))
        return;
    struct code_context context;
    AUTO_JS json_object *record = parse_record(js_bytes(js_get(result, "stdout")), &context);
    if (record)
        (*fn)(call, &context);
    else
        refuse_unknown(call);
}

void code_context_find(struct e2b_call *call, const char *id, code_context_fn *fn)
{
    if (text_in(id, languages)) {
        struct code_context context = default_of(text_index(id, languages));
        fn(call, &context);
    } else if (text_is_word(id)) {
        code_context_fn **kept = mem_alloc(sizeof *kept);
        *kept = fn;
        call->state = (void *)kept;
        call->free_state = free;
        e2b_send(call, script_job(call, read_script, id), on_record);
    } else {
        refuse_unknown(call);
    }
}

static void on_created(struct e2b_call *call, json_object *result)
{
    if (!check_script(call, result))
        return;
    const char *output = js_str_or(result, "stdout", "");
    AUTO_FREE char *home = take_home(&output);
    struct code_context context = {0};
    AUTO_JS json_object *record = parse_record(bytes_of(call->state), &context);
    AUTO_JS json_object *reply = describe(context, home);
    e2b_reply(call, HTTP_OK, reply);
}

void handle_create_context(struct e2b_call *call)
{
    struct code_context context;
    if (!code_context_default(call, js_str(call->body, "language"), &context))
        return;
    const char *given = js_str_or(call->body, "cwd", "");
    if (strlen(given) > MAX_CWD_BYTES) {
        e2b_refuse(call, HTTP_BAD_REQUEST, "\"cwd\" is longer than %d bytes", MAX_CWD_BYTES);
        return;
    }
    bool is_relative = *given != '/' && !path_below(given, "~");
    AUTO_FREE char *cwd = mem_printf("%s%s", is_relative ? "~/" : "", given);
    char random[17];
    /* Ids sort by age, as the list must. */
    AUTO_FREE char *id = mem_printf("%012llx-%s", (unsigned long long)clock_wall_ms(),
                                    token_make(random, sizeof random));
    context.id = id;
    context.cwd = cwd;
    AUTO_JS json_object *record = record_of(&context);
    call->state = mem_printf("%s\n", js_text(record).data);
    call->free_state = free;
    json_object *job = script_job(call, create_script, id);
    js_set_str(job, "stdin", call->state);
    e2b_send(call, job, on_created);
}

static void on_listed(struct e2b_call *call, json_object *result)
{
    if (!check_script(call, result))
        return;
    const char *output = js_str_or(result, "stdout", "");
    AUTO_FREE char *home = take_home(&output);
    AUTO_JS json_object *reply = json_object_new_array();
    for (size_t i = 0; languages[i]; i++)
        json_object_array_add(reply, describe(default_of(i), home));
    while (*output) {
        struct code_context context;
        AUTO_JS json_object *record = parse_record(take_line(&output), &context);
        if (record)
            json_object_array_add(reply, describe(context, home));
    }
    e2b_reply(call, HTTP_OK, reply);
}

void handle_list_contexts(struct e2b_call *call)
{
    json_object *job = script_job(call, list_script, "");
    js_set_int(job, "output_limit", MAX_LIST_BYTES);
    e2b_send(call, job, on_listed);
}

static void on_done(struct e2b_call *call, json_object *result)
{
    if (check_script(call, result))
        httpd_reply(call->request, HTTP_OK, TYPE_JSON, bytes_of("null"));
}

static void empty_context(struct e2b_call *call, const struct code_context *context,
                          e2b_result_fn *fn)
{
    bool is_python = context->language == LANGUAGE_PYTHON;
    json_object *job = code_context_job(call, context, "");
    js_remove(job, "code");
    js_remove(job, "start_dir");
    js_set_bool(job, is_python ? "close" : "reset", true);
    e2b_send(call, job, fn);
}

static void restart_context(struct e2b_call *call, const struct code_context *context)
{
    empty_context(call, context, on_done);
}

void handle_restart_context(struct e2b_call *call)
{
    code_context_find(call, call->argument, restart_context);
}

static void on_emptied(struct e2b_call *call, json_object *result)
{
    if (check_script(call, result))
        e2b_send(call, script_job(call, remove_script, call->argument), on_done);
}

static void remove_context(struct e2b_call *call, const struct code_context *context)
{
    empty_context(call, context, on_emptied);
}

void handle_remove_context(struct e2b_call *call)
{
    code_context_find(call, call->argument, remove_context);
}
