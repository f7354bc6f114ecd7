/* A page of a file: whole lines as UTF-8, or bytes. */
#include <string.h>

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
    buf_add(&job->content, window.data.data, MIN(window.data.len, job->room));
    if (window.data.len > job->room) {
        job->answer.truncated_by = "bytes";
        job->answer.next_byte_offset = window.at + (int64_t)job->room;
    }
    return true;
}

bool file_read(struct file_job *job, struct error *err)
{
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    if (!resolved_path_find(&target, job, job->request.path, false, err))
        return false;
    bool is_dir = S_ISDIR(target.status.st_mode);
    AUTO_FD int fd =
        is_dir ? resolved_path_open_dir(&target, err) : resolved_path_open(&target, O_RDONLY, err);
    if (fd < 0)
        return false;
    if (is_dir)
        return file_list(job, fd, err);
    job->answer.size = target.status.st_size;
    return job->request.raw ? read_bytes(job, fd, err) : read_text(job, fd, err);
}
