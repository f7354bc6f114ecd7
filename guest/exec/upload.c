#include "guest/exec/upload.h"

#include <unistd.h>

#include "guest/base/fds.h"
#include "guest/transport/connection.h"
#include "lib/util/path.h"
#include "proto/guest.h"

static bool finish(int file, const struct frame *end, struct error *err)
{
    AUTO_JS json_object *totals = frame_message(end, NULL);
    return (lseek(file, 0, SEEK_CUR) == end_totals_read(totals).bytes &&
            lseek(file, 0, SEEK_SET) == 0) ||
           error_set(err, ERROR_SANDBOX_FAILED, "a part of the blob did not reach the sandbox");
}

bool upload_on_frame(int *file, const struct frame *frame, struct error *err)
{
    if (*file < 0) {
        workspace_reclaim();
        *file = unnamed_file_open(WORKSPACE);
    }
    if (*file < 0 || (frame->type == FRAME_DATA && !fs_write_all(*file, frame->payload)))
        return error_system(err, "storing the blob for the job");
    if (frame->type == FRAME_DATA)
        frame_write_credit(connection_output(), frame->stream, frame->payload.len);
    return frame->type != FRAME_END || finish(*file, frame, err);
}
