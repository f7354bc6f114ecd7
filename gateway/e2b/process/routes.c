#include "gateway/e2b/base/routes.h"

#include "gateway/e2b/process/private.h"

#define SERVICE "/process.Process/"

const struct e2b_route e2b_process_routes[] = {
    {"POST", SERVICE "Start", envd_start, GUARD_TOKEN, E2B_STREAM},
    {"POST", SERVICE "Connect", envd_connect, GUARD_TOKEN, E2B_STREAM},
    {"POST", SERVICE "List", envd_list, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "SendSignal", envd_send_signal, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "Update", envd_update, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "CloseStdin", envd_close_stdin, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "SendInput", envd_send_input, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "StreamInput", envd_stream_input, GUARD_TOKEN, E2B_STREAM, .reads_body = true},
    {0},
};
