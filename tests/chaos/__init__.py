"""A fleet under load and faults, and a checker of what happened. See docs/guarantees.md."""
