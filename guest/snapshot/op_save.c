/* Sends what has changed since the base, as it was at one instant. */
#include <string.h>

#include "guest/base/identity.h"
#include "guest/base/storage.h"
#include "guest/snapshot/captures.h"
#include "guest/snapshot/inodes.h"
#include "guest/snapshot/op.h"
#include "guest/snapshot/pause.h"
#include "guest/snapshot/scan.h"
#include "guest/snapshot/status.h"
#include "guest/snapshot/watch.h"
#include "lib/util/token.h"

#define MAX_PAUSES 4
#define MAX_CATCH_UP_ROUNDS 4 /* before each pause */
#define MIN_CATCH_UP_BYTES (2 * MIB)
#define MIN_SLOW_WALK 200 /* directories */
#define MAX_LEFT_OUT 10
#define MAX_SHOWN_PATH 200

/* Copies while the writers run, and again for as long as each round has much less to send. */
static bool catch_up(struct scan *scan, bool *is_consistent, struct error *err)
{
    int64_t last_bytes = INT64_MAX;
    for (int i = 0; i < MAX_CATCH_UP_ROUNDS; i++) {
        /* Once the latest job's tick is over, one walk may be enough. */
        if (watch_missing_count() >= MIN_SLOW_WALK && !writers_now().are_idle)
            status_wait_past(status_clock_ns());
        int64_t bytes_before = scan->output.total_bytes;
        if (!scan_round(scan, err))
            return false;
        bool is_base = !scan->output.total_bytes && !scan_has_queue();
        *is_consistent = is_base || scan_confirm(scan);
        int64_t bytes = scan->output.total_bytes - bytes_before;
        if (*is_consistent || bytes < MIN_CATCH_UP_BYTES || bytes > last_bytes / 4 * 3)
            break;
        last_bytes = bytes;
    }
    return true;
}

static bool scan_in_pause(struct scan *scan, bool *is_consistent, struct error *err)
{
    bool is_paused = pause_begin();
    bool is_done = is_paused && scan_round(scan, err);
    *is_consistent = is_done && scan_confirm(scan);
    scan->paused_us += pause_end();
    if (!scan_check_appended(scan))
        *is_consistent = false;
    return is_done || !is_paused || err->code == ERROR_TIMED_OUT;
}

static bool capture_files(struct scan *scan, bool *is_consistent, struct error *err)
{
    *is_consistent = false;
    for (int i = 0; i < MAX_PAUSES && !*is_consistent; i++)
        if (!catch_up(scan, is_consistent, err) ||
            (!*is_consistent && !scan_in_pause(scan, is_consistent, err)))
            return false;
    return true;
}

static json_object *list_left_out(void)
{
    json_object *list = json_object_new_array();
    TABLE_EACH (const struct entry, entry, index_left_out()) {
        if (js_len(list) == MAX_LEFT_OUT)
            break;
        AUTO_BUF struct buf path = {0};
        index_path(entry, &path);
        js_pushf(list, "%.*s%s (%s)", MAX_SHOWN_PATH, path.data,
                 path.len > MAX_SHOWN_PATH ? "..." : "", strerrordesc_np(entry->now.cause));
    }
    return list;
}

static void remove_roots(struct output *output)
{
    ROOTS_EACH (root)
        output_add(output, NULL, &(struct change){CHANGE_REMOVE, .path = root->name});
}

json_object *op_save(struct exchange *exchange, struct error *err)
{
    struct save_request request = save_request_read(exchange_request(exchange));
    const char *base = request.base ? request.base : EMPTY_CAPTURE;
    AUTO_SCAN struct scan scan = {.output.exchange = exchange, .max_bytes = request.max_bytes};
    if (!captures_select(base, request.same_as))
        remove_roots(&scan.output);
    int64_t base_bytes = inodes_bytes();
    bool is_consistent;
    if (!output_keep(&scan.output, err) || !capture_files(&scan, &is_consistent, err))
        return NULL;
    if (request.max_bytes && inodes_bytes() > MAX(request.max_bytes, base_bytes)) {
        scan_fail_too_large(&scan, err);
        return NULL;
    }
    storage_check_exists();
    if (!output_finish(&scan.output, err))
        return NULL;

    char token[CAPTURE_SIZE];
    struct save_reply reply = {.is_torn = !is_consistent, .paused_us = scan.paused_us};
    if (is_consistent && scan.output.total_bytes) {
        reply.capture = token_make(token, sizeof token);
        captures_set_pending(token);
    } else if (is_consistent) {
        reply.capture = base;
        index_commit();
    }
    if (is_consistent && scan_is_clean(&scan))
        captures_set_unchanged(reply.capture);
    reply.has_root = identity_has_root();
    reply.has_writers = !scan_is_alone(&scan);
    AUTO_JS json_object *left_out = list_left_out();
    reply.left_out = js_len(left_out) ? left_out : NULL;
    return save_reply_write(&reply);
}
