/* Random changes to file trees, against a model. A test's index is its seed. */
#include "tests/unit/tars.h"
#include "tests/unit/tree_model.h"

#define SEEDS 4
#define VERSIONS 70 /* enough for a compaction */

struct version {
    struct file_tree tree;
    struct model model;
};

static struct version versions[VERSIONS];
static struct tree_editor *editor;
static struct model model;

static void change(struct change change)
{
    apply(editor, change);
    model_take(&model, &change, &error);
}

static const struct file *random_file(const struct model *from)
{
    return from->count ? &from->files[random_below(from->count)] : NULL;
}

static char *random_directory(void)
{
    const struct file *file = random_file(&model);
    if (!file || strlen(file->path) > 1000 || !random_below(8))
        return mem_strdup(random_below(4) ? "workspace" : "tmp");
    return file->kind == CHANGE_DIRECTORY ? mem_strdup(file->path) : path_parent(file->path);
}

/* Some names sort differently as parts of a path than by themselves. */
static char *random_path_in(const char *directory)
{
    static const char *const ends[] = {"", "", "-", ".c", " \n", "\xff"};
    int padding = random_below(4) ? 1 : 200 + (int)random_below(50);
    return mem_printf("%s/%0*zu%s", directory, padding, random_below(300),
                      ends[random_below(COUNT_OF(ends))]);
}

static struct attributes random_attributes(void)
{
    static const size_t lengths[] = {0, 5, 244, 245, 246, 9000};
    AUTO_BUF struct buf xattrs = {0};
    if (!random_below(5))
        xattrs_add(&xattrs, "user.a",
                   noise(random_below(3), lengths[random_below(COUNT_OF(lengths))]));
    return (struct attributes){.mode = random_below(2) ? 0644 : 04711,
                               .mtime = (int64_t)random_below(3) * 2000000000 - 2000000000,
                               .mtime_ns = random_below(2) ? 0 : 999999999,
                               .xattrs = keep(buf_bytes(&xattrs))};
}

static void add_random_extent(void)
{
    size_t seed = random_below(3000);
    size_t len = seed % 200 ? 1 + seed % 200 : 40 * seed + 1;
    if (random_below(10))
        change((struct change){CHANGE_DATA, .data = noise(seed, len)});
    else
        change((struct change){CHANGE_HOLE, .length = (int64_t)len << random_below(20)});
}

static void write_file(const char *path)
{
    change((struct change){CHANGE_FILE, path, "", random_attributes()});
    for (size_t count = random_below(random_below(30) ? 3 : 400); count; count--)
        add_random_extent();
    change((struct change){CHANGE_FILE_END});
}

static void edit_file(const char *path, const struct file *source)
{
    size_t count;
    const struct extent *extents = extents_of(source, &count);
    change((struct change){CHANGE_FILE, path, source->path, random_attributes()});
    for (size_t i = 0; i < count; i++) {
        if (!random_below(count))
            add_random_extent();
        if (random_below(count + 1))
            change((struct change){is_hole(&extents[i]) ? CHANGE_HOLE : CHANGE_REUSE,
                                   .length = extents[i].length, .digest = extents[i].digest});
    }
    change((struct change){CHANGE_FILE_END});
}

static void make_link(const char *path, struct file source)
{
    if (!source.attributes.link_id) {
        source.attributes.link_id = 1 + random_below(20); /* unrelated files can have the same */
        change((struct change){CHANGE_ATTRIBUTES, source.path, NULL, source.attributes});
    }
    change((struct change){CHANGE_HARDLINK, path, source.path});
}

static void change_many(const char *directory)
{
    bool removes = !random_below(3);
    for (size_t count = random_below(200); count; count--) {
        AUTO_FREE char *path = random_path_in(directory);
        const struct file *file = random_file(&model);
        if (!removes)
            write_file(path);
        else if (file && file->kind != CHANGE_DIRECTORY)
            change((struct change){CHANGE_REMOVE, file->path});
    }
}

static void change_randomly(void)
{
    AUTO_FREE char *directory = random_directory();
    AUTO_FREE char *new_path = random_path_in(directory);
    const struct file *present = random_file(&model);
    const struct file *old = random_file(model.base);
    const char *path = present && !random_below(3) ? present->path : new_path;
    size_t choice = random_below(100);
    if (choice < 15) {
        change((struct change){CHANGE_DIRECTORY, path, NULL, random_attributes()});
    } else if (choice < 22) {
        AUTO_FREE char *target = mem_printf("%0*d", 1 + (int)random_below(600), 7);
        change((struct change){CHANGE_SYMLINK, path, target, random_attributes()});
    } else if (choice < 25) {
        change((struct change){CHANGE_FIFO, path, NULL, random_attributes()});
    } else if (choice < 35) {
        change((struct change){CHANGE_REMOVE, random_below(200) ? path : directory});
    } else if (choice < 45 && present) {
        change((struct change){CHANGE_ATTRIBUTES, present->path, NULL, random_attributes()});
    } else if (choice < 58 && present && present->kind != CHANGE_DIRECTORY) {
        make_link(new_path, *present);
    } else if (choice < 65 && old) {
        AUTO_FREE char *parent = path_parent(old->path);
        change((struct change){CHANGE_COPY, path,
                               strchr(parent, '/') && model.count < 800 ? parent : old->path});
    } else if (choice < 85 && old) {
        edit_file(model_find(&model, old->path) ? old->path : path, old);
    } else if (choice < 88) {
        change_many(directory);
    } else {
        write_file(path);
    }
}

/* Mostly from the latest version, but also from earlier ones, as forks are. */
static void make_versions(int seed)
{
    open_repo(seed % 2);
    repo.cache = seed % 3 ? piece_cache_new(MIB) : NULL;
    random_state = (uint64_t)seed;
    for (size_t i = 1; i < VERSIONS; i++) {
        const struct version *base =
            &versions[seed % 2 && !random_below(8) ? random_below(i) : i - 1];
        editor = edit(&base->tree);
        model = model_clone(&base->model);
        model.base = &base->model;
        for (size_t count = 1 + random_below(15); count; count--)
            change_randomly();
        versions[i] = (struct version){commit(editor), model};
        ck_assert_int_eq(versions[i].tree.entries, (int64_t)model.count);
    }
}

static void restore(struct model *files, const struct file_tree *from, const struct version *to)
{
    AUTO_BUF struct buf stream = {0};
    AUTO_CHANGE_WRITER struct change_writer writer = {sink_to_buf(&stream)};
    MUST(file_tree_send(&repo, from, &to->tree, change_writer_sink(&writer), &error));
    MUST(change_write(&writer, &(struct change){CHANGE_END}, &error));
    struct bytes rest = buf_bytes(&stream);
    MUST(changes_read((struct source){read_once, &rest}, (struct change_sink){model_take, files},
                      &error));
    expect_restored(files, &to->model);
}

static void check_restores(void)
{
    CLEANUP(model_free) struct model files = {.is_restoring = true};
    for (size_t at = 0, step = 0; step < VERSIONS + 20; step++) {
        size_t next = step < VERSIONS ? step : random_below(VERSIONS);
        restore(&files, &versions[at].tree, &versions[next]);
        at = next;
    }
}

struct page {
    struct buf *text;
    size_t room;
    char *last;
};

static void describe(struct buf *text, const char *path, unsigned change, bool is_directory,
                     int64_t size)
{
    buf_printf(text, "%s %u %d %lld\n", path, change, is_directory, (long long)size);
}

static bool add_to_page(void *arg, const struct tree_difference *difference)
{
    struct page *page = arg;
    EXPECT(*difference->path == '/');
    describe(page->text, difference->path + 1, difference->change, difference->is_directory,
             difference->size);
    mem_set(&page->last, difference->path);
    return --page->room > 0;
}

static void describe_differences(struct buf *text, const struct model *from, const struct model *to,
                                 const char *after)
{
    for (size_t i = 0, k = 0; i < from->count || k < to->count;) {
        int order = i == from->count ? 1
                    : k == to->count ? -1
                                     : compare_paths(from->files[i].path, to->files[k].path);
        const struct file *file = order < 0 ? &from->files[i] : &to->files[k];
        if ((order || !looks_same(&from->files[i], file)) &&
            (!after || compare_paths(file->path, after + 1) > 0))
            describe(text, file->path,
                     order < 0 ? PATH_REMOVED
                     : order   ? PATH_ADDED
                               : PATH_CHANGED,
                     file->kind == CHANGE_DIRECTORY, size_of(file));
        i += order <= 0;
        k += order >= 0;
    }
}

static void check_diff(const struct version *from, const struct version *to)
{
    AUTO_BUF struct buf expected = {0};
    AUTO_BUF struct buf actual = {0};
    AUTO_FREE char *directory = random_directory();
    AUTO_FREE char *start = random_path_in(directory);
    struct page page = {&actual, .last = random_below(2) ? mem_printf("/%s", start) : NULL};
    describe_differences(&expected, &from->model, &to->model, page.last);
    while (!page.room) {
        AUTO_FREE char *after = STEAL(page.last);
        page.room = 1 + random_below(60);
        MUST(file_tree_diff(&repo, &from->tree, &to->tree, after, add_to_page, &page, &error));
    }
    free(page.last);
    EXPECT(bytes_equal(buf_bytes(&actual), buf_bytes(&expected)));
}

/* As a guest does that knows no base. */
static void check_resending(const struct version *version)
{
    editor = edit(&version->tree);
    apply(editor, (struct change){CHANGE_REMOVE, "workspace"});
    apply(editor, (struct change){CHANGE_REMOVE, "tmp"});
    put_directory(editor, "tmp");
    MUST(file_tree_send(&repo, &empty_tree, &version->tree, tree_editor_sink(editor), &error));
    ck_assert_int_eq(tree_editor_added_bytes(editor), 0);
    struct file_tree tree = commit(editor);
    ck_assert(file_tree_is_same(&tree, &version->tree));
}

static void check_pruning(void)
{
    piece_cache_free(STEAL(repo.cache));
    for (size_t step = 7; step < 100; step *= 7) {
        CLEANUP(marks_free) struct marks marks = {0};
        for (size_t i = step; i < VERSIONS; i += step)
            mark(&marks, &versions[i].tree);
        int64_t before = bytes_in_store();
        sweep(&marks);
        ck_assert_int_gt(marks.freed_bytes, 0);
        ck_assert_int_eq(bytes_in_store(), before - marks.freed_bytes);
        CLEANUP(model_free) struct model files = {.is_restoring = true};
        for (size_t i = step; i < VERSIONS; i += step)
            restore(&files, &versions[i - step].tree, &versions[i]);
    }
}

START_TEST(trees_follow_the_model)
{
    make_versions(_i);
    check_restores();
    for (size_t i = 1; i < VERSIONS; i += 3) {
        check_diff(&versions[i - 1], &versions[i]);
        check_diff(&versions[i], &versions[random_below(VERSIONS)]);
    }
    check_resending(&versions[VERSIONS - 1]);
    check_resending(&versions[random_below(VERSIONS)]);
    check_pruning();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, trees_follow_the_model, 0, SEEDS);
}
