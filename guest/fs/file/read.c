/* A page of a file: whole lines as UTF-8, or bytes. */
#include <string.h>

#include "guest/fs/file/copy.h"
#include "guest/fs/file/encoding.h"
#include "guest/fs/file/resolved_path.h"
#include "guest/fs/file/window.h"

struct page {
    struct file_job *job;
    struct window window;
    struct charset charset;
    struct buf newline; /* in that charset */
    int64_t line;       /* the number of the one that the window starts in */
};

static void page_free(struct page *page)
{
    window_free(&page->window);
    buf_free(&page->newline);
}

/* The length of the line at `from` in the window, with its end. 0 if that is not in there. */
static size_t line_len(const struct page *page, size_t from)
{
    size_t width = page->charset.width;
    size_t end = window_find(&page->window, from, buf_bytes(&page->newline), width);
    return end == SIZE_MAX ? 0 : end + width - from;
}

static bool skip_to_line(struct page *page, int64_t wanted, struct error *err)
{
    struct window *window = &page->window;
    size_t width = page->charset.width;
    for (bool in_a_line = false;;) {
        size_t from = 0;
        for (size_t len; page->line < wanted && (len = line_len(page, from)); from += len)
            page->line++;
        if (page->line == wanted) {
            window_advance(window, from);
            return true;
        }
        in_a_line = from < window->data.len || (in_a_line && !from);
        window_advance(window, window->data.len - window->data.len % width);
        if (window->is_at_end) {
            page->line += in_a_line;
            return true;
        }
        if (!window_fill(window, width, err))
            return false;
    }
}

/* Returns how many lines there were, and in *by the limit that ended them. */
static int64_t take_lines(struct page *page, int64_t limit, const char **by)
{
    struct file_job *job = page->job;
    struct window *window = &page->window;
    int64_t count = 0;
    for (*by = "lines"; count < limit && window->data.len; count++) {
        size_t len = line_len(page, 0);
        bool is_whole = len || window->is_at_end;
        struct bytes line = {window->data.data, len ? len : window->data.len};
        size_t before = job->content.len;
        size_t taken =
            charset_decode(&job->content, &page->charset, line, job->room - before, is_whole);
        if (is_whole && taken == line.len) {
            window_advance(window, taken);
        } else if (count) {
            buf_truncate(&job->content, before);
            *by = "bytes";
            break;
        } else {
            window_advance(window, taken);
            *by = "line";
            return 1;
        }
    }
    return count;
}

static void describe_text(struct page *page, int64_t count, const char *by)
{
    struct file_job *job = page->job;
    int64_t first = job->request.offset;
    bool has_numbers = !job->request.byte_offset;
    job->answer.lines = count;
    job->answer.charset = charset_name(&page->charset);
    if (memchr(buf_text(&job->content), 0, job->content.len))
        job->answer.binary = true;
    else if (page->charset.has_legacy)
        file_warn(job, "the file is not UTF-8. Bytes beyond ASCII are shown as Windows-1252, which "
                       "is wrong if it has another encoding: " CONVERT_HINT);
    if (!count && first > 1)
        file_warn(job, "\"offset\" is past the end: the file has %lld lines",
                  (long long)page->line - 1);
    if (!page->window.data.len)
        return;
    job->answer.truncated_by = by;
    job->answer.next_byte_offset = page->window.at;
    if (has_numbers)
        job->answer.next_offset = first + count;
    if (strcmp(by, "line") == 0)
        file_warn(job,
                  "this line is longer than the %zu bytes of a page, and only its start is here: "
                  "read on with \"byte_offset\": %lld",
                  job->room, (long long)page->window.at);
}

/* The files of /proc and /sys have no true size until they have been read. */
static void correct_size(struct file_job *job, const struct window *window)
{
    if (window->is_at_end && !job->request.byte_offset)
        job->answer.size = window->at + (int64_t)window->data.len;
}

static bool read_text(struct file_job *job, int fd, struct error *err)
{
    CLEANUP(page_free) struct page page = {job, {job, fd}, .line = 1};
    struct window *window = &page.window;
    if (!window_fill(window, 1, err))
        return false;
    page.charset = charset_from_bom(buf_bytes(&window->data));
    charset_encode(&page.newline, &page.charset, bytes_of("\n"));
    window_advance(window, page.charset.mark);
    int64_t start = job->request.byte_offset;
    if (start > window->at) {
        window_free(window);
        *window = (struct window){job, fd, start - start % (int64_t)page.charset.width};
    }

    /* With a character more than a page can take, an empty window is the end of the file. */
    if (!skip_to_line(&page, job->request.offset, err) ||
        !window_fill(window, (job->room + 4) * page.charset.width, err))
        return false;
    correct_size(job, window);
    const char *by;
    int64_t count = take_lines(&page, job->request.limit, &by);
    describe_text(&page, count, by);
    return true;
}

static bool read_bytes(struct file_job *job, int fd, struct error *err)
{
    AUTO_WINDOW struct window window = {job, fd, job->request.byte_offset};
    if (!window_fill(&window, job->room + 1, err))
        return false;
    correct_size(job, &window);
    buf_add(&job->content, window.data.data, MIN(window.data.len, job->room));
    if (window.data.len > job->room) {
        job->answer.truncated_by = "bytes";
        job->answer.next_byte_offset = window.at + (int64_t)job->room;
    }
    return true;
}

/* Sends no more than the file had at first, so a file that keeps growing has an end. Here `limit`
 * is the most bytes that a blob may have. */
static bool read_as_blob(struct file_job *job, int fd, const char *path, struct error *err)
{
    const struct file_request *request = &job->request;
    int64_t size = job->answer.size;
    int64_t left = size ? MAX(size - request->byte_offset, 0) : INT64_MAX;
    int64_t wanted = request->room ? MIN(request->room, left) : left;
    if (size && wanted > request->limit)
        return error_set(err, ERROR_TOO_LARGE,
                         "%.1000s is %lld bytes, and attachment_max_bytes allows %lld: read it in "
                         "parts, with \"byte_offset\" and \"max_bytes\"",
                         path, (long long)size, (long long)request->limit);
    struct copy copy = {.job = job, .from = fd, .to = job->output, .path = path};
    if (!copy_range(&copy, request->byte_offset, wanted, err))
        return false;
    if (copy.copied == wanted && wanted < left) {
        job->answer.truncated_by = "bytes";
        job->answer.next_byte_offset = request->byte_offset + wanted;
    } else if (!request->byte_offset) {
        job->answer.size = copy.copied;
    }
    return true;
}

static bool read_directory(struct file_job *job, const struct resolved_path *target,
                           struct error *err)
{
    AUTO_FD int dir = resolved_path_open_dir(target, err);
    return dir >= 0 && file_list(job, dir, target->path, err);
}

bool file_read(struct file_job *job, struct error *err)
{
    const struct file_request *request = &job->request;
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    if (!resolved_path_find(&target, job, request->path, RESOLVE_EXISTING, err))
        return false;
    if (S_ISDIR(target.status.st_mode) && !request->as_blob)
        return read_directory(job, &target, err);
    AUTO_FD int fd = resolved_path_open_data(&target, O_RDONLY, err);
    if (fd < 0)
        return false;
    if (fstat(fd, &target.status) != 0)
        return file_fail(err, target.path);
    bool is_endless = S_ISCHR(target.status.st_mode) && target.status.st_rdev != DEVICE_NULL;
    if (is_endless && (request->as_blob ? !request->room : request->offset > 1))
        return error_set(err, ERROR_INVALID_PATH,
                         "%.1000s is a device with no end: give \"max_bytes\" and no \"offset\"",
                         target.path);
    job->answer.size = target.status.st_size;
    return request->as_blob ? read_as_blob(job, fd, target.path, err)
           : request->raw   ? read_bytes(job, fd, err)
                            : read_text(job, fd, err);
}
