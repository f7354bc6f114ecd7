#include "worker/snapshot/capture.h"

#include <stdio.h>
#include <string.h>

#include "lib/util/text.h"

#define MAX_LISTED_NAMES 32
#define MAX_ENTRIES 50000000
#define MAX_CHANGES (4LL * MAX_ENTRIES)
#define NO_CAPTURE "none" /* which no guest knows */

void capture_copy_names(json_object *to, const json_object *names)
{
    for (size_t i = 0; i < js_len(names) && js_len(to) < MAX_LISTED_NAMES; i++) {
        AUTO_FREE char *name = mem_printf("%.300s", js_str_at(names, i));
        AUTO_BUF struct buf text = {0};
        utf8_scrub(&text, bytes_of(name));
        js_push_str(to, buf_text(&text));
    }
}

static int64_t max_bytes(const struct capture *capture)
{
    return capture->context->services->config->checkpoint_max_bytes;
}

static bool take_change(void *arg, const struct change *change, struct error *err)
{
    struct capture *capture = arg;
    if (++capture->change_count > MAX_CHANGES)
        return error_set(err, ERROR_SANDBOX_FAILED, "the guest sends changes without end");
    if (change->kind == CHANGE_PROGRESS)
        return true;
    if (!capture->editor) {
        if (!capture->on_first_change(capture->arg, err))
            return false;
        capture->editor =
            tree_editor_new(capture->repo, &capture->tree, snapshot_log_next(capture->log),
                            (struct tree_limits){max_bytes(capture), MAX_ENTRIES});
    }
    struct change_sink sink = tree_editor_sink(capture->editor);
    if (sink.take(sink.arg, change, err))
        return true;
    capture->has_damaged_base = err->code == ERROR_DAMAGED;
    return false;
}

static bool read_reply(struct capture *capture, const json_object *message, struct error *err)
{
    struct save_reply reply = save_reply_read(message);
    if (reply.is_torn)
        return error_set(err, ERROR_SANDBOX_FAILED,
                         "its processes never held still for long enough to copy what they write");
    if (!reply.capture || !text_is_word(reply.capture) || strlen(reply.capture) >= CAPTURE_SIZE)
        return error_set(err, ERROR_SANDBOX_FAILED, "the guest did not name its files");
    snprintf(capture->name, sizeof capture->name, "%s", reply.capture);
    capture->has_writers = reply.has_writers;
    capture->has_root = reply.has_root;
    if (js_len(reply.left_out))
        capture_copy_names(capture->left_out = json_object_new_array(), reply.left_out);
    return true;
}

static bool try_capture(struct capture *capture, struct save_request request, struct error *err)
{
    tree_editor_cleanup(&capture->editor);
    js_cleanup(&capture->left_out);
    request.max_bytes = max_bytes(capture);
    AUTO_TRANSFER struct transfer transfer = {capture->context, capture->sandbox};
    if (!transfer_open(&transfer, GUEST_REQUEST_FROM(save, &request), err))
        return false;
    if (!changes_read(transfer_source(&transfer), (struct change_sink){take_change, capture}, err))
        return false;
    if (!transfer_finish(&transfer, NULL, err) || !read_reply(capture, transfer.reply, err))
        return false;
    struct file_tree tree = capture->tree;
    if (capture->editor && !tree_editor_finish(capture->editor, &tree, err)) {
        capture->has_damaged_base = err->code == ERROR_DAMAGED;
        return false;
    }
    capture->tree = tree;
    return true;
}

bool capture_take(struct capture *capture, struct error *err)
{
    const struct snapshot *head = &capture->log->head;
    struct save_request changes = {.base = snapshot_capture(head), .same_as = capture->same_as};
    capture->tree = head->tree;
    bool is_taken = try_capture(capture, changes, err);
    if (!is_taken && (err->code == ERROR_CONFLICT || capture->has_damaged_base)) {
        log_warning("saving all files anew: %s", err->message);
        /* The guest removes its own roots, which without root are not all. */
        capture->tree = capture->has_damaged_base ? (struct file_tree){0} : head->tree;
        is_taken = try_capture(capture, (struct save_request){.base = NO_CAPTURE}, err);
    }
    if (!is_taken && (err->code == ERROR_CONFLICT || err->code == ERROR_DAMAGED))
        err->code = ERROR_SANDBOX_FAILED;
    if (!is_taken && err->code == ERROR_TOO_LARGE)
        error_set(err, ERROR_TOO_LARGE,
                  "the workspace is over checkpoint_max_bytes, which is %lld, or has over %d "
                  "files: remove files from it",
                  (long long)max_bytes(capture), MAX_ENTRIES);
    return is_taken;
}

void capture_free(struct capture *capture)
{
    tree_editor_cleanup(&capture->editor);
    js_cleanup(&capture->left_out);
}
