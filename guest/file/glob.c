/* The newest files whose paths fit a glob. */
#include <string.h>

#include "guest/file/pattern.h"
#include "guest/file/search.h"
#include "guest/file/window.h"
#include "proto/path.h"
#include "proto/text.h"

#define PAGE 100
#define MOST_OFFSET 10000

struct hit {
    char *path;
    struct timespec time;
};

struct finder {
    struct pattern *pattern;
    bool skips_binary;
    struct hit *newest; /* in order, up to the end of the page */
    size_t count;
    size_t most;
    int64_t total;
    int64_t binary;
};

static void finder_free(struct finder *finder)
{
    pattern_cleanup(&finder->pattern);
    for (size_t i = 0; i < finder->count; i++)
        free(finder->newest[i].path);
    free(finder->newest);
}

static bool is_newer(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

static bool is_binary(const struct search *search, const struct tree_item *item)
{
    struct error ignored;
    AUTO_FD int fd = search_open(item);
    AUTO_WINDOW struct window window = {search->job, fd};
    return fd >= 0 && window_fill(&window, 1, &ignored) && window_is_binary(&window);
}

static enum tree_step visit(struct search *search, const struct tree_item *item, struct error *err)
{
    (void)err;
    struct finder *finder = search->arg;
    if (!pattern_fits_path(finder->pattern, item->path))
        return TREE_ON;
    if (finder->skips_binary && is_binary(search, item)) {
        finder->binary++;
        return TREE_ON;
    }
    finder->total++;
    size_t at = finder->count;
    while (at && is_newer(item->status.st_mtim, finder->newest[at - 1].time))
        at--;
    if (at == finder->most)
        return TREE_ON;
    if (finder->count == finder->most)
        free(finder->newest[--finder->count].path);
    memmove(&finder->newest[at + 1], &finder->newest[at],
            (finder->count++ - at) * sizeof(struct hit));
    finder->newest[at] = (struct hit){search_path(search, item), item->status.st_mtim};
    return TREE_ON;
}

static void report(struct file_job *job, const struct finder *finder, size_t first)
{
    json_object *matches = js_array(job->answer, "matches");
    size_t at = first;
    for (size_t used = 0; at < finder->count; at++) {
        used += strlen(finder->newest[at].path) + FILE_ITEM_BYTES;
        if (at > first && used > job->room)
            break;
        js_push_str(matches, finder->newest[at].path);
    }
    js_set_int(job->answer, "total", finder->total);
    if ((int64_t)at < finder->total) {
        file_truncate(job, at < finder->count ? "bytes" : "matches");
        js_set_int(job->answer, "next_offset", (int64_t)at + 1);
    }
    if (finder->binary)
        file_warn(
            job, "%lld binary files were left out: end the pattern as their names end, as in *.png",
            (long long)finder->binary);
}

bool file_glob(struct file_job *job, struct error *err)
{
    size_t first = (size_t)js_int(job->request, "offset", 1) - 1;
    if (first >= MOST_OFFSET)
        return error_set(err, ERROR_TOO_LARGE,
                         "a glob's \"offset\" can be %d at most: narrow the pattern", MOST_OFFSET);

    /* The folders that it starts with need no search, and so may be some that a search leaves out.
     */
    const char *given = js_str_or(job->request, "pattern", "");
    const char *slash = memrchr(given, '/', strcspn(given, "*?[{\\"));
    const char *glob = slash ? slash + 1 : given;
    AUTO_FREE char *start = mem_strndup(given, (size_t)(glob - given));
    const char *path = js_str_or(job->request, "path", "");
    AUTO_FREE char *root = path_resolve(path, start);

    CLEANUP(finder_free)
    struct finder finder = {
        pattern_of_glob(*glob ? glob : "*", "pattern", err), !*glob || text_ends(glob, "*"),
        mem_resize(NULL, (first + PAGE) * sizeof(struct hit)), .most = first + PAGE};
    struct search search = {job, root, strstr(glob, "**") ? SIZE_MAX : 1, visit, &finder};
    for (const char *at = glob; *at && search.depth != SIZE_MAX; at++)
        search.depth += *at == '/';
    if (!finder.pattern)
        return false;
    if (!search_walk(&search, err)) {
        if (err->code != ERROR_NOT_FOUND || text_equal(root, path))
            return false;
        file_warn(job, "%s", err->message);
    }
    report(job, &finder, first);
    return true;
}
