/* The files whose paths match a glob: the user's own first, and within a rank the newest. */
#include <string.h>

#include "guest/fs/file/glob_hint.h"
#include "guest/fs/file/pattern.h"
#include "guest/fs/file/search.h"
#include "guest/fs/file/window.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define PAGE 100
#define MAX_OFFSET 10000

struct hit {
    char *path;
    enum rank rank;
    struct timespec time;
};

struct finder {
    struct pattern *pattern;
    bool skips_binary;
    struct hit *newest; /* in order, up to the end of the page */
    size_t count;
    size_t capacity;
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

static bool comes_before(const struct hit *a, const struct hit *b)
{
    if (a->rank != b->rank)
        return a->rank < b->rank;
    return a->time.tv_sec != b->time.tv_sec ? a->time.tv_sec > b->time.tv_sec
                                            : a->time.tv_nsec > b->time.tv_nsec;
}

static bool is_binary(const struct search *search, const struct tree_item *item)
{
    struct error ignored;
    AUTO_FD int fd = search_open(item);
    AUTO_WINDOW struct window window = {search->job, fd};
    return fd >= 0 && window_fill(&window, 1, &ignored) && window_is_binary(&window);
}

static bool selects(struct search *search, const struct tree_item *item)
{
    const struct finder *finder = search->arg;
    return pattern_matches_path(finder->pattern, item->path);
}

static enum tree_step visit(struct search *search, const struct tree_item *item, enum rank rank,
                            struct error *err)
{
    (void)err;
    struct finder *finder = search->arg;
    if (finder->skips_binary && is_binary(search, item)) {
        finder->binary++;
        return TREE_CONTINUE;
    }
    finder->total++;
    size_t at = finder->count;
    struct hit hit = {.rank = rank, .time = item->status.st_mtim};
    while (at && comes_before(&hit, &finder->newest[at - 1]))
        at--;
    if (at == finder->capacity)
        return TREE_CONTINUE;
    if (finder->count == finder->capacity)
        free(finder->newest[--finder->count].path);
    memmove(&finder->newest[at + 1], &finder->newest[at],
            (finder->count++ - at) * sizeof(struct hit));
    hit.path = search_path(search, item);
    finder->newest[at] = hit;
    return TREE_CONTINUE;
}

static void report(struct file_job *job, const struct finder *finder, size_t first)
{
    json_object *matches = job->answer.matches = json_object_new_array();
    size_t at = first;
    for (size_t used = 0; at < finder->count; at++) {
        used += strlen(finder->newest[at].path) + FILE_ITEM_BYTES;
        if (at > first && used > job->room)
            break;
        js_push_str(matches, finder->newest[at].path);
    }
    job->answer.total = finder->total;
    if ((int64_t)at < finder->total) {
        job->answer.truncated_by = at < finder->count ? "bytes" : "matches";
        job->answer.next_offset = (int64_t)at + 1;
    }
    if (finder->binary)
        file_warn(
            job, "%lld binary files were left out: end the pattern as their names end, as in *.png",
            (long long)finder->binary);
}

bool file_glob(struct file_job *job, struct error *err)
{
    size_t first = (size_t)job->request.offset - 1;
    if (first >= MAX_OFFSET)
        return error_set(err, ERROR_TOO_LARGE,
                         "a glob's \"offset\" can be %d at most: narrow the pattern", MAX_OFFSET);

    /* The pattern's literal prefix becomes the root, so it may name an excluded directory. */
    const char *given = job->request.pattern;
    const char *slash = memrchr(given, '/', strcspn(given, "*?[{\\"));
    const char *glob = slash ? slash + 1 : given;
    AUTO_FREE char *start = mem_strndup(given, (size_t)(glob - given));
    const char *path = job->request.path;
    AUTO_FREE char *root = path_resolve(path, start);

    CLEANUP(finder_free)
    struct finder finder = {.pattern = pattern_of_glob(*glob ? glob : "*", false, "pattern", err),
                            .skips_binary = !*glob || text_ends(glob, "*"),
                            .newest = mem_resize(NULL, (first + PAGE) * sizeof(struct hit)),
                            .capacity = first + PAGE};
    AUTO_SEARCH struct search search = {.job = job,
                                        .root = root,
                                        .depth = strstr(glob, "**") ? SIZE_MAX : path_depth(glob),
                                        .glob = glob,
                                        .selects = selects,
                                        .visit = visit,
                                        .arg = &finder};
    if (!finder.pattern)
        return false;
    if (!search_walk(&search, err)) {
        if (err->code != ERROR_NOT_FOUND || text_equal(root, path))
            return false;
        file_warn(job, "%s", err->message);
    } else if (!finder.total && !finder.binary) {
        if (!pattern_check_ranges(finder.pattern, "pattern", err))
            return false;
        glob_hint(&search, "pattern");
        search_warn_of_skipped(&search);
    }
    report(job, &finder, first);
    return true;
}
