/* Finds a sandbox's image on the engine, and says which one a container has. */
#include "lib/util/text.h"
#include "worker/backend/docker/engine.h"
#include "worker/backend/pin.h"

struct search {
    struct engine *engine;
    int64_t deadline_ms;
    json_object *found;
};

static bool get_image(struct engine *engine, const char *image, struct rest_call *call,
                      struct error *err)
{
    AUTO_BUF struct buf name = {0};
    url_escape(&name, image, "/:@");
    return rest_call(&engine->rest, call, err, "/images/%s/json", buf_text(&name));
}

/* Pulls the image if the profile says so. Leaves its description in `call`. */
static bool get_or_pull(struct engine *engine, struct rest_call *call, struct error *err)
{
    const struct profile *profile = call->deadline->spec->profile;
    if (!text_equal(profile->pull, "always")) {
        bool found = get_image(engine, profile->image, call, err);
        if (found || call->status != 404)
            return found || error_prefix(err, "looking for the image %s", profile->image);
    }
    if (text_equal(profile->pull, "never"))
        return error_set(err, ERROR_SYSTEM,
                         "%s lacks the image %s: load it there, or set \"pull\" to missing",
                         engine->rest.shown, profile->image);
    return docker_pull(engine, call->deadline, err) && get_image(engine, profile->image, call, err);
}

/* An image has a reference for each name that it was pulled by. NULL if none has that digest. */
static const char *find_reference(const json_object *image, const char *digest)
{
    json_object *references = js_get(image, "RepoDigests");
    for (size_t i = 0; digest && i < js_len(references); i++)
        if (text_equal(image_reference_digest(js_str_at(references, i)), digest))
            return js_str_at(references, i);
    return NULL;
}

const char *docker_pinned_name(const json_object *image, const struct image_pin *pin)
{
    const char *reference = find_reference(image, image_reference_digest(pin->reference));
    return reference ? reference : js_str_or(image, "Id", "");
}

/* With containerd's image store, the Id is the digest of a manifest, not of the configuration. */
static void describe(const json_object *image, const char *wanted, struct image_pin *pin)
{
    *pin = (struct image_pin){0};
    const char *id = js_str_or(image, "Id", "");
    const char *reference = find_reference(image, image_reference_digest(wanted));
    image_pin_add(pin, reference ? reference : js_str_at(js_get(image, "RepoDigests"), 0));
    if (!find_reference(image, id))
        image_pin_add(pin, id);
}

static enum pin_outcome try_name(void *arg, const struct sandbox_spec *attempt, struct error *err)
{
    struct search *search = arg;
    AUTO_REST_CALL struct rest_call call = {.deadline =
                                                &(struct deadline){search->deadline_ms, attempt}};
    if (!get_or_pull(search->engine, &call, err))
        return err->code == ERROR_SYSTEM ? PIN_MISSING : PIN_FAILED;
    struct image_pin found;
    describe(call.reply, attempt->pin->reference, &found);
    if (!image_pin_check(attempt, &found, err))
        return PIN_MISSING;
    search->found = json_object_get(call.reply);
    return PIN_FOUND;
}

json_object *docker_find_image(struct engine *engine, const struct deadline *deadline,
                               struct error *err)
{
    static const enum pin_name order[] = {PIN_BY_ID, PIN_BY_REFERENCE, PIN_BY_PROFILE, PIN_END};
    if (deadline->spec->pin) {
        struct search search = {engine, deadline->at_ms};
        image_pin_search(deadline->spec, order, try_name, &search, err);
        return search.found;
    }
    AUTO_REST_CALL struct rest_call call = {.deadline = deadline};
    return get_or_pull(engine, &call, err) ? json_object_get(call.reply) : NULL;
}

bool docker_identify_image(struct backend_instance *instance, const char *name,
                           struct image_pin *pin, struct error *err)
{
    struct engine *engine = (struct engine *)instance;
    AUTO_REST_CALL struct rest_call container = {0};
    AUTO_REST_CALL struct rest_call image = {0};
    if (!rest_call(&engine->rest, &container, err, "/containers/%s/json", name) ||
        !get_image(engine, js_str_or(container.reply, "Image", ""), &image, err))
        return false;
    describe(image.reply, js_str_or(js_get(container.reply, "Config"), "Image", ""), pin);
    return *pin->id || *pin->reference ||
           error_set(err, ERROR_SYSTEM, "%s gives no digest for its image", engine->rest.shown);
}
