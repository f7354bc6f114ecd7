/* Property tests on random trees and archives. A test's index is its seed. */
#include <archive.h>
#include <archive_entry.h>
#include <string.h>
#include <unistd.h>

#include "lib/util/path.h"
#include "lib/util/text.h"
#include "tests/unit/tars.h"
#include "tests/unit/unit.h"
#include "worker/skills/archive.h"

#define SEEDS 20
#define MAX_NODES 30
#define PICK(array) ((array)[random_below(COUNT_OF(array))])

struct node {
    enum tar_type type;
    unsigned mode;
    char *path;
    struct buf data; /* a content, or a link's target */
};

static struct node nodes[MAX_NODES];
static size_t count;
static unsigned state;

static size_t random_below(size_t bound)
{
    return (size_t)rand_r(&state) % bound;
}

static void free_nodes(void)
{
    for (; count; count--) {
        free(nodes[count - 1].path);
        buf_free(&nodes[count - 1].data);
    }
}

/* Names and sizes lie near the limits of tar's header fields and blocks. A zip can hold neither of
 * the last two names. */
static void make_nodes(int seed, bool is_for_zip)
{
    static const char *const names[] = {"a", "a-b", "A", " ", "-", "\n", "é", "漢", "\\", "\xFF"};
    static const size_t sizes[] = {0, 1, 511, 512, 513, 70000, 300000};
    static const enum tar_type types[] = {TAR_FILE, TAR_FILE, TAR_DIR, TAR_SYMLINK};
    state = (unsigned)seed;
    for (size_t total = 1 + random_below(MAX_NODES); count < total; count++) {
        const struct node *parent = &nodes[random_below(count + 1)];
        bool is_inside =
            parent < nodes + count && parent->type == TAR_DIR && strlen(parent->path) < 600;
        AUTO_FREE char *name =
            mem_printf("%s%0*zu", names[random_below(COUNT_OF(names) - (is_for_zip ? 2 : 0))],
                       random_below(3) ? 1 : 95 + (int)random_below(10), count);
        struct node node = {PICK(types), random_below(2) ? 0644 : 0755,
                            path_join(is_inside ? parent->path : "", name)};
        if (node.type == TAR_SYMLINK)
            buf_printf(&node.data, "./%s.target", name);
        for (size_t left = node.type == TAR_FILE ? PICK(sizes) : 0; left; left--)
            buf_add_char(&node.data, (char)random_below(256));
        nodes[count] = node;
    }
}

static int new_root(const char *name)
{
    struct error err;
    AUTO_FD int scratch = open(scratch_dir(), O_RDONLY | O_CLOEXEC);
    return fs_open_dir(scratch, name, FS_CREATE, &err);
}

static void write_node(int root, const struct node *node)
{
    struct error err;
    if (node->type == TAR_FILE)
        ck_assert(fs_write_file(root, node->path, buf_bytes(&node->data), node->mode, &err));
    else if (node->type == TAR_DIR)
        ck_assert(mkdirat(root, node->path, 0755) == 0);
    else
        ck_assert(symlinkat(buf_text(&node->data), root, node->path) == 0);
}

static void check_node(int root, const struct node *node)
{
    struct stat status;
    AUTO_BUF struct buf data = {0};
    ck_assert(fstatat(root, node->path, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (node->type == TAR_FILE)
        ck_assert(status.st_mode == (S_IFREG | node->mode) &&
                  fs_read_file(root, node->path, &data, MIB));
    else if (node->type == TAR_DIR)
        ck_assert(S_ISDIR(status.st_mode));
    else
        buf_commit(&data, (size_t)readlinkat(root, node->path, buf_reserve(&data, KIB), KIB));
    ck_assert(data.len == node->data.len &&
              !memcmp(buf_text(&data), buf_text(&node->data), data.len));
}

static enum tree_step pack_item(void *writer, const struct tree_item *item, struct error *err)
{
    struct tree_item copy = *item;
    return tree_pack(writer, &copy, err) && !copy.fault ? TREE_CONTINUE : TREE_FAIL;
}

START_TEST(pack_then_unpack_is_the_identity)
{
    umask(022);
    make_nodes(_i, false);
    AUTO_FD int from = new_root("from");
    AUTO_FD int to = new_root("to");
    for (size_t i = 0; i < count; i++)
        write_node(from, &nodes[i]);

    struct error err;
    struct tar_totals sent;
    struct tar_totals received;
    AUTO_BUF struct buf tar = {0};
    AUTO_TAR_WRITER struct tar_writer *writer =
        (_i % 2 ? tar_writer_new : tar_writer_new_exact)(sink_to_buf(&tar));
    ck_assert(tree_walk(from, pack_item, writer, &err) && tar_writer_finish(writer, &sent, &err));
    ck_assert(unpack(buf_bytes(&tar), to, &received, &err) &&
              tar_totals_match(sent, received, &err));
    ck_assert_uint_eq((size_t)received.entries, count);
    for (size_t i = 0; i < count; i++)
        check_node(to, &nodes[i]);
}
END_TEST

static const struct packing {
    int format;
    int filter;
} packings[] = {
    {ARCHIVE_FORMAT_TAR_GNUTAR, ARCHIVE_FILTER_NONE},
    {ARCHIVE_FORMAT_TAR_GNUTAR, ARCHIVE_FILTER_ZSTD},
    {ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE, ARCHIVE_FILTER_GZIP},
    {ARCHIVE_FORMAT_ZIP, ARCHIVE_FILTER_NONE},
};

static void add_node(struct archive *archive, const struct node *node)
{
    struct archive_entry *entry = archive_entry_new();
    AUTO_FREE char *path = mem_printf("%s%s", random_below(2) ? "./" : "", node->path);
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_filetype(entry, node->type == TAR_FILE  ? AE_IFREG
                                      : node->type == TAR_DIR ? AE_IFDIR
                                                              : AE_IFLNK);
    archive_entry_set_perm(entry, node->mode & (random_below(2) ? 0777 : 0700));
    archive_entry_set_mtime(entry, (time_t)random_below(1 << 30), 0);
    archive_entry_set_uid(entry, (int64_t)random_below(2000));
    archive_entry_set_size(entry, node->type == TAR_FILE ? (int64_t)node->data.len : 0);
    if (node->type == TAR_SYMLINK)
        archive_entry_copy_symlink(entry, buf_text(&node->data));
    ck_assert_int_eq(archive_write_header(archive, entry), ARCHIVE_OK);
    if (node->type == TAR_FILE)
        archive_write_data(archive, node->data.data, node->data.len);
    archive_entry_free(entry);
}

/* Packs the nodes in a new order, with other times and owners, and only some of the directories. */
static int pack_randomly(struct packing packing)
{
    int fd = fs_memory_file("archive", bytes_of(""));
    struct archive *archive = archive_write_new();
    ck_assert(!archive_write_set_format(archive, packing.format) &&
              !archive_write_add_filter(archive, packing.filter) &&
              !archive_write_open_fd(archive, fd));
    for (size_t i = 0; i < count; i++) {
        struct node *chosen = &nodes[i + random_below(count - i)];
        struct node node = *chosen;
        *chosen = nodes[i];
        nodes[i] = node;
        if (node.type != TAR_DIR || !i || random_below(2))
            add_node(archive, &node);
    }
    ck_assert_int_eq(archive_write_free(archive), ARCHIVE_OK);
    return fd;
}

static struct digest digest_when_packed(struct packing packing)
{
    static const struct config config = {.skill_max_bytes = GIB, .skill_max_files = 1000};
    struct error err;
    AUTO_FD int fd = pack_randomly(packing);
    AUTO_SKILL_TREE struct skill_tree listing = {&config, .may_continue = always};
    ck_assert_msg(spool_open(&listing.spool, scratch_dir(), &err) &&
                      skill_tree_add_archive_file(&listing, fd, &err),
                  "%s", err.message);
    skill_tree_sort(&listing);
    return skill_tree_digest(&listing);
}

START_TEST(the_digest_depends_on_the_tree_and_not_on_its_packing)
{
    make_nodes(_i, true);
    struct digest first = digest_when_packed(packings[0]);
    for (size_t i = 0; i < COUNT_OF(packings); i++)
        ck_assert(text_equal(digest_when_packed(packings[i]).text, first.text));

    nodes[0].type = nodes[0].type == TAR_DIR ? TAR_FILE : nodes[0].type;
    buf_add_char(&nodes[0].data, 'x');
    ck_assert(!text_equal(digest_when_packed(PICK(packings)).text, first.text));
}
END_TEST

static char *hostile_path(bool is_target)
{
    static const char *const parts[] = {"a", "a", "b", "b", "c", ".", "", ".."};
    if (is_target && random_below(2))
        return random_below(2) ? mem_strdup("..") : path_join(scratch_dir(), "1/2");
    struct buf path = {0};
    if (!random_below(10))
        buf_printf(&path, "%s/1/2/", scratch_dir());
    buf_add_text(&path, parts[random_below(5)]);
    for (size_t more = random_below(3); more; more--)
        buf_printf(&path, "/%s", PICK(parts));
    return buf_steal(&path);
}

static void make_hostile_tar(struct buf *tar)
{
    static const enum tar_type types[] = {TAR_FILE,    TAR_FILE,    TAR_DIR,
                                          TAR_SYMLINK, TAR_SYMLINK, TAR_HARDLINK};
    struct error err;
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(sink_to_buf(tar));
    for (int i = 0; i < 4; i++) {
        AUTO_FREE char *path = hostile_path(false);
        AUTO_FREE char *target = hostile_path(true);
        ck_assert(tar_add(writer, &(struct tar_entry){PICK(types), path, target, 0777, 1}, &err));
    }
    ck_assert(tar_writer_finish(writer, &(struct tar_totals){0}, &err));
}

START_TEST(no_archive_writes_outside_its_root)
{
    static const char *const around[] = {"", "1", "1/2", "1/2/3"};
    struct error err;
    state = (unsigned)_i;
    for (int round = 0; round < 40; round++) {
        AUTO_BUF struct buf tar = {0};
        AUTO_FD int root = new_root("1/2/3/root");
        make_hostile_tar(&tar);
        unpack(buf_bytes(&tar), root, &(struct tar_totals){0}, &err);
        for (size_t i = 0; i < COUNT_OF(around); i++) {
            AUTO_FD int dir = new_root(around[i]);
            AUTO_NAMES struct names names = {0};
            ck_assert(fs_list(dir, &names, &err) && names.count == 1);
            ck_assert(fs_remove(dir, "root", &err));
        }
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, free_nodes);
    tcase_add_loop_test(tests, pack_then_unpack_is_the_identity, 0, SEEDS);
    tcase_add_loop_test(tests, the_digest_depends_on_the_tree_and_not_on_its_packing, 0, SEEDS);
    tcase_add_loop_test(tests, no_archive_writes_outside_its_root, 0, SEEDS);
}
