#include "gateway/e2b/base/routes.h"

#include "gateway/e2b/interpreter/contexts.h"
#include "gateway/e2b/interpreter/execute.h"

const struct e2b_route e2b_interpreter_routes[] = {
    {"POST", "/execute", handle_execute, GUARD_TOKEN},
    {"POST", "/contexts", handle_create_context, GUARD_EITHER_TOKEN},
    {"GET", "/contexts", handle_list_contexts, GUARD_EITHER_TOKEN},
    {"POST", "/contexts/*/restart", handle_restart_context, GUARD_EITHER_TOKEN},
    {"DELETE", "/contexts/*", handle_remove_context, GUARD_EITHER_TOKEN},
    {0},
};
