# The settings of boxfleet's services. `boxfleet worker --help` lists them all, and
# `boxfleet doctor --config /etc/boxfleet/boxfleet.yaml` tries them.
#
# Everybody can read this file. Keep each secret in a file that only root and the group boxfleet can
# read, and name it here, as in `redis_password_file`.

brokers: localhost:9092
redis: redis://localhost:6379

# With workers on several hosts, this must be S3 or a folder that they share.
blobs: /var/lib/boxfleet/blobs

# Outside the worker's service, so that sandboxes and their commands outlive a worker that crashes.
cgroup: /boxfleet

profiles:
  default: {}
