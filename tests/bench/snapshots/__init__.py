"""What saving, restoring and forking cost. `scripts/bench snapshots` runs all these suites."""

from bench.snapshots import forks, moving, scale, writes

# The memory comes first, so that it sees the large tree being saved for the first time.
SUITES = {
    "snapshots-memory": scale.memory,
    "snapshots-warm": writes.warm,
    "snapshots-directory": writes.new_directory,
    "snapshots-restic": writes.beside_restic,
    "snapshots-pause": writes.pause,
    "snapshots-undo": forks.undo,
    "snapshots-fork": forks.fork,
    "snapshots-walk": writes.without_watches,
    "snapshots-file": moving.large_file,
    "snapshots-first": moving.first_save,
    "snapshots-s3": moving.on_s3,
    "snapshots-crowd": scale.crowd,
}
