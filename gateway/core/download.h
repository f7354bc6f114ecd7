/* Sends a blob as the reply to a call, in constant memory. */
#pragma once

#include "gateway/core/call.h"

/* Finishes the call, with the tenant's blob `id` or the part that its Range header asks for. A
 * whole blob is verified, and its reply is cut short if it is damaged. */
void download_start(struct http_call *call, const char *id);

/* The same for the whole blob whatever the request asks, with that status, and perhaps compressed.
 */
void download_start_whole(struct http_call *call, const char *id, int status, bool uses_gzip);
