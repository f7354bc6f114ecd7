# The profile on which E2B's SDKs get their default template. docs/e2b.md has the steps.
profiles:
  e2b:
    # Any image with bash. Most code for E2B also expects python3, git and curl.
    image: python:3.12
    root: true
    user_name: user
    home: /home/user
    writable_dirs: [/code, /usr/local, /usr/local/bin]

    cpus: 2
    memory_mb: 1024
    pids: 1024
    workspace_mb: 10240
    # The most that a client may ask for as cpuCount and memoryMB.
    choices: {max_cpus: 8, max_memory_mb: 8192}

    # A sandbox and its background processes live until the timeout that its client set.
    idle_sec: 0
    max_timeout_sec: 86400
    public_ports: true

    # There is no network until you allow one, whatever a client asks for:
    # network: {allow: [pypi.org, files.pythonhosted.org]}
