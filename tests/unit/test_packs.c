/* Packs in a directory store: keys, create-only writes, headers, pruning and damage. */
#include <unistd.h>

#include "tests/unit/tree_fixture.h"

static const char *const foreign_keys[] = {
    "",
    "acme/logs/",
    "acme/blobs/000000001234abcd/00000001/0000000300",
    "acme/logs/000000001234abcd/00000000/0000000300",
    "acme/logs/000000001234abcd/00000001/300",
    "acme/logs/000000001234abcd/00000001/0000000300.00000000",
    "acme/logs/000000001234abcd/00000001/0000000300.lock",
    "acme/logs/000000001234abcd/00000000/0000000000",
    "acme/logs/0000000000000000/00000001/0000000300",
};

START_TEST(other_keys_are_no_packs)
{
    struct pack_id id;
    ck_assert(!pack_id_of_key(foreign_keys[_i], &id));
}
END_TEST

START_TEST(keys_name_packs)
{
    struct pack_id id;
    AUTO_FREE char *key = pack_key("acme", (struct pack_id){TEST_LOG, 300, 0xbeef});
    ck_assert_str_eq(key, "acme/logs/000000001234abcd/00000001/0000000300.0000beef");
    ck_assert(pack_id_of_key(key, &id));
    ck_assert(pack_id_is_same(id, (struct pack_id){TEST_LOG, 300, 0xbeef}));
}
END_TEST

START_TEST(an_object_is_created_once)
{
    AUTO_STORE struct store *store = store_open_dir(scratch_dir(), &error);
    MUST(store_create(store, "a/b/c", bytes_of("first"), &error));
    MUST(store_create(store, "a/b/c", bytes_of("first"), &error));
    const char *const others[] = {"other", "firs", "first and more"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        ck_assert(!store_create(store, "a/b/c", bytes_of(others[i]), &error));
        ck_assert_int_eq(error.code, ERROR_CONFLICT);
    }
    ck_assert_int_eq(rmdir(store->spool_dir), 0);

    AUTO_BUF struct buf out = {0};
    struct store_range ranges[] = {{1, 2}, {STORE_TAIL, 2}, {4, 9}, {9, 1}, {STORE_TAIL, 9}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        MUST(store_read_range(store, "a/b/c", &ranges[i], &out, &error));
        buf_add_char(&out, '|');
    }
    ck_assert_str_eq(out.data, "ir|st|t||first|");
    ck_assert_int_eq(ranges[0].object_size, 5);
}
END_TEST

static const size_t header_lengths[] = {2, 40000, 500000};

START_TEST(a_header_is_read_back)
{
    open_repo(false);
    AUTO_BUF struct buf entry = {0};
    AUTO_BUF struct buf header = {0};
    AUTO_FREE char *key = pack_key(repo.tenant, entry_id(1));
    tree_editor_make_entry(NULL, noise(1, header_lengths[_i]), &entry);
    MUST(store_create(repo.store, key, buf_bytes(&entry), &error));
    MUST(pack_read_header(&repo, entry_id(1), &header, &error));
    ck_assert(bytes_equal(buf_bytes(&header), noise(1, header_lengths[_i])));
    ck_assert_int_eq(spy.reads, header.len < 64 * KIB ? 1 : 2);
    ck_assert(!pack_read_header(&repo, entry_id(2), &header, &error));
    ck_assert_int_eq(error.code, ERROR_NOT_FOUND);
}
END_TEST

/* Each tree has lost one more of the first's files, which are all in its entry. */
static struct file_tree trees[4];

static void make_trees(void)
{
    static const char *const paths[] = {"tmp/a", "tmp/b", "tmp/c", "tmp/d"};
    open_repo(false);
    struct tree_editor *editor = edit(&empty_tree);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        put_file(editor, paths[i], noise(i, 100));
    trees[0] = commit(editor);
    for (size_t i = 1; i < COUNT_OF(trees); i++) {
        editor = edit(&trees[i - 1]);
        apply(editor, (struct change){CHANGE_REMOVE, paths[i - 1]});
        trees[i] = commit(editor);
    }
}

static struct buf read_first_entry(void)
{
    struct buf entry = {0};
    AUTO_FREE char *path = path_of_pack(entry_id(1));
    ck_assert(fs_read_file(AT_FDCWD, path, &entry, MIB));
    return entry;
}

static void write_first_entry(struct bytes entry)
{
    AUTO_FREE char *path = path_of_pack(entry_id(1));
    MUST(fs_write_file(AT_FDCWD, path, entry, 0666, &error));
}

static bool first_entry_has(struct bytes data)
{
    AUTO_BUF struct buf entry = read_first_entry();
    return memmem(entry.data, entry.len, data.data, data.len);
}

static struct pack_pruning prune_to(const struct file_tree *tree, struct pack_pruning pruning)
{
    CLEANUP(marks_free) struct marks marks = {0};
    mark(&marks, tree);
    marks.pruned = entry_id(1);
    pruning.keeps_piece = is_marked;
    pruning.arg = &marks;
    MUST(pack_prune(&repo, entry_id(1), &pruning, &error));
    return pruning;
}

START_TEST(pruning_erases_only_what_is_not_kept)
{
    make_trees();
    struct sent sent;
    AUTO_BUF struct buf header = {0};
    ck_assert_int_eq(prune_to(&trees[0], (struct pack_pruning){.keeps_header = true}).freed_bytes,
                     0);
    int64_t expected =
        prune_to(&trees[1], (struct pack_pruning){true, .dry_run = true}).freed_bytes;
    ck_assert(first_entry_has(noise(0, 100)));
    ck_assert_int_eq(prune_to(&trees[1], (struct pack_pruning){true}).freed_bytes, expected);
    ck_assert(!first_entry_has(noise(0, 100)));
    MUST(pack_read_header(&repo, entry_id(1), &header, &error));
    ck_assert_int_eq(count_sent(&empty_tree, &trees[1]).data_bytes, 300);
    ck_assert(!try_send(&empty_tree, &trees[0], &sent));
    ck_assert_int_eq(error.code, ERROR_DAMAGED);

    ck_assert(!prune_to(&trees[1], (struct pack_pruning){0}).is_removed);
    ck_assert(!pack_read_header(&repo, entry_id(1), &header, &error));
    ck_assert_int_eq(error.code, ERROR_NOT_FOUND);

    ck_assert(prune_to(&empty_tree, (struct pack_pruning){0}).is_removed);
    ck_assert(!prune_to(&empty_tree, (struct pack_pruning){0}).is_removed);
    ck_assert(!try_send(&empty_tree, &trees[1], &sent));
    ck_assert_int_eq(error.code, ERROR_DAMAGED);
    ck_assert_ptr_nonnull(strstr(error.message, "/0000000001 is missing"));
}
END_TEST

static unsigned rewrites; /* a bit for each of the reader's requests */
static size_t pruned_to;

static void rewrite_meanwhile(void)
{
    bool is_due = rewrites & 1;
    rewrites >>= 1;
    if (!is_due || pruned_to == COUNT_OF(trees) - 1)
        return;
    spy.before_read = NULL;
    prune_to(&trees[++pruned_to], (struct pack_pruning){0});
    spy.before_read = rewrite_meanwhile;
}

START_TEST(a_reader_outlasts_rewrites)
{
    make_trees();
    rewrites = (unsigned)_i << 1 | 1;
    spy.before_read = rewrite_meanwhile;
    ck_assert_int_eq(count_sent(&empty_tree, &trees[3]).data_bytes, 100);
    ck_assert_uint_gt(pruned_to, 0);
}
END_TEST

static bool is_noticed(bool has_succeeded)
{
    EXPECT(has_succeeded || (error.code == ERROR_DAMAGED && strstr(error.message, "/0000000001")));
    return !has_succeeded;
}

static bool keep_all(void *arg, uint32_t offset)
{
    (void)arg;
    (void)offset;
    return true;
}

static bool is_damage_noticed(struct bytes entry)
{
    write_first_entry(entry);
    struct sent sent;
    AUTO_BUF struct buf header = {0};
    struct pack_pruning pruning = {true, keep_all};
    int count = is_noticed(try_send(&empty_tree, &trees[0], &sent));
    count += is_noticed(pack_read_header(&repo, entry_id(1), &header, &error));
    count += is_noticed(pack_prune(&repo, entry_id(1), &pruning, &error));
    return count > 0;
}

START_TEST(damage_to_any_byte_is_noticed)
{
    make_trees();
    AUTO_BUF struct buf entry = read_first_entry();
    ck_assert(!is_damage_noticed(buf_bytes(&entry)));
    for (size_t i = 0; i < entry.len; i++) {
        EXPECT(is_damage_noticed((struct bytes){entry.data, i}));
        entry.data[i] = (char)~entry.data[i];
        EXPECT(is_damage_noticed(buf_bytes(&entry)));
        entry.data[i] = (char)~entry.data[i];
    }
}
END_TEST

static bool count_damage(void *arg, const struct piece_ref *ref, struct error *err)
{
    (void)ref;
    (void)err;
    ((struct marks *)arg)->freed_bytes++;
    return true;
}

START_TEST(a_walk_can_go_on_past_damage)
{
    make_trees();
    struct tree_editor *editor = edit(&trees[0]);
    put_file(editor, "workspace/a", bytes_of("later"));
    struct file_tree tree = commit(editor);
    write_first_entry(bytes_of("junk"));
    CLEANUP(marks_free) struct marks marks = {0};
    mark(&marks, &empty_tree);
    struct piece_visitor visitor = {.visit = mark_piece, .arg = &marks};
    ck_assert(!file_tree_each_piece(&repo, &tree, visitor, &error));
    visitor.on_damage = count_damage;
    MUST(file_tree_each_piece(&repo, &tree, visitor, &error));
    ck_assert_int_eq(marks.freed_bytes, 1);
    ck_assert_uint_eq(js_len(marks.pieces), 4);
}
END_TEST

START_TEST(the_cache_keeps_tenants_apart)
{
    open_repo(false);
    repo.cache = piece_cache_new(MIB);
    struct tree_editor *editor = edit(&empty_tree);
    put_file(editor, "tmp/a", bytes_of("secret"));
    struct file_tree tree = commit(editor);
    ck_assert_int_eq(count_sent(&empty_tree, &tree).data_bytes, 6);
    ck_assert_int_eq(spy.reads, 0);
    struct sent sent;
    repo.tenant = "other";
    ck_assert(!try_send(&empty_tree, &tree, &sent));
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, other_keys_are_no_packs, foreign_keys);
    tcase_add_test(tests, keys_name_packs);
    tcase_add_test(tests, an_object_is_created_once);
    ADD_TABLE(tests, a_header_is_read_back, header_lengths);
    tcase_add_test(tests, pruning_erases_only_what_is_not_kept);
    tcase_add_loop_test(tests, a_reader_outlasts_rewrites, 0, 16);
    tcase_add_test(tests, damage_to_any_byte_is_noticed);
    tcase_add_test(tests, a_walk_can_go_on_past_damage);
    tcase_add_test(tests, the_cache_keeps_tenants_apart);
}
