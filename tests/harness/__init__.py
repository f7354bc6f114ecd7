"""Real servers, real daemons, and a Kafka client that shares no code with boxfleet."""
