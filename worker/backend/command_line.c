#include <string.h>

#include "lib/util/text.h"
#include "worker/backend/command_attach.h"

static const struct {
    const char *name;
    enum command_scope scope;
} placeholders[] = {
    {"fleet", SCOPE_SITE},     {"image", SCOPE_SITE},   {"cpus", SCOPE_SITE},
    {"memory_mb", SCOPE_SITE}, {"pids", SCOPE_SITE},    {"workspace_mb", SCOPE_SITE},
    {"name", SCOPE_SANDBOX},   {"tenant", SCOPE_ORDER}, {"mount", SCOPE_ORDER},
};

/* A token of an argument: one literal character, or the name between a pair of braces. */
struct piece {
    enum { PIECE_TEXT, PIECE_PLACEHOLDER, PIECE_STRAY } kind;
    char text[64];
};

static bool next_piece(const char **rest, struct piece *piece)
{
    const char *at = *rest;
    if (!*at)
        return false;
    *piece = (struct piece){PIECE_TEXT, {*at}};
    size_t inside = strcspn(at + 1, "{}");
    if (*at != '{' && *at != '}') {
        *rest += 1;
    } else if (at[1] == *at) {
        *rest += 2;
    } else if (*at == '{' && at[1 + inside] == '}' && inside < sizeof piece->text) {
        *piece = (struct piece){PIECE_PLACEHOLDER};
        memcpy(piece->text, at + 1, inside);
        *rest += inside + 2;
    } else {
        piece->kind = PIECE_STRAY;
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
    struct piece piece;
    for (const char *rest = argument; next_piece(&rest, &piece);) {
        if (piece.kind == PIECE_STRAY)
            return error_set(err, ERROR_SYSTEM,
                             "\"%s\" has a stray brace: write {{ or }} for a literal one",
                             argument);
        if (piece.kind == PIECE_PLACEHOLDER && !text_in(piece.text, known))
            return error_set(err, ERROR_SYSTEM,
                             "{%s} is not a placeholder of this command: use %s, or write {{ and "
                             "}} for literal braces",
                             piece.text, buf_text(&shown));
    }
    return true;
}

bool command_line_check(const json_object *line, enum command_scope scope, struct error *err)
{
    for (size_t i = 0; i < js_len(line); i++)
        if (!check_argument(js_str_at(line, i), scope, err))
            return false;
    return true;
}

static bool argument_uses(const char *argument, const char *placeholder)
{
    for (struct piece piece; next_piece(&argument, &piece);)
        if (piece.kind == PIECE_PLACEHOLDER && text_equal(piece.text, placeholder))
            return true;
    return false;
}

bool command_line_uses(const json_object *line, const char *placeholder)
{
    for (size_t i = 0; i < js_len(line); i++)
        if (argument_uses(js_str_at(line, i), placeholder))
            return true;
    return false;
}

static void push_filled(json_object *filled, const char *argument, const json_object *values)
{
    AUTO_BUF struct buf text = {0};
    for (struct piece piece; next_piece(&argument, &piece);)
        buf_add_text(&text,
                     piece.kind == PIECE_TEXT ? piece.text : js_str_or(values, piece.text, ""));
    js_push_str(filled, buf_text(&text));
}

json_object *command_line_fill(const json_object *line, const struct backend_instance *instance,
                               const struct sandbox_order *order)
{
    const struct profile *profile = instance->profile;
    AUTO_JS json_object *values = json_object_new_object();
    js_set_str(values, "fleet", instance->host->fleet);
    js_set_str(values, "image", profile->image);
    js_setf(values, "cpus", "%g", profile->cpus);
    js_setf(values, "memory_mb", "%lld", (long long)profile->memory_mb);
    js_setf(values, "pids", "%lld", (long long)profile->pids);
    js_setf(values, "workspace_mb", "%lld", (long long)profile->workspace_mb);
    js_set_str(values, "name", order->name);
    js_set_str(values, "tenant", order->tenant);

    json_object *filled = json_object_new_array();
    for (size_t i = 0; i < js_len(line); i++) {
        const char *argument = js_str_at(line, i);
        if (!argument_uses(argument, "mount")) {
            push_filled(filled, argument, values);
            continue;
        }
        for (size_t n = 0; n < profile->mount_count; n++) {
            const struct mount *mount = &profile->mounts[n];
            AUTO_FREE char *source = order_mount_source(order, mount);
            js_setf(values, "mount", "%s:%s:%s", source, mount->target,
                    mount->writable ? "rw" : "ro");
            push_filled(filled, argument, values);
        }
    }
    return filled;
}
