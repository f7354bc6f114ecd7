/* File trees from and to the tars of GNU tar. */
#include <unistd.h>

#include "tests/unit/tars.h"
#include "tests/unit/tree_fixture.h"

static const char make_files[] =
    "mkdir -p in/d/empty && cd in && printf text > d/small && : > \"$(printf 'e\\314\\201')\" && "
    "mkfifo d/pipe &&"
    "ln d/small link && ln d/small \"$(printf 'odd\\377\\n')\" && chmod 4751 link &&"
    "ln -s \"$(printf %0300d 1)\" symlink && head -c 700000 /dev/urandom > large &&"
    "truncate -s 3M hole ends && printf x | dd of=ends conv=notrunc status=none &&"
    "for at in 1 5 900; do printf x | dd of=sparse bs=16K seek=$at status=none; done &&"
    "touch -d '2001-02-03 04:05:06.123456789' large d &&"
    "tar --format=pax --pax-option=hdrcharset:=BINARY -cf ../in.tar .";

static const char compare_files[] =
    "mkdir out && tar --warning=none -C out -xpf out.tar &&"
    "list() { (cd $1 && find . -mindepth 1 -printf '%p %y %m %n %T@ %l\\n' -type f"
    " -exec cksum {} + | sort); } &&"
    "list in > in.txt && list out/workspace > out.txt && diff -a in.txt out.txt &&"
    "test $(du -sk out | cut -f1) -lt 1000";

static void run_shell(const char *script)
{
    ck_assert_int_eq(chdir(scratch_dir()), 0);
    ck_assert_int_eq(system(script), 0); // NOLINT(cert-env33-c)
}

static bool import_tar(struct tree_editor *editor, struct bytes tar)
{
    return changes_from_tar((struct source){read_once, &tar}, "workspace", tree_editor_sink(editor),
                            &error);
}

START_TEST(files_pass_from_tar_to_tar)
{
    open_repo(false);
    run_shell(make_files);
    AUTO_BUF struct buf tar = {0};
    ck_assert(fs_read_file(AT_FDCWD, "in.tar", &tar, 100 * MIB));
    struct tree_editor *editor = edit(&empty_tree);
    MUST(import_tar(editor, buf_bytes(&tar)));
    struct file_tree tree = commit(editor);
    ck_assert_int_eq(tree.entries, 12);
    ck_assert_int_lt(tree.bytes, 720000);

    buf_truncate(&tar, 0);
    MUST(file_tree_export(&repo, &tree, sink_to_buf(&tar), &error));
    ck_assert_uint_lt(tar.len, 800000);
    MUST(fs_write_file(AT_FDCWD, "out.tar", buf_bytes(&tar), 0666, &error));
    run_shell(compare_files);
}
END_TEST

START_TEST(an_export_has_extended_attributes)
{
    open_repo(false);
    AUTO_BUF struct buf xattrs = {0};
    xattrs_add(&xattrs, "user.color", bytes_of("blue"));
    struct tree_editor *editor = edit(&empty_tree);
    apply(editor,
          (struct change){CHANGE_DIRECTORY, "tmp/d", .attributes.xattrs = buf_bytes(&xattrs)});
    struct file_tree tree = commit(editor);
    AUTO_BUF struct buf tar = {0};
    MUST(file_tree_export(&repo, &tree, sink_to_buf(&tar), &error));
    const char record[] = "SCHILY.xattr.user.color=blue\n";
    ck_assert_ptr_nonnull(memmem(tar.data, tar.len, record, strlen(record)));
}
END_TEST

static const struct tar_entry escapes[] = {
    {TAR_FILE, "../a"},
    {TAR_FILE, "/a"},
    {TAR_HARDLINK, "a", "../tmp/a"},
};

START_TEST(a_tar_stays_in_its_root)
{
    open_repo(false);
    AUTO_BUF struct buf tar = {0};
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new_exact(sink_to_buf(&tar));
    MUST(tar_add(writer, &escapes[_i], &error));
    MUST(tar_writer_finish(writer, &(struct tar_totals){0}, &error));
    AUTO_TREE_EDITOR struct tree_editor *editor = edit(&empty_tree);
    ck_assert(!import_tar(editor, buf_bytes(&tar)));
    ck_assert_int_eq(error.code, ERROR_DAMAGED);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, files_pass_from_tar_to_tar);
    tcase_add_test(tests, an_export_has_extended_attributes);
    ADD_TABLE(tests, a_tar_stays_in_its_root, escapes);
}
