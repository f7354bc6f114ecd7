#include "gateway/e2b/base/routes.h"

#include "gateway/e2b/files/private.h"

#define SERVICE "/filesystem.Filesystem/"

const struct e2b_route e2b_file_routes[] = {
    {"GET", "/files", files_get, GUARD_NONE, E2B_REST, .reads_body = true},
    {"POST", "/files", files_post, GUARD_NONE, E2B_REST, .reads_body = true},
    {"POST", SERVICE "Stat", files_stat, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "ListDir", files_list, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "MakeDir", files_make_dir, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "Move", files_move, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "Remove", files_remove, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "WatchDir", files_watch, GUARD_TOKEN, E2B_STREAM},
    {"POST", SERVICE "CreateWatcher", files_create_watcher, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "GetWatcherEvents", files_get_events, GUARD_TOKEN, E2B_UNARY},
    {"POST", SERVICE "RemoveWatcher", files_remove_watcher, GUARD_TOKEN, E2B_UNARY},
    {0},
};
