#include "guest/link.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"

#define READ_SIZE ((size_t)(256 * KIB))

struct peer {
    int fd;
    struct buf input;
};

static struct {
    int listener;
    char *secret;
    const struct link_events *events;
    struct peer worker;
    struct peer stranger; /* has not said hello yet */
    struct buf output;
    int64_t fence;
    int64_t heard_ms;
} self = {.worker.fd = -1, .stranger.fd = -1};

void link_start(int listener, const char *secret, const struct link_events *events)
{
    fcntl(listener, F_SETFL, O_NONBLOCK);
    self.listener = listener;
    self.secret = mem_strdup(secret);
    self.events = events;
    self.heard_ms = clock_ms();
}

static void peer_close(struct peer *peer)
{
    fd_close(&peer->fd);
    buf_free(&peer->input);
}

static void cut(void)
{
    peer_close(&self.worker);
    self.events->on_cut();
    buf_free(&self.output);
}

/* False if the connection has ended. */
static bool peer_read(struct peer *peer, size_t most)
{
    ssize_t len = recv(peer->fd, buf_reserve(&peer->input, most), most, 0);
    if (len > 0)
        buf_commit(&peer->input, (size_t)len);
    return len > 0 || (len < 0 && errno == EAGAIN);
}

/* Takes as long for a near miss as for a far one. */
static bool is_secret(const char *guess)
{
    size_t len = strlen(self.secret);
    int difference = strlen(guess) != len;
    for (size_t i = 0; i < len && guess[i]; i++)
        difference |= guess[i] ^ self.secret[i];
    return !difference;
}

static void serve_stranger(void)
{
    struct frame frame;
    enum frame_verdict verdict = FRAME_ILLEGAL;
    if (peer_read(&self.stranger, FRAME_CONTROL_MAX))
        verdict = frame_read(buf_bytes(&self.stranger.input), FROM_WORKER, false, &frame);
    if (verdict == FRAME_PARTIAL)
        return;
    AUTO_JS json_object *hello = verdict == FRAME_WHOLE ? frame_message(&frame, NULL) : NULL;
    if (hello && is_secret(js_str_or(hello, "secret", "")) &&
        js_int(hello, "fence", -1) >= self.fence) {
        cut();
        self.fence = js_int(hello, "fence", -1);
        self.worker.fd = fd_steal(&self.stranger.fd);
        self.heard_ms = clock_ms();
        AUTO_JS json_object *answer = json_object_new_object();
        js_set_int(answer, "version", CHANNEL_VERSION);
        frame_write_message(&self.output, FRAME_HELLO, 0, answer, bytes_of(""));
    }
    peer_close(&self.stranger);
}

static void serve_worker(void)
{
    struct buf *input = &self.worker.input;
    if (!peer_read(&self.worker, READ_SIZE)) {
        cut();
        return;
    }
    struct frame frame;
    enum frame_verdict verdict;
    while ((verdict = frame_read(buf_bytes(input), FROM_WORKER, true, &frame)) == FRAME_WHOLE) {
        bool idle = frame.type == FRAME_PING;
        self.heard_ms = clock_ms();
        if (idle)
            frame_write(&self.output, FRAME_PONG, 0, bytes_of(""));
        else
            self.events->on_frame(&frame);
        buf_consume(input, FRAME_HEADER_SIZE + frame.payload.len);
        if (idle && !input->len)
            buf_free(input);
    }
    if (verdict == FRAME_ILLEGAL)
        cut();
}

void link_watch(struct poller *poller)
{
    poller_add(poller, self.listener, POLLIN);
    poller_add(poller, self.stranger.fd, POLLIN);
    poller_add(poller, self.worker.fd, (short)(POLLIN | (self.output.len ? POLLOUT : 0)));
}

void link_serve(const struct poller *poller)
{
    if (poller_is_ready(poller, self.worker.fd))
        serve_worker();
    if (poller_is_ready(poller, self.stranger.fd))
        serve_stranger();
    if (poller_is_ready(poller, self.listener)) {
        peer_close(&self.stranger);
        self.stranger.fd = accept4(self.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    }
}

struct buf *link_output(void)
{
    return &self.output;
}

void link_flush(void)
{
    if (!self.output.len)
        return;
    bool pong_only = self.output.len == FRAME_HEADER_SIZE;
    ssize_t len = send(self.worker.fd, self.output.data, self.output.len, MSG_NOSIGNAL);
    if (len < 0 && errno != EAGAIN)
        cut();
    else if (len > 0)
        buf_consume(&self.output, (size_t)len);
    if (pong_only && !self.output.len) /* a quiet guest gives its buffers back */
        buf_free(&self.output);
}

void link_refuse(uint32_t stream, const struct error *err)
{
    AUTO_JS json_object *reply = json_object_new_object();
    reply_set_error(reply, err);
    frame_write_message(&self.output, FRAME_REPLY, stream, reply, bytes_of(""));
}

int64_t link_heard_ms(void)
{
    return self.heard_ms;
}
