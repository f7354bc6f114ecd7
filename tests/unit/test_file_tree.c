/* What file trees cost, and how they meet limits and bad changes. */
#include <pthread.h>

#include "tests/unit/tree_fixture.h"

#define DEEP "workspace/1/2/3/4/5/6/7"

static void put_numbered(struct tree_editor *editor, const char *directory, size_t number,
                         size_t len)
{
    AUTO_FREE char *path = mem_printf("%s/file-%07zu", directory, number);
    put_file(editor, path, noise(number, len));
}

static struct file_tree make_small_tree(void)
{
    open_repo(false);
    struct tree_editor *editor = edit(&empty_tree);
    put_directory(editor, "workspace/d");
    put_file(editor, "workspace/d/f", bytes_of("content"));
    return commit(editor);
}

/* The names come in short runs from all over, so nodes pass through the scratch file again. */
START_TEST(a_change_in_a_large_directory_is_small)
{
    enum { FILES = 30000 };
    open_repo(false);
    struct tree_editor *editor = edit(&empty_tree);
    for (size_t len = strlen("workspace/1"); len <= strlen(DEEP); len += 2) {
        AUTO_FREE char *path = mem_strndup(DEEP, len);
        AUTO_BUF struct buf xattrs = {0};
        xattrs_add(&xattrs, "user.large", noise(len, 60000));
        apply(editor,
              (struct change){CHANGE_DIRECTORY, path, .attributes.xattrs = buf_bytes(&xattrs)});
    }
    for (size_t i = 0; i < FILES; i++)
        put_numbered(editor, DEEP, i / 50 * 50 * 1009 % FILES + i % 50, 20);
    struct file_tree base = commit(editor);
    ck_assert_int_lt(spy.written_bytes, base.stored_bytes + 10 * FILES); /* with the tables */

    reset_counts();
    editor = edit(&base);
    put_file(editor, DEEP "/file-0015000-new", bytes_of("new"));
    struct file_tree changed = commit(editor);
    ck_assert_int_eq(spy.writes, 1);
    ck_assert_int_lt(spy.written_bytes, 12 * KIB);

    reset_counts();
    struct sent sent = count_sent(&changed, &base);
    ck_assert_int_eq(sent.changes[CHANGE_REMOVE], 1);
    ck_assert_int_eq(sent.changes[CHANGE_DIRECTORY], 7);
    ck_assert_int_lt(spy.reads, 25);
}
END_TEST

START_TEST(emptied_nodes_are_merged)
{
    open_repo(false);
    struct tree_editor *editor = edit(&empty_tree);
    for (size_t i = 0; i < 4000; i++)
        put_numbered(editor, "workspace", i, 0);
    struct file_tree tree = commit(editor);
    editor = edit(&tree);
    for (size_t i = 0; i < 4000; i++) {
        AUTO_FREE char *path = mem_printf("workspace/file-%07zu", i);
        if (i % 200)
            apply(editor, (struct change){CHANGE_REMOVE, path});
    }
    tree = commit(editor);
    CLEANUP(marks_free) struct marks marks = {0};
    mark(&marks, &tree);
    ck_assert_int_eq(tree.entries, 20);
    ck_assert_uint_eq(js_len(marks.pieces), 2);
}
END_TEST

/* More chunks than the index has in memory. */
START_TEST(a_change_in_a_long_file_is_small)
{
    enum { CHUNKS = 30000 };
    open_repo(false);
    struct tree_editor *editor = edit(&empty_tree);
    begin_file(editor, "workspace/f", "");
    for (size_t i = 0; i < CHUNKS; i++)
        apply(editor, (struct change){CHANGE_DATA, .data = noise(i, 16)});
    apply(editor, (struct change){CHANGE_FILE_END});
    struct file_tree base = commit(editor);

    reset_counts();
    editor = edit(&base);
    begin_file(editor, "workspace/f", "workspace/f");
    for (size_t i = 0; i < CHUNKS; i++) {
        unsigned char digest[DIGEST_BYTES];
        hash(noise(i, 16), digest);
        if (i == CHUNKS / 2) {
            apply(editor, (struct change){CHANGE_DATA, .data = bytes_of("one half")});
            apply(editor, (struct change){CHANGE_DATA, .data = bytes_of("the rest")});
        } else {
            apply(editor, (struct change){CHANGE_REUSE, .length = 16, .digest = digest});
        }
    }
    apply(editor, (struct change){CHANGE_FILE_END});
    struct file_tree changed = commit(editor);
    ck_assert_int_lt(spy.written_bytes, 24 * KIB);
    struct sent sent = count_sent(&base, &changed);
    ck_assert_int_eq(sent.data_bytes, 16);
    ck_assert_int_eq(sent.changes[CHANGE_REUSE], CHUNKS - 1);
}
END_TEST

START_TEST(holes_cost_nothing)
{
    open_repo(false);
    struct tree_editor *editor = edit_within(&empty_tree, (struct tree_limits){0, 1});
    begin_file(editor, "tmp/sparse", "");
    apply(editor, (struct change){CHANGE_HOLE, .length = INT64_MAX});
    apply(editor, (struct change){CHANGE_FILE_END});
    struct file_tree tree = commit(editor);
    ck_assert_int_eq(tree.bytes, 0);
    ck_assert_int_lt(tree.disk_bytes, 8 * KIB);
    ck_assert_int_eq(count_sent(&empty_tree, &tree).changes[CHANGE_HOLE], 1);

    AUTO_TREE_EDITOR struct tree_editor *longer = edit(&empty_tree);
    begin_file(longer, "tmp/sparse", "");
    apply(longer, (struct change){CHANGE_HOLE, .length = INT64_MAX});
    ck_assert(!try_change(longer, (struct change){CHANGE_HOLE, .length = 1}));
    ck_assert_int_eq(error.code, ERROR_TOO_LARGE);
}
END_TEST

START_TEST(content_is_stored_once)
{
    open_repo(false);
    unsigned char digest[DIGEST_BYTES];
    hash(noise(1, 5000), digest);
    struct tree_editor *editor = edit_within(&empty_tree, (struct tree_limits){15000, 10});
    put_file(editor, "workspace/a", noise(1, 5000));
    put_file(editor, "workspace/b", noise(1, 5000));
    begin_file(editor, "tmp/c", "");
    apply(editor, (struct change){CHANGE_REUSE, .length = 5000, .digest = digest});
    apply(editor, (struct change){CHANGE_FILE_END});
    apply(editor, (struct change){CHANGE_HARDLINK, "tmp/d", "tmp/c"});
    ck_assert_int_eq(tree_editor_added_bytes(editor), 5001);
    ck_assert_int_eq(commit(editor).bytes, 15000);
}
END_TEST

START_TEST(changes_that_cancel_out_store_nothing)
{
    struct file_tree base = make_small_tree();
    int64_t before = bytes_in_store();
    AUTO_TREE_EDITOR struct tree_editor *editor = edit(&base);
    for (size_t i = 0; i < 8; i++)
        put_numbered(editor, "tmp", i, MIB);
    apply(editor, (struct change){CHANGE_REMOVE, "tmp"});
    apply(editor, (struct change){CHANGE_ATTRIBUTES, "workspace", .attributes.mtime = 5});
    struct file_tree tree;
    MUST(tree_editor_finish(editor, &tree, &error));
    ck_assert(file_tree_is_same(&tree, &base));
    ck_assert_int_eq(tree_editor_added_bytes(editor), 0);
    ck_assert_int_eq(bytes_in_store(), before);

    struct tree_editor *remover = edit(&base);
    apply(remover, (struct change){CHANGE_REMOVE, "workspace/d"});
    tree = commit(remover);
    ck_assert(file_tree_is_same(&tree, &empty_tree));
}
END_TEST

static const unsigned char unknown_digest[DIGEST_BYTES] = {1};

static const struct change misfits[] = {
    {CHANGE_DIRECTORY, "workspace/none/a"},
    {CHANGE_DIRECTORY, "workspace/d/f/a"},
    {CHANGE_DIRECTORY, "tmp/none/a"},
    {CHANGE_DIRECTORY, "etc"},
    {CHANGE_FIFO, "etc/a"},
    {CHANGE_SYMLINK, "workspace", "/"},
    {CHANGE_ATTRIBUTES, "workspace/none"},
    {CHANGE_HARDLINK, "workspace/a", "workspace/none"},
    {CHANGE_HARDLINK, "workspace/a", "workspace/d"},
    {CHANGE_HARDLINK, "workspace/a", "workspace"},
    {CHANGE_COPY, "workspace/a", "workspace/none"},
    {CHANGE_COPY, "workspace/a", "workspace"},
    {CHANGE_REUSE, .length = 7, .digest = unknown_digest},
};

START_TEST(a_change_that_does_not_fit_is_a_conflict)
{
    struct file_tree base = make_small_tree();
    AUTO_TREE_EDITOR struct tree_editor *editor = edit(&base);
    if (!misfits[_i].path)
        begin_file(editor, "workspace/a", "workspace/d/f");
    ck_assert(!try_change(editor, misfits[_i]));
    ck_assert_int_eq(error.code, ERROR_CONFLICT);
}
END_TEST

START_TEST(a_reused_chunk_keeps_its_length)
{
    struct file_tree base = make_small_tree();
    unsigned char digest[DIGEST_BYTES];
    hash(bytes_of("content"), digest);
    AUTO_TREE_EDITOR struct tree_editor *editor = edit(&base);
    begin_file(editor, "workspace/a", "workspace/d/f");
    apply(editor, (struct change){CHANGE_REUSE, .length = 7, .digest = digest});
    ck_assert(!try_change(editor, (struct change){CHANGE_REUSE, .length = 1, .digest = digest}));
    ck_assert_int_eq(error.code, ERROR_CONFLICT);
}
END_TEST

static const struct {
    struct tree_limits limits;
    int commits; /* that succeed */
} bombs[] = {{{INT64_MAX, 1000}, 3}, {{7 * 16 * 16, INT64_MAX}, 2}, {{INT64_MAX, INT64_MAX}, 11}};

START_TEST(copies_meet_the_limits)
{
    struct file_tree tree = make_small_tree();
    for (int commits = 0;; commits++) {
        AUTO_TREE_EDITOR struct tree_editor *editor = edit_within(&tree, bombs[_i].limits);
        apply(editor, (struct change){CHANGE_REMOVE, "workspace/d"});
        put_directory(editor, "workspace/d");
        for (int i = 0; i < (_i ? 16 : 7); i++) {
            AUTO_FREE char *path = mem_printf("workspace/d/%d", i);
            apply(editor, (struct change){CHANGE_COPY, path, "workspace/d"});
        }
        if (commits == bombs[_i].commits) {
            ck_assert(!tree_editor_finish(editor, &tree, &error));
            ck_assert_int_eq(error.code, ERROR_TOO_LARGE);
            return;
        }
        tree = commit(STEAL(editor));
    }
}
END_TEST

START_TEST(a_tree_over_its_limits_can_shrink)
{
    struct file_tree base = make_small_tree();
    struct tree_editor *editor = edit_within(&base, (struct tree_limits){3, 1});
    apply(editor, (struct change){CHANGE_COPY, "workspace/renamed", "workspace/d"});
    apply(editor, (struct change){CHANGE_REMOVE, "workspace/d"});
    ck_assert_int_eq(commit(editor).entries, 2);

    AUTO_TREE_EDITOR struct tree_editor *other = edit_within(&base, (struct tree_limits){3, 1});
    begin_file(other, "tmp/a", "");
    ck_assert(!try_change(other, (struct change){CHANGE_DATA, .data = bytes_of("four")}));
    ck_assert_int_eq(error.code, ERROR_TOO_LARGE);
}
END_TEST

static bool count_difference(void *count, const struct tree_difference *difference)
{
    (void)difference;
    return ++*(int64_t *)count;
}

static void *use_deepest_tree(void *arg)
{
    struct tree_editor *editor = edit(&empty_tree);
    AUTO_BUF struct buf path = {0};
    for (buf_add_text(&path, "workspace/a"); path.len < MAX_CHANGE_PATH; buf_add_text(&path, "/a"))
        put_directory(editor, path.data);
    struct file_tree tree = commit(editor);
    ck_assert_int_eq(count_sent(&empty_tree, &tree).changes[CHANGE_DIRECTORY], 1995);
    int64_t count = 0;
    MUST(file_tree_diff(&repo, &tree, &empty_tree, NULL, count_difference, &count, &error));
    ck_assert_int_eq(count, 1995);
    CLEANUP(marks_free) struct marks marks = {0};
    mark(&marks, &tree);

    editor = edit(&tree);
    apply(editor, (struct change){CHANGE_COPY, "workspace/bb", "workspace/a"});
    ck_assert(!try_change(editor, (struct change){CHANGE_COPY, "workspace/ccc", "workspace/a"}));
    ck_assert_int_eq(error.code, ERROR_TOO_LARGE);
    struct file_tree doubled = commit(editor);
    ck_assert_int_eq(count_sent(&tree, &doubled).changes[CHANGE_DIRECTORY], 1995);
    return arg;
}

START_TEST(the_deepest_tree_needs_little_stack)
{
    open_repo(false);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 * KIB);
    ck_assert_int_eq(pthread_create(&thread, &attributes, use_deepest_tree, NULL), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}
END_TEST

/* Each commit changes a file of its own, so without compaction each would stay in use. */
START_TEST(many_commits_are_restored_from_few_objects)
{
    enum { COMMITS = 4400 }; /* past the first compaction of the second level */
    open_repo(true);
    repo.cache = piece_cache_new(16 * MIB);
    struct file_tree tree = {0};
    struct file_tree earlier;
    for (size_t i = 0; i < COMMITS; i++) {
        struct tree_editor *editor = edit(&tree);
        put_numbered(editor, "workspace", i * 1009 % COMMITS, 30);
        earlier = tree;
        tree = commit(editor);
        if (i == 64 || i == 65 * 64)
            ck_assert_int_eq(count_sent(&earlier, &tree).changes[CHANGE_FILE], 1);
    }
    /* One compaction outgrows its entry, and the cache has lost some of what it copies. */
    ck_assert_int_eq(spy.writes, COMMITS + 1);
    ck_assert_int_le(spy.reads, 64);
    ck_assert_int_eq(tree.loose[2].packs, 1);

    reset_counts();
    piece_cache_free(STEAL(repo.cache));
    ck_assert_int_eq(count_sent(&empty_tree, &tree).data_bytes, COMMITS * 30);
    ck_assert_int_le(spy.reads, 70);
}
END_TEST

START_TEST(a_restore_reads_ahead)
{
    open_repo(true);
    struct tree_editor *editor = edit(&empty_tree);
    for (size_t i = 0; i < 5000; i++)
        put_numbered(editor, "workspace", i, 4000);
    struct file_tree tree = commit(editor);
    ck_assert_int_eq(count_sent(&empty_tree, &tree).data_bytes, 5000 * 4000);
    ck_assert_int_le(spy.reads, 15);
    ck_assert_int_le(spy.read_bytes, spy.written_bytes * 11 / 10);
}
END_TEST

START_TEST(a_restore_in_another_order_takes_few_requests)
{
    enum { FILES = 2000 };
    open_repo(true);
    struct tree_editor *editor = edit(&empty_tree);
    for (size_t i = 0; i < FILES; i++)
        put_numbered(editor, "workspace", i * 1009 % FILES, 16000);
    struct file_tree tree = commit(editor);
    ck_assert_int_eq(count_sent(&empty_tree, &tree).data_bytes, FILES * 16000);
    ck_assert_int_le(spy.reads, 5 * spy.writes);
}
END_TEST

static bool stop_at_zero(void *count, struct error *err)
{
    return --*(int *)count > 0 || error_set(err, ERROR_CANCELLED, "stopped");
}

START_TEST(an_abandoned_commit_leaves_nothing)
{
    open_repo(false);
    int calls_left = 12;
    repo.on_progress = stop_at_zero;
    repo.arg = &calls_left;
    struct tree_editor *editor = edit(&empty_tree);
    begin_file(editor, "tmp/f", "");
    for (size_t i = 0; try_change(editor, (struct change){CHANGE_DATA, .data = noise(i, MIB)}); i++)
        ck_assert_uint_lt(i, 12);
    ck_assert_int_eq(error.code, ERROR_CANCELLED);
    tree_editor_cleanup(&editor);
    ck_assert_int_gt(spy.writes, 1);
    ck_assert_int_eq(bytes_in_store(), 0);
}
END_TEST

START_TEST(a_failed_upload_fails_the_commit)
{
    open_repo(false);
    spy.refuses_writes = true;
    AUTO_TREE_EDITOR struct tree_editor *editor = edit(&empty_tree);
    put_numbered(editor, "tmp", 1, MIB);
    put_numbered(editor, "tmp", 2, MIB);
    struct file_tree tree;
    ck_assert(!tree_editor_finish(editor, &tree, &error));
    ck_assert_int_eq(error.code, ERROR_STORE_FAILED);
}
END_TEST

static const char *const malformed_trees[] = {
    "[]",
    "{\"entries\": 1}",
    "{\"root\": \"\"}",
    "{\"root\": \"0g\"}",
    "{\"root\": \"01000000000000000100000001\"}",
};

START_TEST(a_malformed_tree_is_refused)
{
    struct file_tree tree;
    AUTO_JS json_object *object = js_parse(bytes_of(malformed_trees[_i]));
    ck_assert(!file_tree_read(&tree, object));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_change_in_a_large_directory_is_small);
    tcase_add_test(tests, emptied_nodes_are_merged);
    tcase_add_test(tests, a_change_in_a_long_file_is_small);
    tcase_add_test(tests, holes_cost_nothing);
    tcase_add_test(tests, content_is_stored_once);
    tcase_add_test(tests, changes_that_cancel_out_store_nothing);
    ADD_TABLE(tests, a_change_that_does_not_fit_is_a_conflict, misfits);
    tcase_add_test(tests, a_reused_chunk_keeps_its_length);
    ADD_TABLE(tests, copies_meet_the_limits, bombs);
    tcase_add_test(tests, a_tree_over_its_limits_can_shrink);
    tcase_add_test(tests, the_deepest_tree_needs_little_stack);
    tcase_add_test(tests, many_commits_are_restored_from_few_objects);
    tcase_add_test(tests, a_restore_reads_ahead);
    tcase_add_test(tests, a_restore_in_another_order_takes_few_requests);
    tcase_add_test(tests, an_abandoned_commit_leaves_nothing);
    tcase_add_test(tests, a_failed_upload_fails_the_commit);
    ADD_TABLE(tests, a_malformed_tree_is_refused, malformed_trees);
}
