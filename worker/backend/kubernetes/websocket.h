/* The stream of pods/exec: WebSocket messages whose first byte is the standard stream's number.
 * Version 5 of that protocol adds only closing stdin, which the channel never needs. */
#pragma once

#include "lib/net/transport.h"

/* Appends the upgrade headers. Returns the expected Sec-WebSocket-Accept, for the caller to
 * free. */
char *websocket_handshake(struct buf *headers);

struct codec *websocket_codec_new(void);
