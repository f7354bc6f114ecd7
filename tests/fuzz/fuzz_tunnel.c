/* A worker's listener, through a socket, in front of one session with one exposure. It opens a
 * tunnel only for a proof of that exposure's secret, and only to its port.
 *
 * The first byte chooses how the input is split, and whether the request is given a valid proof. */
#include <unistd.h>

#include "lib/util/text.h"
#include "tests/fuzz/client.h"
#include "tests/fuzz/fuzz.h"
#include "worker/daemon/port_listener.h"

#define SECRET "secret"
#define PORT 8000

static int opened;

struct exposure sessions_find_exposure(const struct sessions *sessions,
                                       const struct tunnel_request *request)
{
    (void)sessions;
    bool exists = text_equal(request->session, "t:s") && text_equal(request->exposure, "e");
    return exists ? (struct exposure){.port = PORT, .secret = SECRET} : exposure_read(NULL);
}

void port_client_refuse(struct port_client *client, const char *status)
{
    (void)status;
    close(client->fd);
    if (client->on_end)
        client->on_end(client->arg);
}

void sessions_open_tunnel(struct sessions *sessions, const struct tunnel_request *request,
                          struct port_client *client)
{
    (void)sessions;
    assert(client->port == PORT && request->port == PORT && text_equal(client->exposure, "e"));
    assert(text_equal(client->proof.text, tunnel_reply_proof(SECRET, request->nonce).text));
    opened++;
    port_client_refuse(client, TUNNEL_REFUSED);
}

/* Replaces the line by one with a proof, if it can have one. Returns whether that must open. */
static bool sign(struct buf *line, const char *worker_nonce)
{
    AUTO_JS json_object *message = js_parse(buf_bytes(line));
    struct tunnel_request request = tunnel_request_read(message);
    if (!request.nonce)
        return false;
    struct mac proof = tunnel_request_proof(SECRET, worker_nonce, &request);
    request.proof = proof.text;
    AUTO_JS json_object *signed_message = tunnel_request_write(&request);
    buf_truncate(line, 0);
    buf_printf(line, "%s\n", js_text(signed_message).data);
    return sessions_find_exposure(NULL, &request).secret && request.port == PORT &&
           line->len <= MAX_HANDSHAKE_LINE;
}

void fuzz(struct bytes input)
{
    static struct config config = {.tunnel_listen = "127.0.0.1:0"};
    static struct services services = {.config = &config};
    static struct port_listener *listener;
    if (!listener) {
        struct error err;
        services.loop = loop_new();
        listener = port_listener_new(&services, NULL, &err);
    }
    if (!input.len)
        return;
    unsigned choice = (unsigned char)*input.data;
    AUTO_BUF struct buf nonce = {0};
    AUTO_BUF struct buf line = {0};
    buf_add(&line, input.data + 1, input.len - 1);
    int fd = client_connect(port_listener_address(listener));
    while (nonce.len <= NONCE_DIGITS)
        client_exchange(services.loop, fd, bytes_of(""), 1, &nonce);
    buf_truncate(&nonce, NONCE_DIGITS);
    bool must_open = choice % 2 && sign(&line, buf_text(&nonce));
    opened = 0;
    client_exchange(services.loop, fd, buf_bytes(&line), line.len / (1 + choice / 2 % 4) + 1,
                    &nonce);
    while (must_open && !opened)
        client_run_loop(services.loop);
    client_reset(fd);
    client_run_loop(services.loop);
    assert(opened == must_open);
}
