/* boxfleet gc */
#include "worker/snapshot/gc/gc.h"
#include "cli/client/admin.h"
#include "cli/common/command.h"
#include "cli/common/output.h"
#include "cli/common/progress.h"
#include "lib/util/text.h"

static bool show_progress(void *arg, struct error *err)
{
    (void)err;
    progress_add(arg, 0);
    return true;
}

static void print_summary(const struct gc *gc)
{
    static const char *const names[] = {
        [GC_BLOBS] = "blobs",         [GC_SKILLS] = "skills",           [GC_SESSIONS] = "sessions",
        [GC_SNAPSHOTS] = "snapshots", [GC_CHECKPOINTS] = "checkpoints", [GC_SPOOLS] = "spools"};
    AUTO_JS json_object *rows = json_object_new_array();
    for (int kind = 0; kind < GC_KINDS; kind++) {
        json_object *row = js_push_object(rows);
        js_set_str(row, "kind", names[kind]);
        js_set_int(row, "removed", gc->removed[kind].count);
        js_set_int(row, "freed", gc->removed[kind].bytes);
        js_set_int(row, "kept", MAX(gc->seen[kind].count - gc->removed[kind].count, 0));
        js_set_int(row, "held", MAX(gc->seen[kind].bytes - gc->removed[kind].bytes, 0));
    }
    const char *verb = gc->dry_run ? "WOULD REMOVE" : "REMOVED";
    print_table(rows, COLUMNS({"OBJECTS", "kind"}, {verb, "removed"}, {"BYTES", "freed"},
                              {"KEPT", "kept"}, {"BYTES", "held"}));
}

int command_gc(struct invocation *call, struct error *err)
{
    const char *tenant = js_get(call->options, "tenant") ? option_tenant(call, err) : "";
    if (!tenant)
        return EXIT_FAILURE;
    AUTO_REDIS struct redis *redis = admin_connect(&call->config, err);
    AUTO_STORE struct store *store = redis ? store_open(&call->config, err) : NULL;
    if (!store)
        return EXIT_FAILURE;

    struct progress progress = {"collecting"};
    struct gc gc = {.config = &call->config,
                    .store = store,
                    .redis = redis,
                    .tenant = tenant,
                    .dry_run = js_bool(call->options, "dry_run"),
                    .may_continue = show_progress,
                    .arg = &progress};
    bool done = gc_run(&gc, err);
    progress_end(&progress);
    print_summary(&gc);
    if (done && gc.problems)
        done = error_set(err, ERROR_SYSTEM, "some garbage may remain, for the reason%s above",
                         text_plural(gc.problems));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
