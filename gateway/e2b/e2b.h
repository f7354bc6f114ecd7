/* E2B's API, as a translation to ordinary jobs. docs/e2b.md describes it. */
#pragma once

#include "gateway/ports/preview.h"

extern const struct preview_extension e2b_preview_extension;

/* False, with the request untouched, if it is not of this API. `preview` is NULL unless the request
 * came to the origin of a port. */
bool e2b_serve(struct gateway *gateway, struct httpd_request *request,
               const struct preview_target *preview);
