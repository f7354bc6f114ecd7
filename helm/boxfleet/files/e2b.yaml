# The profile that e2b.enabled adds: that of examples/e2b/boxfleet.yaml, without its image.
root: true
user_name: user
home: /home/user
writable_dirs: [/code, /usr/local, /usr/local/bin]
cpus: 2
memory_mb: 1024
pids: 1024
workspace_mb: 10240
choices: {max_cpus: 8, max_memory_mb: 8192}
idle_sec: 0
max_timeout_sec: 86400
public_ports: true
