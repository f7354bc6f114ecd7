/* Accepts connections on the event loop, and backs off while the process has no file to spare. */
#pragma once

#include "lib/event/loop.h"

struct acceptor;

typedef void accept_fn(void *arg, int fd); /* takes the socket, which is non-blocking */

/* The listener is borrowed. */
struct acceptor *acceptor_new(struct loop *loop, int listener, accept_fn *fn, void *arg);
void acceptor_pause(struct acceptor *acceptor);
void acceptor_resume(struct acceptor *acceptor);
void acceptor_free(struct acceptor *acceptor); /* takes NULL */
