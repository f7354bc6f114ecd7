# Sandboxes on the host that ssh knows as `sandbox-host`, which has boxfleet-host on its PATH.
# docs/command.md has the steps.
profiles:
  default:
    backend: "command"
    reach: "sandbox-host"
    memory_mb: 1024
    # The script has no other limits.
    cpus: 0
    pids: 0
    workspace_mb: 0
    create: ["ssh", "-oBatchMode=yes", "sandbox-host", "boxfleet-host", "create", "{fleet}", "{name}",
             "image={image}", "root={root}", "memory_mb={memory_mb}", "mount={mount}",
             "user_name={user_name}", "home={home}", "writable_dirs={writable_dirs}"]
    attach: ["ssh", "-oBatchMode=yes", "sandbox-host", "boxfleet-host", "attach", "{fleet}", "{name}"]
    identify: ["ssh", "-oBatchMode=yes", "sandbox-host", "boxfleet-host", "identify", "{fleet}", "{name}"]
    destroy: ["ssh", "-oBatchMode=yes", "sandbox-host", "boxfleet-host", "destroy", "{fleet}", "{name}"]
    list: ["ssh", "-oBatchMode=yes", "sandbox-host", "boxfleet-host", "list", "{fleet}"]
