/* A session's exposed ports: changing them, and opening tunnels to them. */
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/session/private.h"

struct ended_exposures {
    struct session *session;
    const json_object *earlier;
};

static void close_ended_tunnels(void *arg, struct waiter *waiter)
{
    const struct ended_exposures *ended = arg;
    const struct session *session = ended->session;
    JS_EACH (each, ended->earlier)
        if (session->sandbox && session->sandbox->channel &&
            !json_object_equal(each.value, js_get(session->choices.ports, each.key)))
            channel_close_ports(session->sandbox->channel, each.key);
    waiter_wake(waiter);
}

static void swap_ports(struct session *session, json_object **other)
{
    json_object *present = session->choices.ports;
    session->choices.ports = *other;
    *other = present;
    session_note_choices(session);
}

bool session_set_ports(struct session *session, json_object *ports, struct error *err)
{
    if (json_object_equal(ports, session->choices.ports))
        return session_update_record(session, err); /* an earlier worker may have got this far */
    AUTO_JS json_object *other = js_copy(ports);
    swap_ports(session, &other);
    if (!session_update_record(session, err)) {
        swap_ports(session, &other);
        return false;
    }
    loop_await(session->services->loop, close_ended_tunnels,
               &(struct ended_exposures){session, other});
    return fields_store(session, err);
}

bool session_had_traffic(const struct session *session, int64_t window_ms)
{
    return session->traffic_ms && clock_ms() - session->traffic_ms < window_ms;
}

struct exposure sessions_find_exposure(const struct sessions *sessions,
                                       const struct tunnel_request *request)
{
    ASSERT_ON_LOOP();
    const struct session *session =
        request->session && request->exposure ? map_get(&sessions->by_key, request->session) : NULL;
    return exposure_read(session ? js_get(session_view(session).ports, request->exposure) : NULL);
}

void sessions_open_tunnel(struct sessions *sessions, const struct tunnel_request *request,
                          struct port_client *client)
{
    struct session *session = map_get(&sessions->by_key, request->session);
    struct session_view view = session_view(session);
    client->traffic_ms = &session->traffic_ms;
    if (request->is_anonymous && !(view.profile && view.profile->public_ports))
        port_client_refuse(client, TUNNEL_NOT_PUBLIC);
    else if (sandbox_is_connected(view.sandbox))
        channel_open_port(view.sandbox->channel, client);
    else if (view.sandbox || session->state != SESSION_IDLE || !view.is_loaded)
        port_client_refuse(client, TUNNEL_DETACHED);
    else
        port_client_refuse(client, TUNNEL_NO_SANDBOX);
}
