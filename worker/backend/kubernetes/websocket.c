#include "worker/backend/kubernetes/websocket.h"

#include <openssl/rand.h>
#include <openssl/sha.h>
#include <string.h>
#include <wslay/wslay.h>

#include "lib/util/base64.h"
#include "worker/backend/container.h"

#define ACCEPT_SALT "258EAFA5-E914-47DA-95CA-C5AB0DC85B11" /* RFC 6455 */
#define MAX_MESSAGE ((size_t)(128 * KIB)) /* the server passes on only whole messages */
#define MAX_ERROR_TEXT ((size_t)(2 * KIB))
#define MAX_PONG_BACKLOG ((size_t)(8 * MIB))

enum stream { STREAM_UNKNOWN = -1, STREAM_INPUT, STREAM_OUTPUT, STREAM_ERRORS, STREAM_STATUS };

struct websocket {
    struct codec codec;
    wslay_frame_context_ptr frames;
    struct buf *raw; /* these two are valid only during encode or decode */
    struct buf *raw_out;

    uint64_t frame_seen; /* bytes of the current frame */
    int stream;          /* of the current message */
    struct buf ping;
    struct buf error_text;
    struct buf end;
};

char *websocket_handshake(struct buf *headers)
{
    unsigned char nonce[16];
    unsigned char hash[SHA_DIGEST_LENGTH];
    if (RAND_bytes(nonce, sizeof nonce) != 1)
        abort();
    AUTO_BUF struct buf key = {0};
    base64_encode(&key, (struct bytes){(char *)nonce, sizeof nonce});
    buf_printf(headers,
               "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
               "Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Key: %s",
               key.data);
    buf_add_text(&key, ACCEPT_SALT);
    SHA1((unsigned char *)key.data, key.len, hash);
    struct buf accept = {0};
    base64_encode(&accept, (struct bytes){(char *)hash, sizeof hash});
    return buf_steal(&accept);
}

static ssize_t on_send(const uint8_t *data, size_t len, int flags, void *arg)
{
    (void)flags;
    buf_add(((struct websocket *)arg)->raw_out, data, len);
    return (ssize_t)len;
}

static ssize_t on_recv(uint8_t *data, size_t len, int flags, void *arg)
{
    (void)flags;
    struct buf *raw = ((struct websocket *)arg)->raw;
    len = MIN(len, raw->len);
    memcpy(data, buf_text(raw), len);
    buf_consume(raw, len);
    return len ? (ssize_t)len : -1;
}

static int make_mask(uint8_t *mask, size_t len, void *arg)
{
    (void)arg;
    return RAND_bytes(mask, (int)len) == 1 ? 0 : -1;
}

/* Sends a part of a frame of `total` bytes. */
static void send_part(struct websocket *self, uint8_t opcode, size_t total, struct bytes part)
{
    struct wslay_frame_iocb frame = {.fin = 1,
                                     .opcode = opcode,
                                     .payload_length = total,
                                     .mask = 1,
                                     .data = (const uint8_t *)part.data,
                                     .data_length = part.len};
    if (wslay_frame_send(self->frames, &frame) != (ssize_t)part.len)
        abort();
}

static void encode(struct codec *codec, struct buf *plain, struct buf *raw_out)
{
    struct websocket *self = (struct websocket *)codec;
    self->raw_out = raw_out;
    while (plain->len) {
        size_t len = MIN(plain->len, MAX_MESSAGE);
        send_part(self, WSLAY_BINARY_FRAME, 1 + len, (struct bytes){&(char){STREAM_INPUT}, 1});
        send_part(self, WSLAY_BINARY_FRAME, 1 + len, (struct bytes){plain->data, len});
        buf_consume(plain, len);
    }
}

/* Ends the stream: the relay writes to stderr only when it fails, and the status comes last. */
static const char *end_with_error(struct websocket *self)
{
    AUTO_JS json_object *status =
        self->stream == STREAM_STATUS ? js_parse(buf_bytes(&self->error_text)) : NULL;
    if (status && !js_str(status, "message"))
        return "the exec ended";
    buf_add_text(&self->end, "the exec said: ");
    backend_quote(&self->end, bytes_of(js_str_or(status, "message", self->error_text.data)), 400);
    return self->end.data;
}

static const char *on_data(struct websocket *self, struct bytes part, bool ends_message,
                           struct buf *plain)
{
    if (self->stream == STREAM_UNKNOWN && part.len) {
        self->stream = (unsigned char)*part.data;
        part = (struct bytes){part.data + 1, part.len - 1};
    }
    if (self->stream == STREAM_OUTPUT)
        buf_add(plain, part.data, part.len);
    else if (part.len)
        buf_add(&self->error_text, part.data, part.len);
    if (self->error_text.len >= (ends_message ? 1 : MAX_ERROR_TEXT))
        return end_with_error(self);
    if (ends_message)
        self->stream = STREAM_UNKNOWN;
    return NULL;
}

/* wslay has refused control frames of over 125 bytes. */
static void on_ping(struct websocket *self, struct bytes part, bool ends_frame)
{
    buf_add(&self->ping, part.data, part.len);
    if (!ends_frame)
        return;
    if (self->raw_out->len < MAX_PONG_BACKLOG)
        send_part(self, WSLAY_PONG, self->ping.len, buf_bytes(&self->ping));
    buf_free(&self->ping);
}

static const char *decode(struct codec *codec, struct buf *raw, struct buf *plain,
                          struct buf *raw_out)
{
    struct websocket *self = (struct websocket *)codec;
    self->raw = raw;
    self->raw_out = raw_out;
    for (const char *end = NULL;;) {
        struct wslay_frame_iocb frame;
        ssize_t len = wslay_frame_recv(self->frames, &frame);
        /* wslay also returns WANT_READ after reading only part of a header. */
        if (len == WSLAY_ERR_WANT_READ && raw->len)
            continue;
        if (len < 0)
            return len == WSLAY_ERR_WANT_READ ? NULL : "the server's WebSocket stream is damaged";
        struct bytes part = {(const char *)frame.data, frame.data_length};
        self->frame_seen += part.len;
        bool ends_frame = self->frame_seen == frame.payload_length;
        if (ends_frame)
            self->frame_seen = 0;

        if (frame.opcode == WSLAY_CONNECTION_CLOSE)
            end = "the server closed the exec";
        else if (frame.opcode == WSLAY_PING)
            on_ping(self, part, ends_frame);
        else if (!wslay_is_ctrl_frame(frame.opcode))
            end = on_data(self, part, ends_frame && frame.fin, plain);
        if (end)
            return end;
    }
}

static void free_websocket(struct codec *codec)
{
    struct websocket *self = (struct websocket *)codec;
    wslay_frame_context_free(self->frames);
    buf_free(&self->ping);
    buf_free(&self->error_text);
    buf_free(&self->end);
    free(self);
}

struct codec *websocket_codec_new(void)
{
    static const struct wslay_frame_callbacks callbacks = {
        .send_callback = on_send, .recv_callback = on_recv, .genmask_callback = make_mask};
    struct websocket *self = mem_alloc(sizeof *self);
    self->codec = (struct codec){.decode = decode, .encode = encode, .free = free_websocket};
    self->stream = STREAM_UNKNOWN;
    if (wslay_frame_context_init(&self->frames, &callbacks, self) != 0)
        abort();
    return &self->codec;
}
