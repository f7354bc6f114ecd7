/* boxfleet blob */
#include <stdio.h>
#include <unistd.h>

#include "cli/client/transfer.h"
#include "lib/fs/fs.h"
#include "lib/util/text.h"

static bool put(struct blob_dir blob_dir, const char *path, struct error *err)
{
    AUTO_FD int fd = text_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct digest id;
    if (fd < 0)
        return error_system(err, "opening %s", path);
    if (!blob_upload(blob_dir, fd, &id, err))
        return error_prefix(err, "%s", path);
    puts(id.text);
    return true;
}

int command_blob(struct invocation *call, struct error *err)
{
    const char *verb = js_str_at(call->words, 0);
    const char *what = js_str_at(call->words, 1);
    bool putting = text_equal(verb, "put");
    if (js_len(call->words) != 2 || !(putting || text_equal(verb, "get")))
        return usage_error(err, "give `blob put FILE` or `blob get ID`");
    struct blob_dir blob_dir;
    AUTO_STORE struct store *store = blobs_open(call, &blob_dir, err);
    bool done = store && (putting ? put(blob_dir, what, err)
                                  : blob_download(blob_dir, what, STDOUT_FILENO, err));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
