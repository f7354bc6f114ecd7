"""Hooks for sys.meta_path."""

import importlib.util
import os
import site
import sys


class AfterImport:
    """Calls a function with a module once that has been imported."""

    def __init__(self, name, function):
        self.name, self.function, self.is_searching = name, function, False

    def find_spec(self, name, path=None, target=None):
        if name != self.name or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec and spec.origin and hasattr(spec.loader, "path"):  # it loads only this module
            spec.loader.exec_module = self.followed(spec.loader.exec_module)
        return spec

    def followed(self, exec_module):
        def run(module):
            exec_module(module)
            self.function(module)

        return run


class NewSitePackages:
    """Python leaves off its path the package directories that are missing at its start. This adds
    one once pip has made it, so that a cell can import what was installed since."""

    def __init__(self):
        self.user = site.getusersitepackages() if site.ENABLE_USER_SITE else None
        system = site.getsitepackages() if hasattr(site, "getsitepackages") else []
        self.missing = [at for at in [self.user, *system] if at and not os.path.isdir(at)]

    def find_spec(self, name, path=None, target=None):
        for directory in [at for at in self.missing if path is None and os.path.isdir(at)]:
            self.missing.remove(directory)
            self.add(directory)

    def add(self, directory):
        """The user's packages come before the system's."""
        system = [n for n, entry in enumerate(sys.path) if str(entry).endswith("-packages")]
        if directory == self.user and system:
            sys.path.insert(system[0], directory)
        site.addsitedir(directory)
