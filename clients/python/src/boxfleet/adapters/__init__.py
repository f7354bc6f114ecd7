"""boxfleet as the sandbox of other frameworks. Each module needs the package's extra for it."""
