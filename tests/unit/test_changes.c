/* The encoding of change streams. */
#include <string.h>

#include "proto/changes.h"
#include "tests/unit/unit.h"

#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof literal - 1                                                                \
    }

static const unsigned char digest[DIGEST_BYTES] = {1, 2, 3};

static const struct change every_kind[] = {
    {CHANGE_DIRECTORY, "workspace/a", .attributes = {07777, -5, 999999999}},
    {CHANGE_SYMLINK, "workspace/\xff\n", "../..", {.link_id = UINT64_MAX}},
    {CHANGE_FIFO, "tmp/..."},
    {CHANGE_HARDLINK, "tmp/b", "tmp/a"},
    {CHANGE_ATTRIBUTES, "tmp/a", .attributes.xattrs = BYTES("user.a\0\0\0\0\2\0x")},
    {CHANGE_REMOVE, "tmp"},
    {CHANGE_COPY, "tmp/c", "workspace/a"},
    {CHANGE_FILE, "tmp/d", ""},
    {CHANGE_DATA, .data = BYTES("a\0b")},
    {CHANGE_PROGRESS},
    {CHANGE_DATA, .data = BYTES("c"), .digest = digest},
    {CHANGE_HOLE, .length = INT64_MAX},
    {CHANGE_REUSE, .length = MAX_CHUNK_BYTES, .digest = digest},
    {CHANGE_FILE_END},
    {CHANGE_END},
};

struct pieces {
    struct bytes rest;
    size_t len;
};

static bool read_piece(void *arg, struct bytes *data, struct error *err)
{
    (void)err;
    struct pieces *pieces = arg;
    *data = (struct bytes){pieces->rest.data, MIN(pieces->len, pieces->rest.len)};
    pieces->rest = bytes_after(pieces->rest, data->len);
    return true;
}

/* Writes what it reads to `copy`, with an end. */
static bool read_stream(struct bytes stream, size_t piece_len, struct buf *copy)
{
    struct error err;
    AUTO_CHANGE_WRITER struct change_writer writer = {sink_to_buf(copy)};
    struct source source = {read_piece, &(struct pieces){stream, piece_len}};
    if (changes_read(source, change_writer_sink(&writer), &err))
        return change_write(&writer, &(struct change){CHANGE_END}, &err);
    ck_assert_int_eq(err.code, ERROR_DAMAGED);
    return false;
}

static struct buf encode_every_kind(void)
{
    struct buf stream = {0};
    for (size_t i = 0; i < COUNT_OF(every_kind); i++)
        change_encode(&stream, &every_kind[i]);
    return stream;
}

START_TEST(a_stream_is_read_back_however_it_is_split)
{
    AUTO_BUF struct buf stream = encode_every_kind();
    for (size_t len = 1; len <= stream.len; len++) {
        AUTO_BUF struct buf copy = {0};
        ck_assert(read_stream(buf_bytes(&stream), len, &copy));
        ck_assert(bytes_equal(buf_bytes(&copy), buf_bytes(&stream)));
    }
}
END_TEST

START_TEST(only_a_whole_or_empty_stream_is_accepted)
{
    AUTO_BUF struct buf stream = encode_every_kind();
    size_t whole_len = stream.len;
    change_encode(&stream, &(struct change){CHANGE_PROGRESS});
    for (size_t len = 0; len <= stream.len; len++) {
        AUTO_BUF struct buf copy = {0};
        ck_assert_int_eq(read_stream((struct bytes){stream.data, len}, 7, &copy),
                         !len || len == whole_len);
    }
}
END_TEST

static const struct {
    bool is_in_file;
    struct change change;
} malformed[] = {
    {false, {CHANGE_REMOVE, ""}},
    {false, {CHANGE_REMOVE, "/tmp"}},
    {false, {CHANGE_REMOVE, "tmp/"}},
    {false, {CHANGE_REMOVE, "tmp//a"}},
    {false, {CHANGE_REMOVE, "tmp/./a"}},
    {false, {CHANGE_REMOVE, "tmp/.."}},
    {false, {CHANGE_COPY, "tmp/a", "../a"}},
    {false, {CHANGE_HARDLINK, "tmp/a", ""}},
    {false, {CHANGE_SYMLINK, "tmp/a", ""}},
    {false, {CHANGE_FIFO, "tmp/a", .attributes.mode = 010000}},
    {false, {CHANGE_FIFO, "tmp/a", .attributes.mtime_ns = 1000000000}},
    {false, {CHANGE_FIFO, "tmp/a", .attributes.xattrs = BYTES("security.a\0\0\0\0\0")}},
    {false, {CHANGE_FIFO, "tmp/a", .attributes.xattrs = BYTES("user.a\0\0\0\0\2x")}},
    {false, {CHANGE_DATA, .data = BYTES("a")}},
    {false, {CHANGE_FILE_END}},
    {false, {CHANGE_FILE, "tmp/a", ""}},
    {true, {CHANGE_REMOVE, "tmp/a"}},
    {true, {CHANGE_DATA, .data = BYTES("")}},
    {true, {CHANGE_HOLE, .length = 0}},
    {true, {CHANGE_HOLE, .length = -1}},
    {true, {CHANGE_REUSE, .length = 1}},
    {true, {CHANGE_REUSE, .length = MAX_CHUNK_BYTES + 1, .digest = digest}},
};

static bool is_accepted(const struct change *change, bool is_in_file)
{
    AUTO_BUF struct buf stream = {0};
    AUTO_BUF struct buf copy = {0};
    if (is_in_file)
        change_encode(&stream, &(struct change){CHANGE_FILE, "tmp/file"});
    change_encode(&stream, change);
    if (is_in_file)
        change_encode(&stream, &(struct change){CHANGE_FILE_END});
    change_encode(&stream, &(struct change){CHANGE_END});
    return read_stream(buf_bytes(&stream), 1000, &copy);
}

START_TEST(a_malformed_change_is_refused)
{
    ck_assert(!is_accepted(&malformed[_i].change, malformed[_i].is_in_file));
}
END_TEST

START_TEST(lengths_are_bounded)
{
    bool is_over = _i;
    AUTO_FREE char *name = mem_printf("tmp/%0*d", 255 + is_over, 0);
    ck_assert_int_eq(is_accepted(&(struct change){CHANGE_REMOVE, name}, false), !is_over);

    AUTO_FREE char *path = mem_printf("%0*d", MAX_CHANGE_PATH + is_over, 0);
    for (size_t i = 50; i < MAX_CHANGE_PATH; i += 100)
        path[i] = '/';
    ck_assert_int_eq(is_accepted(&(struct change){CHANGE_REMOVE, path}, false), !is_over);

    AUTO_FREE char *zeros = mem_alloc(MAX_CHUNK_BYTES + 1);
    struct change chunk = {CHANGE_DATA, .data = {zeros, MAX_CHUNK_BYTES + is_over}};
    ck_assert_int_eq(is_accepted(&chunk, true), !is_over);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_stream_is_read_back_however_it_is_split);
    tcase_add_test(tests, only_a_whole_or_empty_stream_is_accepted);
    ADD_TABLE(tests, a_malformed_change_is_refused, malformed);
    tcase_add_loop_test(tests, lengths_are_bounded, 0, 2);
}
