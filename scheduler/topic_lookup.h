/* Asks Kafka which of many topics exist, with a client that is then destroyed. A librdkafka client
 * never forgets a topic's name, and asks for each missing one every second for as long as it lives.
 */
#pragma once

#include "service/daemon.h"

#define TOPIC_LOOKUP_MAX 256

/* Gets an object of the names, each true unless Kafka said that the topic cannot be used. NULL if
 * Kafka did not answer. */
typedef void topic_lookup_fn(void *arg, const json_object *exists);

struct topic_lookup;

/* Takes over `names`, an array of at most TOPIC_LOOKUP_MAX. `fn` must free the lookup. */
struct topic_lookup *topic_lookup_start(struct daemon *daemon, json_object *names,
                                        topic_lookup_fn *fn, void *arg);
const json_object *topic_lookup_names(const struct topic_lookup *lookup);
void topic_lookup_free(struct topic_lookup *lookup); /* also after the pool has been freed */
