/* A channel's transports: HTTP Upgrade, Docker's stream framing and Kubernetes' WebSocket. */
#include <string.h>
#include <sys/socket.h>

#include "lib/fs/fs.h"
#include "lib/net/conn.h"
#include "lib/net/upgrade.h"
#include "lib/util/clock.h"
#include "tests/unit/unit.h"
#include "worker/backend/docker/engine.h"
#include "worker/backend/kubernetes/websocket.h"

#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

static const struct {
    struct codec *(*make)(void);
    struct bytes raw;
    const char *plain;
    const char *end;
} streams[] = {
    {docker_codec_new, BYTES("\1\0\0\0\0\0\0\2ab\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\1c"), "abc"},
    {docker_codec_new, BYTES("\1\0\0\0\0\0\0\1a\2\0\0\0\0\0\0\7no\n\33go\n"), "a",
     "the exec said: no go"},
    {docker_codec_new, BYTES("HTTP/1.1 200"), "", "the engine's stream is damaged"},
    /* An empty message; then one in three fragments, the first empty, with a pong between them. */
    {websocket_codec_new, BYTES("\x82\1\1\2\0\0\2\1a\x8a\1z\x80\2bc\x82\2\1d"), "abcd"},
    {websocket_codec_new, BYTES("\x82\1\2\x82\2\1a\x82\4\2no\n"), "a", "the exec said: no"},
    {websocket_codec_new, BYTES("\x82\20\3{\"message\":\"x\"}"), "", "the exec said: x"},
    {websocket_codec_new, BYTES("\x82\3\3{}"), "", "the exec ended"},
    {websocket_codec_new, BYTES("\x82\2\1a\x88\2\3\xe8"), "a", "the server closed the exec"},
    {websocket_codec_new, BYTES("\x89\x7e\1\0"), "", "the server's WebSocket stream is damaged"},
};

START_TEST(a_stream_reads_the_same_however_it_is_split)
{
    struct bytes all = streams[_i].raw;
    for (size_t size = 1; size <= all.len; size++) {
        AUTO_TRANSPORT struct transport transport = {-1, .codec = streams[_i].make()};
        AUTO_BUF struct buf plain = {0};
        AUTO_BUF struct buf answer = {0};
        const char *end = NULL;
        for (size_t at = 0; at < all.len && !end; at += size) {
            buf_add(&transport.raw_input, all.data + at, MIN(size, all.len - at));
            end = transport.codec->decode(transport.codec, &transport.raw_input, &plain, &answer);
        }
        ck_assert_str_eq(buf_text(&plain), streams[_i].plain);
        ck_assert_pstr_eq(end, streams[_i].end);
    }
}
END_TEST

static const struct {
    const char *reply;
    int status; /* 0 if it is refused */
    const char *rest;
} replies[] = {
    {"HTTP/1.1 101 Yes\r\nupgrade:  tcp\r\n\r\nearly", 101, "early"},
    {"HTTP/1.1 403 No\r\nContent-Length: 2\r\n\r\nno", 403, "no"},
    {"HTTP/1.1 500 No\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nn\r\n1\r\no\r\n0\r\n\r\n", 500,
     "no"},
    {"HTTP/1.1 500 No\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nn\r\nffffffffffffffff\r\n", 500,
     "n"},
    {"HTTP/1.0 400 No\r\n\r\nuntil the end", 400, "until the end"},
    {"HTTP/1.1 101 Cut\r\n"},
    {"HTTP/1.\r\n\r\n"},
    {"SSH-2.0\r\n\r\n"},
};

START_TEST(an_upgrade_is_granted_or_refused)
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    AUTO_TRANSPORT struct transport transport = {ends[0]};
    AUTO_FD int server = ends[1];
    ck_assert(fs_write_all(server, bytes_of(replies[_i].reply)));
    shutdown(server, SHUT_WR);

    struct error err;
    AUTO_UPGRADE_REPLY struct upgrade_reply reply = {0};
    bool answered = upgrade_request(&transport, bytes_of("GET"), clock_ms() + 60000, &reply, &err);
    ck_assert_int_eq(answered ? reply.response.status : 0, replies[_i].status);
    bool switched = answered && reply.response.status == HTTP_SWITCHING;
    AUTO_FREE char *protocol = upgrade_header(&reply, "Upgrade");
    ck_assert_pstr_eq(protocol, switched ? "tcp" : NULL);
    if (answered)
        ck_assert_str_eq(buf_text(switched ? &transport.raw_input : &reply.body), replies[_i].rest);
}
END_TEST

START_TEST(a_silent_server_times_out)
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    AUTO_TRANSPORT struct transport transport = {ends[0]};
    AUTO_FD int server = ends[1];
    struct error err;
    AUTO_UPGRADE_REPLY struct upgrade_reply reply = {0};
    ck_assert(!upgrade_request(&transport, bytes_of("GET"), clock_ms() + 20, &reply, &err));
    ck_assert_str_eq(err.message, "timed out waiting for a response");
}
END_TEST

struct listener {
    struct loop *loop;
    struct conn *conn;
    struct buf received;
};

static void on_input(void *arg, struct buf *input)
{
    buf_add(&((struct listener *)arg)->received, input->data, input->len);
    buf_consume(input, input->len);
}

static void on_close(void *arg, const char *why)
{
    struct listener *listener = arg;
    conn_free(listener->conn);
    buf_printf(&listener->received, ", %s", why);
    loop_stop(listener->loop);
}

/* Nothing arrives on the socket, so only the bytes of the handshake can wake the connection. */
START_TEST(bytes_from_the_handshake_are_handled_before_the_close)
{
    static const char early[] = "\x89\2hi\x82\3\1ab\x82\3\2no";
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct transport transport = {ends[0], .codec = websocket_codec_new()};
    AUTO_FD int server = ends[1];
    buf_add(&transport.raw_input, early, sizeof early - 1);

    static const struct conn_events events = {on_input, on_close};
    struct listener listener = {loop_new()};
    listener.conn = conn_open(listener.loop, &transport, &events, &listener);
    loop_run(listener.loop);
    ck_assert_str_eq(buf_text(&listener.received), "ab, the exec said: no");

    unsigned char pong[9];
    ck_assert_int_eq(recv(server, pong, sizeof pong, 0), 8);
    ck_assert_mem_eq(pong, "\x8a\x82", 2);
    ck_assert((pong[6] ^ pong[2]) == 'h' && (pong[7] ^ pong[3]) == 'i');
    buf_free(&listener.received);
    loop_free(listener.loop);
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, a_stream_reads_the_same_however_it_is_split, streams);
    ADD_TABLE(tests, an_upgrade_is_granted_or_refused, replies);
    tcase_add_test(tests, a_silent_server_times_out);
    tcase_add_test(tests, bytes_from_the_handshake_are_handled_before_the_close);
}
