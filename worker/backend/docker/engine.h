/* Sandboxes as containers of a Docker engine, through its API. docs/docker.md describes them.
 *
 * A sandbox NAME is the container NAME, with the guest on an anonymous volume, and the volumes
 * NAME-workspace and NAME-tmp. All three carry the fleet's label. */
#pragma once

#include "worker/backend/rest.h"

#define FLEET_LABEL "boxfleet.fleet"

struct engine {
    struct backend_instance instance;
    struct rest rest;
    char api[16]; /* the start of a path: "/v1.41" */
    int64_t cpus;
    struct buf archive; /* what every new container gets */
};

/* The folders at the root that are volumes of the sandbox's user. NULL ends the list. */
extern const char *const docker_volumes[];

bool docker_open(struct backend_instance *instance, struct error *err);
bool docker_pack(const struct backend_instance *instance, struct buf *tar, struct error *err);
bool docker_create(struct backend_instance *instance, const struct sandbox_order *order,
                   struct error *err);
bool docker_pull(struct engine *engine, const struct patience *patience, struct error *err);

/* Where Docker's own client keeps its files. The caller frees it. */
char *docker_config_dir(void);

/* The registry of an image's name, as Docker's config file has it. The caller frees it. */
char *docker_registry_of(const char *image);

/* Takes apart the stream of an exec. */
struct codec *docker_codec_new(void);

/* Appends the text in a whole stream of that form, such as a log. */
void docker_stream_text(struct buf *out, struct bytes stream);
