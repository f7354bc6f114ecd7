#include <unistd.h>

#include "tests/unit/tars.h"
#include "tests/unit/unit.h"

static struct tar_totals make_tar(struct buf *out, const struct tar_entry *entries, size_t count)
{
    struct error err;
    struct tar_totals totals;
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(sink_to_buf(out));
    for (size_t i = 0; i < count && entries[i].path; i++)
        ck_assert(tar_add(writer, &entries[i], &err));
    ck_assert(tar_writer_finish(writer, &totals, &err));
    return totals;
}

static const struct tar_entry escapes[][2] = {
    {{TAR_FILE, "../escaped"}},
    {{TAR_FILE, "a/../../escaped"}},
    {{TAR_SYMLINK, "up", ".."}, {TAR_FILE, "up/escaped"}},
    {{TAR_SYMLINK, "file", "../escaped"}, {TAR_FILE, "file"}},
};

START_TEST(no_entry_reaches_outside_the_root)
{
    struct error err;
    struct tar_totals totals;
    AUTO_BUF struct buf tar = {0};
    make_tar(&tar, escapes[_i], 2);
    AUTO_FD int outside = open(scratch_dir(), O_RDONLY | O_CLOEXEC);
    AUTO_FD int root = fs_open_dir(outside, "root", FS_CREATE, &err);
    ck_assert(!unpack(buf_bytes(&tar), root, &totals, &err));
    ck_assert(!fs_exists(outside, "escaped"));
}
END_TEST

START_TEST(a_tar_truncated_between_entries_fails_its_totals)
{
    const struct tar_entry entries[] = {{TAR_FILE, "\xFF not UTF-8"}, {TAR_FILE, "b"}};
    struct error err;
    struct tar_totals received;
    AUTO_BUF struct buf tar = {0};
    struct tar_totals sent = make_tar(&tar, entries, 2);
    AUTO_FD int root = open(scratch_dir(), O_RDONLY | O_CLOEXEC);
    ck_assert(unpack((struct bytes){tar.data, 512}, root, &received, &err));
    ck_assert(fs_exists(root, entries[0].path) && !fs_exists(root, "b"));
    ck_assert(!tar_totals_match(sent, received, &err));
}
END_TEST

START_TEST(a_tree_of_any_depth_is_removed_and_no_link_is_followed)
{
    struct error err;
    AUTO_FD int root = open(scratch_dir(), O_RDONLY | O_CLOEXEC);
    AUTO_FD int kept = fs_open_dir(root, "kept/inside", FS_CREATE, &err);
    AUTO_FD int dir = fs_open_dir(root, "doomed", FS_CREATE, &err);
    ck_assert(symlinkat("../kept", dir, "link") == 0);
    for (int depth = 0; depth < 5000; depth++) {
        int child = fs_open_dir(dir, "d", FS_CREATE, &err);
        ck_assert(child >= 0 && fchmod(dir, 0) == 0);
        fd_close(&dir);
        dir = child;
    }
    fd_close(&dir);
    ck_assert(fs_remove(root, "doomed", &err));
    ck_assert(!fs_exists(root, "doomed") && fs_exists(root, "kept/inside"));
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, no_entry_reaches_outside_the_root, escapes);
    tcase_add_test(tests, a_tar_truncated_between_entries_fails_its_totals);
    tcase_add_test(tests, a_tree_of_any_depth_is_removed_and_no_link_is_followed);
}
