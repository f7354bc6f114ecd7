#include "lib/kafka/login.h"

#include "lib/kafka/properties.h"
#include "lib/kafka/tls_reload.h"
#include "lib/kafka/token_renewal.h"
#include "lib/obs/log.h"
#include "lib/util/stoppable.h"
#include "lib/util/text.h"

#define CHECK_INTERVAL_MS 500

/* Held to set the login up, and to start or stop the thread, which never takes it. */
static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static struct stoppable thread;
static bool is_running;
static atomic_bool stopping;

/* The thread's own, while it runs. */
static struct kafka_properties properties;
static bool is_tls_stale;
static char *tls_warning;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_object *values; /* only the thread replaces it */
static rd_kafka_t **clients;
static size_t client_count;

/* An engine's key belongs to the client that has loaded the engine. */
static bool reloads_tls(void)
{
    return kafka_properties_have_file(&properties, "ssl.") &&
           !js_get(properties.given, "ssl.engine.location");
}

/* With `lock`. */
static void update_client(rd_kafka_t *kafka)
{
    const char *user = js_str(values, "sasl.username");
    const char *password = js_str(values, "sasl.password");
    if (user && password)
        rd_kafka_error_destroy(rd_kafka_sasl_set_credentials(kafka, user, password));
    token_renewal_apply(kafka);
}

static void update_clients(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < client_count; i++)
        update_client(clients[i]);
    pthread_mutex_unlock(&lock);
}

/* A failed load is repeated, since a file may have been missing for just that moment. */
static void check_tls(bool has_changed)
{
    struct error err;
    if (has_changed || is_tls_stale) {
        is_tls_stale = !kafka_tls_load(values, &err);
        if (is_tls_stale)
            error_prefix(&err, "the last certificates stay in use");
        else
            log_info("new connections to Kafka use the new certificates");
    }
    const char *warning = is_tls_stale || !kafka_tls_check_own(&err) ? err.message : NULL;
    if (warning && !text_equal(warning, tls_warning))
        log_warning("Kafka: %s", warning);
    mem_set(&tls_warning, warning);
}

static void *keep_current(void *arg)
{
    (void)arg;
    for (unsigned changed = 0;; changed = kafka_properties_reload(&properties)) {
        if (changed) {
            pthread_mutex_lock(&lock);
            js_replace(&values, kafka_properties_values(&properties));
            pthread_mutex_unlock(&lock);
        }
        if (kafka_tls_is_loaded())
            check_tls(changed & CHANGED_TLS);
        if (token_renewal_step(values, changed & CHANGED_SASL, &stopping) || changed & CHANGED_SASL)
            update_clients();
        if (!stoppable_sleep(&thread, CHECK_INTERVAL_MS))
            break;
    }
    msk_close();
    return NULL;
}

static void start_thread(void)
{
    stopping = false;
    if (!stoppable_start(&thread, keep_current, NULL))
        abort();
    is_running = true;
}

static bool set_up(const struct config *config, struct error *err)
{
    if (!kafka_properties_open(&properties, config, err))
        return false;
    AUTO_JS json_object *first = kafka_properties_values(&properties);
    if (!token_renewal_open(first, config, err))
        return false;
    values = STEAL(first);
    return true;
}

json_object *kafka_login_values(const struct config *config, struct error *err)
{
    pthread_mutex_lock(&setup_lock);
    bool ok = is_running || values || set_up(config, err);
    if (ok && !json_object_equal(config->kafka, properties.given))
        ok = error_set(err, ERROR_SYSTEM, "all fleets must have the same Kafka properties");
    pthread_mutex_unlock(&setup_lock);
    pthread_mutex_lock(&lock);
    json_object *copy = ok ? js_copy(values) : NULL;
    pthread_mutex_unlock(&lock);
    return copy;
}

static bool load_first_tls(struct error *err)
{
    if (is_running || !reloads_tls() || kafka_tls_is_loaded())
        return true;
    if (!kafka_tls_load(values, err))
        return false;
    if (!kafka_tls_is_loaded())
        log_warning("librdkafka has a copy of OpenSSL of its own, so new certificates for Kafka "
                    "need a restart");
    return true;
}

rd_kafka_t *kafka_login_new_client(rd_kafka_type_t type, rd_kafka_conf_t *conf, struct error *err)
{
    pthread_mutex_lock(&setup_lock);
    rd_kafka_t *kafka = NULL;
    if (load_first_tls(err))
        kafka = kafka_tls_new_client(type, conf, err);
    else
        rd_kafka_conf_destroy(conf);
    if (kafka && (kafka_properties_have_file(&properties, "") || token_renewal_method())) {
        pthread_mutex_lock(&lock);
        clients = mem_resize(clients, (client_count + 1) * sizeof(rd_kafka_t *));
        clients[client_count++] = kafka;
        update_client(kafka);
        pthread_mutex_unlock(&lock);
        if (!is_running)
            start_thread();
    }
    pthread_mutex_unlock(&setup_lock);
    return kafka;
}

void kafka_login_forget(rd_kafka_t *kafka)
{
    pthread_mutex_lock(&setup_lock);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < client_count; i++)
        if (clients[i] == kafka)
            clients[i] = clients[--client_count];
    pthread_mutex_unlock(&lock);
    if (is_running && !client_count) {
        stopping = true;
        stoppable_stop(&thread);
        is_running = false;
    }
    pthread_mutex_unlock(&setup_lock);
}
