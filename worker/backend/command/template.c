#include <string.h>

#include "lib/util/text.h"
#include "worker/backend/command/command.h"
#include "worker/backend/container.h"

static const struct {
    const char *name;
    enum command_scope scope;
} placeholders[] = {
    {"fleet", SCOPE_INSTANCE},       {"image", SCOPE_INSTANCE},   {"cpus", SCOPE_INSTANCE},
    {"memory_mb", SCOPE_INSTANCE},   {"pids", SCOPE_INSTANCE},    {"workspace_mb", SCOPE_INSTANCE},
    {"root", SCOPE_INSTANCE},        {"name", SCOPE_SANDBOX},     {"tenant", SCOPE_CREATE},
    {"mount", SCOPE_CREATE},         {"user_name", SCOPE_CREATE}, {"home", SCOPE_CREATE},
    {"writable_dirs", SCOPE_CREATE},
};

/* A token of an argument: one literal character, or the name between a pair of braces. */
struct token {
    enum { TOKEN_TEXT, TOKEN_PLACEHOLDER, TOKEN_STRAY } kind;
    char text[64];
};

static bool next_token(const char **rest, struct token *token)
{
    const char *at = *rest;
    if (!*at)
        return false;
    *token = (struct token){TOKEN_TEXT, {*at}};
    size_t inside = strcspn(at + 1, "{}");
    if (*at != '{' && *at != '}') {
        *rest += 1;
    } else if (at[1] == *at) {
        *rest += 2;
    } else if (*at == '{' && at[1 + inside] == '}' && inside < sizeof token->text) {
        *token = (struct token){TOKEN_PLACEHOLDER};
        memcpy(token->text, at + 1, inside);
        *rest += inside + 2;
    } else {
        token->kind = TOKEN_STRAY;
        *rest += 1;
    }
    return true;
}

static bool check_argument(const char *argument, enum command_scope scope, struct error *err)
{
    const char *known[COUNT_OF(placeholders) + 1] = {0};
    AUTO_BUF struct buf shown = {0};
    for (size_t i = 0; i < COUNT_OF(placeholders) && placeholders[i].scope <= scope; i++) {
        known[i] = placeholders[i].name;
        buf_printf(&shown, "%s{%s}", i ? ", " : "", known[i]);
    }
    struct token token;
    for (const char *rest = argument; next_token(&rest, &token);) {
        if (token.kind == TOKEN_STRAY)
            return error_set(err, ERROR_SYSTEM,
                             "\"%s\" has a stray brace: write {{ or }} for a literal one",
                             argument);
        if (token.kind == TOKEN_PLACEHOLDER && !text_in(token.text, known))
            return error_set(err, ERROR_SYSTEM,
                             "{%s} is not a placeholder of this command: use %s, or write {{ and "
                             "}} for literal braces",
                             token.text, buf_text(&shown));
    }
    return true;
}

bool template_check(const json_object *template, enum command_scope scope, struct error *err)
{
    for (size_t i = 0; i < js_len(template); i++)
        if (!check_argument(js_str_at(template, i), scope, err))
            return false;
    return true;
}

static bool argument_uses(const char *argument, const char *placeholder)
{
    for (struct token token; next_token(&argument, &token);)
        if (token.kind == TOKEN_PLACEHOLDER && text_equal(token.text, placeholder))
            return true;
    return false;
}

bool template_uses(const json_object *template, const char *placeholder)
{
    for (size_t i = 0; i < js_len(template); i++)
        if (argument_uses(js_str_at(template, i), placeholder))
            return true;
    return false;
}

static void push_expanded(json_object *expanded, const char *argument, const json_object *values)
{
    AUTO_BUF struct buf text = {0};
    for (struct token token; next_token(&argument, &token);)
        buf_add_text(&text,
                     token.kind == TOKEN_TEXT ? token.text : js_str_or(values, token.text, ""));
    js_push_str(expanded, buf_text(&text));
}

json_object *template_expand(const json_object *template, const struct backend_instance *instance,
                             const struct sandbox_spec *spec)
{
    /* Only `create` is told of a session's choices. */
    const struct profile *profile = spec->profile ? spec->profile : instance->profile;
    AUTO_JS json_object *values = json_object_new_object();
    js_set_str(values, "fleet", instance->host->fleet);
    js_set_str(values, "image", profile->image);
    js_setf(values, "cpus", "%g", profile->cpus);
    js_setf(values, "memory_mb", "%lld", (long long)profile->memory_mb);
    js_setf(values, "pids", "%lld", (long long)profile->pids);
    js_setf(values, "workspace_mb", "%lld",
            (long long)(spec->profile ? spec_workspace_mb(spec, instance) : profile->workspace_mb));
    js_set_str(values, "root", profile->root ? "true" : "false");
    js_set_str(values, "name", spec->name);
    js_set_str(values, "tenant", spec->tenant);
    js_set_str(values, "user_name", profile->user_name);
    js_set_str(values, "home", profile->home);
    AUTO_FREE char *writable_dirs = container_writable_dirs(profile);
    js_set_str(values, "writable_dirs", writable_dirs);

    json_object *expanded = json_object_new_array();
    for (size_t i = 0; i < js_len(template); i++) {
        const char *argument = js_str_at(template, i);
        if (!argument_uses(argument, "mount")) {
            push_expanded(expanded, argument, values);
            continue;
        }
        for (size_t n = 0; n < profile->mount_count; n++) {
            const struct mount *mount = &profile->mounts[n];
            AUTO_FREE char *source = spec_mount_source(spec, mount);
            js_setf(values, "mount", "%s:%s:%s", source, mount->target,
                    mount->writable ? "rw" : "ro");
            push_expanded(expanded, argument, values);
        }
    }
    return expanded;
}
