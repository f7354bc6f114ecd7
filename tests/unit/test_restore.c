/* restore_apply, run as a guest runs it: without privileges, and with a umask of 022. */
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "guest/snapshot/restore.h"
#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "tests/unit/unit.h"

#define NOBODY 65534
#define BLOCK (4 * KIB)
#define AT(mode_, time) .attributes = {.mode = (mode_), .mtime = (time), .mtime_ns = 123456789}
#define DIRECTORY(path, mode, time)                                                                \
    {                                                                                              \
        CHANGE_DIRECTORY, path, AT(mode, time)                                                     \
    }
#define DATA(text)                                                                                 \
    {                                                                                              \
        CHANGE_DATA, .data = {text, sizeof(text) - 1}, .digest = digest                            \
    }
#define END                                                                                        \
    {                                                                                              \
        CHANGE_FILE_END                                                                            \
    }
#define FILE_OF(path, mode, text) {CHANGE_FILE, path, AT(mode, 1000)}, DATA(text), END
#define APPLY(...) apply((struct change[]){__VA_ARGS__, {CHANGE_END}})
#define MUST_APPLY(...) ck_assert_msg(APPLY(__VA_ARGS__), "%s", err.message)

static const unsigned char digest[DIGEST_BYTES] = {7};
static struct error err;
static json_object *covered;
static struct buf reported; /* "PATH:LENGTH,LENGTH," for each call of on_chunks */
static int64_t dropped_xattrs;
static bool is_root;

static void set_up(void)
{
    is_root = geteuid() == 0;
    covered = json_object_new_array();
    umask(022);
    ck_assert(chdir(scratch_dir()) == 0);
    ck_assert(!is_root ||
              (chown(".", NOBODY, NOBODY) == 0 && setegid(NOBODY) == 0 && seteuid(NOBODY) == 0));
    ck_assert(mkdir("workspace", 0700) == 0 && mkdir("tmp", 0700) == 0);
}

static void tear_down(void)
{
    json_object_put(covered);
    buf_free(&reported);
    ck_assert(!is_root || seteuid(0) == 0);
}

static bool read_once(void *arg, struct bytes *data, struct error *unused)
{
    (void)unused;
    struct bytes *rest = arg;
    *data = *rest;
    rest->len = 0;
    return true;
}

static struct stat status_of(const char *path)
{
    struct stat status;
    ck_assert_msg(lstat(path, &status) == 0, "%s: %m", path);
    return status;
}

static void on_chunks(void *arg, const char *path, uint64_t inode,
                      const struct restore_chunk *chunks, size_t count)
{
    ck_assert_uint_eq(inode, status_of(path).st_ino);
    buf_printf(arg, "%s:", path);
    for (size_t i = 0; i < count; i++) {
        ck_assert_mem_eq(chunks[i].digest, digest, DIGEST_BYTES);
        buf_printf(arg, "%lld,", (long long)chunks[i].length);
    }
}

static bool apply(const struct change *changes)
{
    static const char *const roots[] = {"workspace", "tmp", NULL};
    AUTO_BUF struct buf stream = {0};
    do
        change_encode(&stream, changes);
    while (changes++->kind != CHANGE_END);
    struct bytes rest = buf_bytes(&stream);
    struct restore_target target = {AT_FDCWD,  roots,   on_chunks,
                                    &reported, covered, &dropped_xattrs};
    return restore_apply(&target, (struct source){read_once, &rest}, &err);
}

static void expect_bytes(const char *path, struct bytes expected)
{
    AUTO_BUF struct buf content = {0};
    ck_assert_msg(fs_read_file(AT_FDCWD, path, &content, 8 * MIB), "%s: %m", path);
    ck_assert_uint_eq(content.len, expected.len);
    ck_assert(memcmp(buf_text(&content), expected.data, expected.len) == 0);
}

static void expect_text(const char *path, const char *text)
{
    expect_bytes(path, bytes_of(text));
}

static void expect_entry(const char *path, mode_t mode, time_t mtime)
{
    struct stat status = status_of(path);
    ck_assert_msg(status.st_mode == mode, "%s has the mode %o", path, status.st_mode);
    ck_assert_int_eq(status.st_mtime, mtime);
    ck_assert_int_eq(status.st_mtim.tv_nsec, 123456789);
}

static const mode_t modes[] = {0, 0444, 0644, 0666, 0755, 0777, 02750, 04755, 01777};

START_TEST(every_type_gets_its_mode_and_time)
{
    mode_t mode = modes[_i];
    MUST_APPLY(DIRECTORY("workspace", 0777, 1), DIRECTORY("workspace/dir", mode, -2),
               FILE_OF("workspace/dir/inner", 0644, "x"), FILE_OF("workspace/file", mode, "text"),
               {CHANGE_FIFO, "tmp/fifo", AT(mode, 3)},
               {CHANGE_SYMLINK, "tmp/link", "../nowhere", AT(0777, 4)});
    expect_entry("workspace", S_IFDIR | 0700, 1);
    expect_entry("workspace/dir", S_IFDIR | mode, -2);
    expect_entry("workspace/file", S_IFREG | mode, 1000);
    expect_entry("tmp/fifo", S_IFIFO | mode, 3);
    expect_entry("tmp/link", S_IFLNK | 0777, 4);

    MUST_APPLY({CHANGE_ATTRIBUTES, "workspace/dir", AT(0750, 5)},
               {CHANGE_ATTRIBUTES, "workspace/file", AT(0400, 6)},
               {CHANGE_ATTRIBUTES, "tmp/fifo", AT(0600, 7)},
               {CHANGE_ATTRIBUTES, "tmp/link", AT(0777, 8)});
    expect_entry("workspace/dir", S_IFDIR | 0750, 5);
    expect_entry("workspace/file", S_IFREG | 0400, 6);
    expect_entry("tmp/fifo", S_IFIFO | 0600, 7);
    expect_entry("tmp/link", S_IFLNK | 0777, 8);
    expect_text("workspace/file", "text");
    expect_text("workspace/dir/inner", "x");
}
END_TEST

static const struct {
    mode_t type;
    struct change changes[8];
} kinds[] = {
    {S_IFREG, {FILE_OF("workspace/x", 0, "x")}},
    {S_IFDIR, {DIRECTORY("workspace/x", 0, 1), FILE_OF("workspace/x/f", 0, "f")}},
    {S_IFLNK, {{CHANGE_SYMLINK, "workspace/x", "kept"}}},
    {S_IFLNK, {{CHANGE_SYMLINK, "workspace/x", "kept/f"}}},
    {S_IFIFO, {{CHANGE_FIFO, "workspace/x"}}},
    {S_IFREG, {{CHANGE_HARDLINK, "workspace/x", "workspace/kept/f"}}},
};

START_TEST(any_type_replaces_any_other_and_follows_no_link)
{
    MUST_APPLY(DIRECTORY("workspace/kept", 0755, 1), FILE_OF("workspace/kept/f", 0644, "kept"));
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        ck_assert_msg(apply(kinds[i].changes) && apply(kinds[_i].changes), "%s", err.message);
        ck_assert_uint_eq(status_of("workspace/x").st_mode & S_IFMT, kinds[_i].type);
    }
    MUST_APPLY({CHANGE_REMOVE, "workspace/x"}, {CHANGE_REMOVE, "workspace/never-there"});
    ck_assert(!fs_exists(AT_FDCWD, "workspace/x"));
    expect_entry("workspace/kept", S_IFDIR | 0755, 1);
    expect_entry("workspace/kept/f", S_IFREG | 0644, 1000);
    expect_text("workspace/kept/f", "kept");
}
END_TEST

static const struct change refused[][4] = {
    {FILE_OF("workspace/to-dir/f", 0644, "new")},
    {{CHANGE_REMOVE, "workspace/to-dir/f"}},
    {{CHANGE_FILE, "workspace/to-file", "workspace/to-file"}, DATA("new"), END},
    {{CHANGE_HARDLINK, "workspace/new", "workspace/to-dir/f"}},
    {{CHANGE_HARDLINK, "workspace/new", "outside/f"}},
    {{CHANGE_HARDLINK, "workspace/to-file", "workspace/to-file"}},
    {FILE_OF("outside/f", 0644, "new")},
    {FILE_OF("workspace", 0644, "new")},
    {FILE_OF("workspace/no-parent/f", 0644, "new")},
    {{CHANGE_COPY, "workspace/new", "workspace/to-dir"}},
    {{CHANGE_FILE, "workspace/new"}, {CHANGE_REUSE, .length = 1, .digest = digest}, END},
    {{CHANGE_FILE, "workspace/new"}, {CHANGE_HOLE, .length = INT64_MAX}, DATA("x"), END},
};

START_TEST(a_change_that_does_not_fit_fails_and_names_its_path)
{
    ck_assert(mkdir("outside", 0755) == 0);
    ck_assert(fs_write_file(AT_FDCWD, "outside/f", bytes_of("old"), 0644, &err));
    MUST_APPLY({CHANGE_SYMLINK, "workspace/to-dir", "../outside"},
               {CHANGE_SYMLINK, "workspace/to-file", "../outside/f"});
    struct change changes[COUNT_OF(refused[0]) + 1] = {0};
    memcpy(changes, refused[_i], sizeof refused[_i]);
    ck_assert(!apply(changes));
    ck_assert_ptr_nonnull(strstr(err.message, changes[0].path));
    expect_text("outside/f", "old");
    ck_assert_uint_eq(status_of("outside/f").st_nlink, 1);
}
END_TEST

START_TEST(closed_directories_are_passed_and_left_as_they_were)
{
    MUST_APPLY(DIRECTORY("workspace/a", 0, 1), DIRECTORY("workspace/a/b", 0500, 2),
               FILE_OF("workspace/a/b/f", 0, "old"), DIRECTORY("workspace/z", 0500, 3),
               {CHANGE_HARDLINK, "workspace/z/link", "workspace/a/b/f"});
    ck_assert(chmod("workspace", 0) == 0);
    MUST_APPLY({CHANGE_FILE, "workspace/a/b/f", "workspace/a/b/f", AT(0400, 4)}, DATA("new"), END,
               FILE_OF("workspace/a/b/g", 0644, "g"));
    ck_assert_uint_eq(status_of("workspace").st_mode, S_IFDIR);
    ck_assert(chmod("workspace", 0700) == 0);
    expect_entry("workspace/z", S_IFDIR | 0500, 3);
    expect_text("workspace/z/link", "new");
    expect_entry("workspace/a", S_IFDIR, 1);
    ck_assert(chmod("workspace/a", 0700) == 0);
    expect_entry("workspace/a/b", S_IFDIR | 0500, 2);
    expect_entry("workspace/a/b/f", S_IFREG | 0400, 4);
}
END_TEST

START_TEST(the_deepest_path_is_restored_and_removed)
{
    enum { DEPTH = (MAX_CHANGE_PATH - 3) / 2 };
    AUTO_FREE struct change *changes = mem_alloc((DEPTH + 1) * sizeof *changes);
    AUTO_FREE char **paths = mem_alloc(DEPTH * sizeof *paths);
    for (int i = 0; i < DEPTH; i++) {
        paths[i] = path_join(i ? paths[i - 1] : "tmp", "d");
        changes[i] = (struct change)DIRECTORY(paths[i], 0500, i);
    }
    ck_assert_msg(apply(changes), "%s", err.message);
    for (int i = 0; i < DEPTH; i++) {
        expect_entry(paths[i], S_IFDIR | 0500, i);
        free(paths[i]);
    }
    MUST_APPLY({CHANGE_REMOVE, "tmp"});
    ck_assert(rmdir("tmp") == 0);
}
END_TEST

START_TEST(extended_attributes_are_set_and_removed)
{
    const char *paths[] = {"workspace/file", "workspace/dir"};
    AUTO_BUF struct buf first = {0};
    AUTO_BUF struct buf second = {0};
    xattrs_add(&first, "user.changed", bytes_of("1"));
    xattrs_add(&first, "user.gone", bytes_of(""));
    xattrs_add(&second, "user.changed", bytes_of("2"));
    struct attributes before = {0400, .xattrs = buf_bytes(&first)};
    struct attributes after = {0400, .xattrs = buf_bytes(&second)};
    char value[64] = "";
    MUST_APPLY({CHANGE_FILE, paths[0], .attributes = before}, END,
               {CHANGE_DIRECTORY, paths[1], .attributes = before});
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        ck_assert_int_eq(getxattr(paths[i], "user.gone", NULL, 0), 0);
    if (_i)
        MUST_APPLY({CHANGE_FILE, paths[0], paths[0], after}, END,
                   {CHANGE_DIRECTORY, paths[1], .attributes = after});
    else
        MUST_APPLY({CHANGE_ATTRIBUTES, paths[0], .attributes = after},
                   {CHANGE_ATTRIBUTES, paths[1], .attributes = after});
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        ck_assert_int_eq(getxattr(paths[i], "user.gone", NULL, 0), -1);
        ck_assert_int_eq(getxattr(paths[i], "user.changed", value, sizeof value), 1);
        ck_assert_str_eq(value, "2");
        ck_assert_uint_eq(status_of(paths[i]).st_mode & 07777, 0400);
    }
}
END_TEST

static int64_t allocated_blocks(const char *path)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    int64_t blocks = 0;
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += BLOCK)
        blocks++;
    return blocks;
}

static int64_t needed_blocks(struct bytes content)
{
    static const char zeros[BLOCK];
    int64_t blocks = 0;
    for (; content.len; content = bytes_after(content, BLOCK))
        blocks += memcmp(content.data, zeros, MIN(content.len, BLOCK)) != 0;
    return blocks;
}

static size_t random_below(unsigned *seed, size_t limit)
{
    return (size_t)rand_r(seed) * limit / ((size_t)RAND_MAX + 1);
}

START_TEST(random_patches_give_the_content_in_the_fewest_blocks)
{
    enum { MAX_CHUNKS = 8, MAX_LENGTH = 5 * BLOCK };
    static char content[MAX_CHUNKS * MAX_LENGTH];
    unsigned seed = (unsigned)_i;
    size_t size = 0;
    for (int round = 0; round < 100; round++) {
        struct change changes[MAX_CHUNKS + 3] = {
            {CHANGE_FILE, "tmp/f", round ? "tmp/f" : NULL, AT(0644, 1)}};
        size_t count = random_below(&seed, MAX_CHUNKS + 1);
        size_t at = 0;
        bool has_reuse = false;
        for (size_t i = 1; i <= count; i++) {
            size_t len = 1 + random_below(&seed, MAX_LENGTH);
            enum change_kind kind = CHANGE_DATA + random_below(&seed, at + len <= size ? 3 : 2);
            if (kind != CHANGE_REUSE)
                memset(content + at, 0, len);
            for (int bytes = 0; kind == CHANGE_DATA && bytes < 3; bytes++)
                content[at + random_below(&seed, len)] = 'x';
            changes[i] = (struct change){kind, .data = {content + at, len}, (int64_t)len, digest};
            has_reuse = has_reuse || kind == CHANGE_REUSE;
            at += len;
        }
        changes[count + 1].kind = CHANGE_FILE_END;
        size = at;
        ck_assert_msg(apply(changes), "%s", err.message);
        expect_bytes("tmp/f", (struct bytes){content, size});
        expect_entry("tmp/f", S_IFREG | 0644, 1);
        if (!has_reuse)
            ck_assert_int_eq(allocated_blocks("tmp/f"),
                             needed_blocks((struct bytes){content, size}));
    }
}
END_TEST

START_TEST(the_chunks_of_a_file_that_has_several_are_reported)
{
    MUST_APPLY(FILE_OF("tmp/one", 0644, "a"), {CHANGE_FILE, "tmp/several", AT(0644, 1)}, DATA("ab"),
               {CHANGE_HOLE, .length = 100 * GIB}, DATA("c"), END);
    ck_assert_str_eq(buf_text(&reported), "tmp/several:2,1,");
    ck_assert_int_eq(status_of("tmp/several").st_size, 100 * GIB + 3);
    ck_assert_int_eq(allocated_blocks("tmp/several"), 2);
}
END_TEST

/* Check runs each test in a process of its own, with which the mounts end. */
static void mount_from_host(const char *source, const char *target)
{
    ck_assert(seteuid(0) == 0 && unshare(CLONE_NEWNS) == 0 &&
              mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
              mount(source, target, NULL, MS_BIND, NULL) == 0 && seteuid(NOBODY) == 0);
}

START_TEST(a_mount_is_never_changed_and_what_it_hides_is_set_aside)
{
    const char *mounts[] = {"workspace/data", "workspace/a/b", "tmp/file"};
    ck_assert(mkdir("host", 0755) == 0);
    ck_assert(fs_write_file(AT_FDCWD, "host/f", bytes_of("host"), 0644, &err));
    MUST_APPLY(DIRECTORY("workspace/data", 0755, 1), DIRECTORY("workspace/a", 0755, 1),
               DIRECTORY("workspace/a/b", 0755, 1), FILE_OF("workspace/a/own", 0644, "x"),
               FILE_OF("tmp/file", 0644, "x"));
    for (size_t i = 0; i < COUNT_OF(mounts); i++)
        mount_from_host(i < 2 ? "host" : "host/f", mounts[i]);

    MUST_APPLY({CHANGE_REMOVE, "workspace"}, {CHANGE_REMOVE, "tmp/file"});
    ck_assert(!fs_exists(AT_FDCWD, "workspace/a/own") && !js_len(covered));
    MUST_APPLY(FILE_OF("workspace/a", 0644, "a"), DIRECTORY("workspace/data", 0500, 2),
               FILE_OF("workspace/data/f", 0644, "data"), FILE_OF("tmp/file", 0644, "tmp"),
               {CHANGE_HARDLINK, "tmp/link", "workspace/data/f"});
    ck_assert_str_eq(js_text(covered).data, "[\"workspace/a\",\"workspace/data\",\"tmp/file\"]");
    expect_text("workspace/.boxfleet/displaced/covered/a", "a");
    expect_entry("workspace/.boxfleet/displaced/covered/data", S_IFDIR | 0500, 2);
    expect_text("workspace/.boxfleet/displaced/covered/data/f", "data");
    expect_text("tmp/.boxfleet/displaced/covered/file", "tmp");
    expect_text("tmp/link", "data");
    expect_text("host/f", "host");
    ck_assert_uint_eq(status_of("host").st_mode, S_IFDIR | 0755);

    ck_assert(!APPLY({CHANGE_REMOVE, "tmp/.boxfleet"}) && err.code == ERROR_CONFLICT);
    expect_text("tmp/.boxfleet/displaced/covered/file", "tmp");

    ck_assert(seteuid(0) == 0);
    for (size_t i = 0; i < COUNT_OF(mounts); i++)
        ck_assert(umount(mounts[i]) == 0);
}
END_TEST

static bool can_mount(void)
{
    return geteuid() == 0 && unshare(CLONE_NEWNS) == 0;
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    ADD_TABLE(tests, every_type_gets_its_mode_and_time, modes);
    ADD_TABLE(tests, any_type_replaces_any_other_and_follows_no_link, kinds);
    ADD_TABLE(tests, a_change_that_does_not_fit_fails_and_names_its_path, refused);
    tcase_add_test(tests, closed_directories_are_passed_and_left_as_they_were);
    tcase_add_test(tests, the_deepest_path_is_restored_and_removed);
    tcase_add_loop_test(tests, extended_attributes_are_set_and_removed, 0, 2);
    tcase_add_loop_test(tests, random_patches_give_the_content_in_the_fewest_blocks, 0, 5);
    tcase_add_test(tests, the_chunks_of_a_file_that_has_several_are_reported);
    if (can_mount())
        tcase_add_test(tests, a_mount_is_never_changed_and_what_it_hides_is_set_aside);
}
