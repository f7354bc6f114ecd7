/* What the backends that run containers have in common. */
#pragma once

#include "worker/backend/backend.h"

/* On a volume that jobs cannot write. */
#define CONTAINER_GUEST_DIR "/boxfleet"
#define CONTAINER_GUEST CONTAINER_GUEST_DIR "/boxfleet-guest"

bool container_check_profile(const struct profile *profile, struct error *err);

/* Bounds a wait of several steps. */
struct patience {
    int64_t deadline_ms;               /* on clock_ms */
    const struct sandbox_order *order; /* or NULL */
};

struct patience patience_for_start(const struct backend_instance *instance,
                                   const struct sandbox_order *order);

/* False once nobody waits for the order, or with UNREACHABLE once the time is over. */
bool patience_lasts(const struct patience *patience, struct error *err);
bool patience_sleep(const struct patience *patience, int64_t ms, struct error *err);

/* Appends words that a server or a sandbox chose, as one line of UTF-8 of about `most` bytes. */
void container_quote(struct buf *out, struct bytes words, size_t most);

void finding_say(struct exit_info *exit_info, const char *format, ...) PRINTF_LIKE(2, 3);
