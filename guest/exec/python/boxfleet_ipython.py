"""An IPython shell for the cells that need one: it translates its syntax, and has the magics."""

import contextlib
import os
import stat
import tempfile
import types

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from boxfleet_executor import Executor


class Publisher(DisplayPublisher):
    def publish(self, data, *args, **options):
        Executor.instance.outputs.add_bundle(data)

    def clear_output(self, wait=False):
        pass


class ValueHook(DisplayHook):
    """For the cells that a magic runs through the shell."""

    def __call__(self, result=None):
        if result is not None:
            self.shell.display_pub.publish(Executor.instance.outputs.bundle_of(result))


class Shell(InteractiveShell):
    def system(self, command):
        status = os.system(self.var_expand(command, depth=1))
        self.user_ns["_exit_code"] = -os.WTERMSIG(status) or os.WEXITSTATUS(status)

    def showtraceback(self, exc_tuple=None, *args, **options):
        """Magics such as %time and %run call this instead of raising."""
        Executor.instance.note_exception(self._get_exc_info(exc_tuple)[1])

    def showsyntaxerror(self, *args, **options):
        self.showtraceback()

    def enable_gui(self, gui=None):
        pass

    def enable_matplotlib(self, gui=None):
        return "inline", "inline"

    def ask_exit(self):
        raise SystemExit

    def init_virtualenv(self):
        pass

    def before_cell(self, code, translated):
        """Extensions such as autoreload listen for these events."""
        cell = types.SimpleNamespace(raw_cell=code, transformed_cell=translated)
        self.events.trigger("pre_execute")
        self.events.trigger("pre_run_cell", cell)

    def after_cell(self):
        self.events.trigger("post_execute")


def render_figure(figure):
    return Executor.instance.outputs.bundle_of_figure(figure)["image/png"]


def private_directory():
    """IPython unpickles what it finds there, so it must not be one that another user has made."""
    path = os.path.join(tempfile.gettempdir(), "ipython-{}".format(os.getuid()))
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    status = os.lstat(path)
    is_own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    return path if is_own else tempfile.mkdtemp(prefix="ipython-")


def start_shell(module):
    """It keeps no history, writes nothing to the workspace, and replaces no variable."""
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    variables = dict(vars(module))
    shell = Shell.instance(
        config=config,
        ipython_dir=private_directory(),
        user_module=module,
        display_pub_class=Publisher,
        displayhook_class=ValueHook,
    )
    vars(module).pop("_", None)  # it would hide the last value
    vars(module).update(variables)
    formatter = shell.display_formatter
    formatter.active_types = formatter.format_types
    formatter.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", render_figure)
    return shell
