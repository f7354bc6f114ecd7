/* An archive is refused, or becomes a package within the limits. That reads back with the same
 * digest, can be unpacked, and has no link that the kernel would follow out of it. */
#include <errno.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/util/path.h"
#include "lib/util/text.h"
#include "tests/fuzz/archives.h"
#include "worker/skills/archive.h"
#include "worker/skills/root.h"

static const struct config config = {.skill_max_bytes = 64 * KIB, .skill_max_files = 40};

static bool list(struct skill_tree *tree, struct bytes archive, bool is_package, struct error *err)
{
    *tree = (struct skill_tree){&config, .may_continue = always};
    AUTO_FD int fd = fs_memory_file("archive", archive);
    AUTO_TAR_READER struct tar_reader *reader =
        tar_reader_new((struct source){read_once, &archive});
    if (!spool_open(&tree->spool, SCRATCH, err) ||
        !(is_package ? skill_tree_add_archive(tree, reader, err)
                     : skill_tree_add_archive_file(tree, fd, err)))
        return false;
    skill_tree_sort(tree);
    return true;
}

static bool narrow(struct skill_tree *tree, struct error *err)
{
    AUTO_JS json_object *candidates = json_object_new_array();
    AUTO_FREE char *doc = skill_find_doc(tree, candidates, err);
    AUTO_FREE char *dir = doc ? path_parent(doc) : NULL;
    if (dir)
        skill_tree_narrow(tree, dir);
    return dir && skill_tree_check(tree, err);
}

static void check_unpacked(const struct skill_tree *tree, struct bytes package)
{
    struct error err;
    CLEANUP(root_close) int root = root_open();
    bool is_unpacked = unpack(package, root, &(struct tar_totals){0}, &err);
    assert(is_unpacked);
    for (size_t i = 0; i < tree->count; i++) {
        struct open_how how = {.flags = O_PATH, .resolve = RESOLVE_BENEATH};
        AUTO_FD int fd = (int)syscall(SYS_openat2, root, tree->entries[i].path, &how, sizeof how);
        assert(fd >= 0 || (tree->entries[i].type == TAR_SYMLINK && errno != EXDEV));
    }
}

void fuzz(struct bytes input)
{
    struct error err;
    AUTO_BUF struct buf archive = {0};
    archive_from(&archive, input);
    AUTO_SKILL_TREE struct skill_tree tree;
    if (!list(&tree, buf_bytes(&archive), false, &err) || !narrow(&tree, &err)) {
        assert(text_equal(error_status(err.code), "rejected"));
        return;
    }
    assert(tree.bytes <= config.skill_max_bytes && tree.file_count <= config.skill_max_files);

    AUTO_BUF struct buf package = {0};
    AUTO_SKILL_TREE struct skill_tree again = {0};
    bool is_read = skill_tree_pack(&tree, sink_to_buf(&package), &(struct tar_totals){0}, &err) &&
                   list(&again, buf_bytes(&package), true, &err);
    assert(is_read && text_equal(skill_tree_digest(&tree).text, skill_tree_digest(&again).text));
    check_unpacked(&tree, buf_bytes(&package));
}
