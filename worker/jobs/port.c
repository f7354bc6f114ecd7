/* The port job. */
#include "worker/jobs/port.h"

#include "lib/util/text.h"
#include "lib/util/token.h"
#include "proto/port.h"

#include <string.h>

#define MAX_EXPOSURES 32
#define HOST_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._:[]{}"

static bool read_port(const char *text, int64_t *port, struct error *err)
{
    *port = text_equal(text, "*") ? EVERY_PORT : port_parse(bytes_of(text));
    return *port || text_equal(text, "*") ||
           error_set(err, ERROR_INVALID_JOB,
                     "field \"port\" must be a number from 1 to 65535, or \"*\" for every port");
}

/* The id of the port's exposure, or NULL. */
static const char *find_port(const json_object *ports, int64_t port)
{
    JS_EACH (each, ports)
        if (exposure_read(each.value).port == port)
            return each.key;
    return NULL;
}

static json_object *copy_ports(const struct job_run *job)
{
    json_object *ports = session_info(job->session).choices->ports;
    return ports ? js_copy(ports) : json_object_new_object();
}

static void describe(const struct job_run *job, const char *id, const json_object *record,
                     json_object *out)
{
    struct exposure exposure = exposure_read(record);
    AUTO_FREE char *origin = preview_origin(&job->context.services->preview, exposure.port, id);
    if (exposure.port == EVERY_PORT)
        js_set_str(out, "port", "*");
    else
        js_set_int(out, "port", exposure.port);
    js_set_bool(out, "public", exposure.public);
    js_setf(out, "url", "%s/%s%s", origin, exposure.public ? "" : "?" TOKEN_PARAMETER "=",
            exposure.public ? "" : exposure_token(&exposure).text);
    js_set_str(out, "origin", origin);
    js_set_str(out, "token", exposure_token(&exposure).text);
    js_copy_member(out, record, "host");
    js_copy_member(out, record, "key_id");
    if (js_len(exposure.https_ports))
        js_set(out, "https_ports", exposure_https_ports(&exposure));
}

static bool check_exposure(const struct job_run *job, struct error *err)
{
    const struct port_expose_job *spec = &job->spec.as.port_expose;
    const char *profile = session_info(job->session).profile;
    if (spec->public && !config_profile(job->config, profile)->public_ports)
        return error_set(err, ERROR_PERMISSION_DENIED,
                         "profile %s does not allow public ports (public_ports)", profile);
    return !spec->host || !spec->host[strspn(spec->host, HOST_CHARS)] ||
           error_set(err, ERROR_INVALID_JOB,
                     "field \"host\" must be a host name, optionally with a port");
}

static bool check_https_ports(const struct exposure *wanted, struct error *err)
{
    for (size_t i = 0; i < js_len(wanted->https_ports); i++) {
        int port = port_parse(js_bytes(js_at(wanted->https_ports, i)));
        if (!port || !exposure_has_port(wanted, port))
            return error_set(err, ERROR_INVALID_JOB,
                             "field \"https_ports[%zu]\" must be the number of a port that the job "
                             "exposes",
                             i);
    }
    return true;
}

/* A page of a public port could have left a service worker, which would see the token of a private
 * one. So a change of `public` gives a new origin. */
static struct mac choose_id(const struct job_run *job, const char *earlier_id,
                            const struct exposure *earlier)
{
    const struct port_expose_job *spec = &job->spec.as.port_expose;
    struct mac id = {0};
    if (spec->seed)
        return exposure_id_of(job->context.subject.tenant, spec->seed);
    if (earlier_id && earlier->public == spec->public)
        strncpy(id.text, earlier_id, EXPOSURE_ID_DIGITS);
    else
        token_make(id.text, sizeof id.text);
    return id;
}

static bool expose(struct job_run *job, struct error *err)
{
    const struct port_expose_job *spec = &job->spec.as.port_expose;
    struct exposure wanted = {.public = spec->public,
                              .host = spec->host,
                              .key_id = spec->key_id,
                              .https_ports = spec->https_ports};
    if (!read_port(spec->port, &wanted.port, err) || !check_exposure(job, err) ||
        !check_https_ports(&wanted, err))
        return false;
    const json_object *present = session_info(job->session).choices->ports;
    const char *earlier_id = find_port(present, wanted.port);
    struct exposure earlier = exposure_read(earlier_id ? js_get(present, earlier_id) : NULL);
    struct mac id = choose_id(job, earlier_id, &earlier);
    bool keeps_id = text_equal(id.text, earlier_id);
    if (!keeps_id && js_get(present, id.text))
        return error_set(err, ERROR_INVALID_JOB, "another port of the session has this \"seed\"");
    if (!earlier_id && js_len(present) >= MAX_EXPOSURES)
        return error_set(err, ERROR_QUOTA_EXCEEDED,
                         "the session has %d exposed ports, which is all that it may: close one",
                         MAX_EXPOSURES);

    char secret[MAC_DIGITS + 1];
    bool is_same = keeps_id && earlier.public == wanted.public &&
                   text_equal(earlier.host, wanted.host) &&
                   text_equal(earlier.key_id, wanted.key_id) &&
                   json_object_equal(earlier.https_ports, wanted.https_ports);
    wanted.secret = is_same ? earlier.secret : token_make(secret, sizeof secret);
    AUTO_JS json_object *ports = copy_ports(job);
    if (earlier_id)
        js_remove(ports, earlier_id);
    js_set(ports, id.text, exposure_write(&wanted));
    if (!session_set_ports(job->session, ports, err))
        return false;
    describe(job, id.text, js_get(ports, id.text), job->outcome);
    return true;
}

static int by_port(const void *a, const void *b)
{
    return (int)(js_int(*(json_object *const *)a, "port", EVERY_PORT) -
                 js_int(*(json_object *const *)b, "port", EVERY_PORT));
}

json_object *ports_describe(const struct job_run *job, const json_object *exposures)
{
    json_object *ports = json_object_new_array();
    JS_EACH (each, exposures)
        describe(job, each.key, each.value, js_push_object(ports));
    json_object_array_sort(ports, by_port);
    return ports;
}

static bool list(struct job_run *job, struct error *err)
{
    (void)err;
    js_set(job->outcome, "ports", ports_describe(job, session_info(job->session).choices->ports));
    return true;
}

static bool close_port(struct job_run *job, struct error *err)
{
    int64_t port;
    if (!read_port(job->spec.as.port_close.port, &port, err))
        return false;
    const char *id = find_port(session_info(job->session).choices->ports, port);
    if (!id) {
        if (!job->was_interrupted)
            job_warn(job, "port %s was not exposed", job->spec.as.port_close.port);
        return true;
    }
    AUTO_JS json_object *ports = copy_ports(job);
    js_remove(ports, id);
    return session_set_ports(job->session, ports, err);
}

const struct job_handler port_expose_handler = {.perform = expose};
const struct job_handler port_list_handler = {.perform = list, .needs_no_profile = true};
const struct job_handler port_close_handler = {.perform = close_port, .needs_no_profile = true};
