# The settings of boxfleet's services. `boxfleet worker --help` lists them all, and
# `boxfleet doctor --config /etc/boxfleet/boxfleet.yaml` checks them.
#
# Everybody can read this file. Keep each secret in a file that only root and the group boxfleet can
# read, and name it here, as in `redis_password_file`.

brokers: localhost:9092
redis: redis://localhost:6379

# With workers on several hosts, this must be S3 or a directory that they share.
blobs: /var/lib/boxfleet/blobs

# A cgroup outside the worker's unit, so that sandboxes and their commands survive a worker's crash.
cgroup: /boxfleet

profiles:
  default: {}
