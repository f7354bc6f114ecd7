#include <unistd.h>

#include "guest/file/place.h"
#include "proto/charset.h"

static bool copy_input(void *arg, int fd, struct error *err)
{
    const struct file_job *job = arg;
    char block[65536];
    ssize_t len;
    while ((len = read(job->input, block, sizeof block)) > 0)
        if (!fs_write_all(fd, (struct bytes){block, (size_t)len}))
            break;
    return len == 0 || file_fail(err, js_str_or(job->request, "path", ""));
}

/* Text that is added to a file in UTF-16 or UTF-32 must be in that too. */
static bool copy_addition(struct file_job *job, const struct place *place, int fd,
                          struct error *err)
{
    char mark[4];
    AUTO_FD int reader = place_open(place, O_RDONLY, err);
    ssize_t len = read(reader, mark, sizeof mark);
    struct charset charset = charset_of_mark((struct bytes){mark, (size_t)MAX(len, 0)});
    if (charset.width == 1 || js_bool(job->request, "raw"))
        return copy_input(job, fd, err);
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf wide = {0};
    fs_read_all(job->input, &text, FRAME_OPEN_MAX);
    charset_encode(&wide, &charset, buf_bytes(&text));
    return fs_write_all(fd, buf_bytes(&wide)) || file_fail(err, place->path);
}

static bool append(struct file_job *job, const struct place *place, struct error *err)
{
    AUTO_FD int fd = place_open(place, O_WRONLY | O_CREAT | O_APPEND, err);
    if (fd < 0)
        return false;
    off_t size = lseek(fd, 0, SEEK_END);
    if (!copy_addition(job, place, fd, err))
        return ftruncate(fd, size) != 0 && error_prefix(err, "a part was appended");
    js_set_int(job->answer, "size", lseek(fd, 0, SEEK_END));
    return true;
}

bool file_write(struct file_job *job, struct error *err)
{
    AUTO_PLACE struct place place = NO_PLACE;
    if (!place_find(&place, job, js_str_or(job->request, "path", ""), true, err))
        return false;
    js_set_bool(job->answer, "created", !place.exists);
    return js_bool(job->request, "append") ? append(job, &place, err)
                                           : place_replace(&place, job, copy_input, job, err);
}
