/* The stream of pods/exec: WebSocket messages whose first byte says which standard stream they are
 * of. Version 5 of that protocol adds only the closing of input, which a channel never needs. */
#pragma once

#include "lib/net/wire.h"

/* Appends the headers that ask for it. Returns the Sec-WebSocket-Accept that must come back, for
 * the caller to free. */
char *websocket_ask(struct buf *headers);

struct codec *websocket_codec_new(void);
