/* The bound on what waits to be sent to a guest, which here is a socket that is never read. */
#include <sys/socket.h>

#include "lib/event/pool.h"
#include "lib/fs/fs.h"
#include "tests/unit/unit.h"
#include "worker/sandbox/channel.h"

#define CALLS 8

static struct loop *loop;
static struct channel *channel;
static int guest;
static struct call calls[CALLS];
static char *zeros;

static void stop(void *arg)
{
    (void)arg;
    loop_stop(loop);
}

static void on_end(void *arg, json_object *reply, struct bytes raw)
{
    (void)raw;
    json_object_put(reply);
    stop(arg);
}

static void say(enum frame_type type, uint32_t stream, struct bytes payload)
{
    AUTO_BUF struct buf frame = {0};
    frame_write(&frame, type, stream, payload);
    ck_assert(fs_write_all(guest, buf_bytes(&frame)));
}

static void attach(void *arg, struct waiter *waiter)
{
    channel_attach(channel, arg, (struct worker_hello){0}, waiter);
}

static void greet(void *transport)
{
    loop_await(loop, attach, transport);
}

static void open_channel(void)
{
    int ends[2];
    ck_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    guest = ends[1];
    zeros = mem_alloc(8 * MIB);
    loop = loop_new();
    channel = channel_new(loop, 60000, stop, NULL);
    say(FRAME_HELLO, 0, bytes_of("{\"version\":4,\"life\":\"a\"}"));
    struct transport transport = {.fd = ends[0]};
    struct pool *pool = pool_new(loop, 1);
    pool_run(pool, greet, stop, &transport);
    loop_run(loop);
    pool_free(pool);
    ck_assert(channel_is_up(channel));
}

static void close_channel(void)
{
    channel_free(channel);
    loop_free(loop);
    fd_close(&guest);
    free(zeros);
}

static void open_call(struct call *call, size_t request_len)
{
    static const struct call_events events = {NULL, stop, on_end};
    AUTO_JS json_object *request = json_object_new_object();
    *call = (struct call){&events};
    ck_assert(call_open(call, channel, request, (struct bytes){zeros, request_len}));
}

/* Sends a window, which the guest gives credit for. */
static void send_window(struct call *call)
{
    ck_assert_uint_eq(call_send(call, (struct bytes){zeros, STREAM_WINDOW}), STREAM_WINDOW);
    say(FRAME_CREDIT, call->stream, (struct bytes){"\0\x10\0\0", 4});
    loop_run(loop);
}

START_TEST(each_open_call_may_have_its_request_and_a_window_waiting)
{
    for (size_t i = 0; i < CALLS; i++) {
        open_call(&calls[i], 8 * MIB);
        send_window(&calls[i]);
    }
    ck_assert(channel_is_up(channel));
    call_abandon(&calls[0]);
    say(FRAME_REPLY, calls[1].stream, bytes_of("{}"));
    loop_run(loop);
    ck_assert(channel_is_up(channel));
}
END_TEST

START_TEST(credit_for_what_was_not_read_cuts_the_channel)
{
    open_call(calls, 0);
    for (int windows = 0; channel_is_up(channel); windows++) {
        ck_assert_int_lt(windows, 4);
        send_window(calls);
    }
}
END_TEST

START_TEST(so_do_replies_to_requests_that_were_not_read)
{
    for (int requests = 0; channel_is_up(channel); requests++) {
        ck_assert_int_lt(requests, 5);
        open_call(calls, 8 * MIB);
        say(FRAME_REPLY, calls->stream, bytes_of("{}"));
        loop_run(loop);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_channel, close_channel);
    tcase_add_test(tests, each_open_call_may_have_its_request_and_a_window_waiting);
    tcase_add_test(tests, credit_for_what_was_not_read_cuts_the_channel);
    tcase_add_test(tests, so_do_replies_to_requests_that_were_not_read);
}
