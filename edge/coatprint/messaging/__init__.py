"""Events, the outbox and MQTT: names in, messages out."""
