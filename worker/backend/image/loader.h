/* Runs loads on threads of their own, so that they outlast the starts that wait for them. Starts
 * that need the same name share one load. */
#pragma once

#include "worker/backend/container.h"
#include "worker/backend/image/source.h"

struct image_loader;

struct image_loader *image_loader_new(const struct image_store *store, bool is_refresh,
                                      double stall_sec);

/* Starts or joins image_source_load, and waits for it until the deadline. */
bool image_loader_await(struct image_loader *loader, const struct image_source *source,
                        const struct deadline *deadline, struct image_pin *pin, struct error *err);

/* Waits for the threads, which return soon once the store is stopping. */
void image_loader_free(struct image_loader *loader);
