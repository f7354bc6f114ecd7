#include "proto/guest.h"

#include "lib/util/text.h"

#define OP_NAME(NAME, name) [GUEST_##NAME] = #name,

static const char *const op_names[] = {GUEST_OPS(OP_NAME)[GUEST_UNKNOWN_OP] = NULL};

static const char *const kind_names[] = {
    [EXEC_FINISHED] = "finished", [EXEC_PROCESS] = "process",     [EXEC_UNSTARTED] = "unstarted",
    [EXEC_NEEDS] = "needs",       [EXEC_FORGOTTEN] = "forgotten", [EXEC_UNKNOWN_KIND] = NULL,
};

enum guest_op guest_op_of(const json_object *request)
{
    return (enum guest_op)text_index(js_str(request, "op"), op_names);
}

json_object *guest_request_set_op(json_object *request, const char *op)
{
    js_set_str(request, "op", op);
    return request;
}

json_object *error_reply_of(const struct error *err)
{
    return error_reply_write(
        &(struct error_reply){.error = error_name(err->code), .message = err->message});
}

const char *exec_kind_name(enum exec_kind kind)
{
    return kind_names[kind];
}

enum exec_kind exec_kind_of(const json_object *reply)
{
    return (enum exec_kind)text_index(js_str(reply, "kind"), kind_names);
}
