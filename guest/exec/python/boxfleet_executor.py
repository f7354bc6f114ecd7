"""Runs cells in one namespace. IPython is slow to load and to call, so only a cell that is not
plain Python, or that imports it, makes it load."""

import __future__

import ast
import builtins
import contextlib
import importlib.util
import io
import linecache
import os
import re
import signal
import sys
import tokenize
import traceback

from boxfleet_imports import AfterImport, NewSitePackages
from boxfleet_outputs import Outputs

MAX_KEPT_SOURCES = 1000  # for tracebacks
TOP_LEVEL_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
CO_COROUTINE = 0x80
FUTURE_FLAGS = getattr(getattr(__future__, "annotations", None), "compiler_flag", 0)
MATPLOTLIB_MAGIC = r"(\s*)%matplotlib\b[\w \t-]*(#.*)?\s*$"
IPYTHON_SYNTAX = r"\s*(([\w, ]+=\s*)?(%%?[A-Za-z]|![^=])|\?*[\w.]+\?+\s*$|\?+\w|pip3? install )"
NEEDS_IPYTHON = (
    "%magics, !commands and name? need IPython, which this sandbox lacks. Use subprocess.run() or "
    "an exec job for a command, or install it with `pip install ipython`"
)


def without_indent(lines):
    """Removes that of the first statement from each, as for a cell that is indented as a whole."""
    first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
    indent = first[: len(first) - len(first.lstrip())]
    return [line[len(indent) :] if line.startswith(indent) else line for line in lines]


def parse_plain(code, name, flags):
    """Without IPython. Figures are inline anyway, so %matplotlib has nothing to do. Only a line
    that Python refuses is looked at, since one in a string must stay as it is."""
    lines = without_indent(code.split("\n"))
    while True:
        code = "\n".join(lines)
        try:
            return code, compile(code, name, "exec", flags, dont_inherit=True)
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            line = lines[index] if 0 <= index < len(lines) else ""
            magic = re.match(MATPLOTLIB_MAGIC, line)
            if not magic:
                if re.match(IPYTHON_SYNTAX, line):
                    error.msg = NEEDS_IPYTHON
                raise
            lines[index] = magic.group(1) + "pass"


def ends_with_semicolon(code):
    if ";" not in code:
        return False
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    return [t.string for t in tokens if t.type != tokenize.COMMENT and t.string.strip()][-1] == ";"


def flush_output():
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):  # a cell may have closed or replaced it
            stream.flush()


def system(command):
    """The C library's ignores SIGINT, so that a cell would go on after its timeout."""
    import subprocess

    flush_output()
    code = subprocess.call(os.fspath(command) if hasattr(os, "fspath") else command, shell=True)
    return code << 8 if code >= 0 else -code


def set_variables(values):
    """Sets environment variables, or with None removes them."""
    for name, value in values.items():
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value


def encoded(variables):
    return {
        name.encode(): None if value is None else value.encode()
        for name, value in (variables or {}).items()
    }


def current_directory():
    try:
        return os.getcwd()
    except OSError:
        return None


class Overrides:
    """Applies a request's `env` and `workdir`. They stay only if the cell changes them."""

    def __init__(self, request):
        self.env = encoded(request.get("env"))
        self.workdir = request.get("workdir")

    def __enter__(self):
        self.env_before = {name: os.environb.get(name) for name in self.env}
        if self.workdir:
            self.workdir_before = current_directory()
            os.chdir(os.path.expanduser(self.workdir))
            self.workdir = os.getcwd()
        set_variables(self.env)

    def __exit__(self, *exception):
        for name, value in self.env_before.items():
            if os.environb.get(name) == self.env[name]:
                set_variables({name: value})
        is_unmoved = self.workdir and current_directory() == self.workdir
        if is_unmoved and os.path.isdir(self.workdir_before or ""):
            os.chdir(self.workdir_before)


def use_own_backend(matplotlib):
    matplotlib.rcParams["backend"] = "module://boxfleet_matplotlib"


def describe(error):
    """The traceback leaves out the driver's frames, and for a syntax error the parser's."""
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell "):
        frames = frames.tb_next
    frames = frames or (None if isinstance(error, SyntaxError) else error.__traceback__)
    lines = traceback.format_exception(type(error), error, frames)
    try:
        message = str(error)
    except Exception:
        message = "<str() of the exception failed>"
    return {
        "name": type(error).__name__,
        "message": message,
        "traceback": "".join(line for line in lines if not line.startswith('  File "<boxfleet_')),
    }


class Executor:
    instance = None

    def __init__(self, module):
        Executor.instance = self
        self.module = module
        self.count = 0
        self.flags = TOP_LEVEL_AWAIT
        self.shell = self.loop = self.outputs = self.exception = None
        self.is_interruptible = self.has_started = False
        builtins.display = self.display
        module.__builtins__ = builtins
        os.system = system
        signal.signal(signal.SIGINT, self.on_interrupt)
        sys.meta_path[:0] = [
            NewSitePackages(),
            AfterImport("matplotlib", use_own_backend),
            AfterImport("IPython", self.start_shell),
        ]
        if importlib.util.find_spec("IPython"):
            module.get_ipython = self.get_ipython

    def display(self, *values, raw=False, **options):
        for value in values:
            (self.outputs.add_bundle if raw else self.outputs.add)(value)

    def start_shell(self, ipython):
        from boxfleet_ipython import start_shell

        self.shell = self.shell or start_shell(self.module)

    def get_ipython(self):
        importlib.import_module("IPython")
        return self.shell

    def on_interrupt(self, number, frame):
        if self.is_interruptible:
            raise KeyboardInterrupt

    def note_exception(self, error):
        self.exception = self.exception or describe(error)

    def parse(self, code, name):
        """Returns the cell as Python, and its tree."""
        flags = self.flags | ast.PyCF_ONLY_AST
        try:
            return code, compile(code, name, "exec", flags, dont_inherit=True)
        except SyntaxError:
            has_ipython = self.shell or importlib.util.find_spec("IPython")
        if not has_ipython:
            return parse_plain(code, name, flags)
        code = self.get_ipython().transform_cell(code)
        return code, compile(code, name, "exec", flags, dont_inherit=True)

    def compile(self, tree, name, mode):
        compiled = compile(tree, name, mode, self.flags, dont_inherit=True)
        self.flags |= compiled.co_flags & FUTURE_FLAGS
        return compiled

    def evaluate(self, compiled):
        value = eval(compiled, vars(self.module))
        return self.wait_for(value) if compiled.co_flags & CO_COROUTINE else value

    def wait_for(self, coroutine):
        import asyncio

        if not self.loop or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # it was interrupted, and must not go on in a later cell
                self.loop.run_until_complete(asyncio.wait([task]))

    def execute(self, cell):
        name = "<cell {}>".format(self.count)
        code, tree = self.parse(cell, name)
        linecache.cache[name] = (len(code), None, [line + "\n" for line in code.split("\n")], name)
        linecache.cache.pop("<cell {}>".format(self.count - MAX_KEPT_SOURCES), None)
        has_value = tree.body and isinstance(tree.body[-1], ast.Expr)
        last = ast.Expression(tree.body.pop().value) if has_value else None
        statements = tree.body and self.compile(tree, name, "exec")
        expression = last and self.compile(last, name, "eval")
        if self.shell:
            self.shell.before_cell(cell, code)
        if statements:
            self.evaluate(statements)
        value = self.evaluate(expression) if expression else None
        if value is not None and not ends_with_semicolon(code):
            builtins._ = value
            self.outputs.add(value, is_value=True)

    def show_figures(self):
        if self.shell:
            self.shell.after_cell()
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not pyplot or not pyplot.get_fignums():
            return
        if self.exception and self.exception["name"] == "KeyboardInterrupt":
            pyplot.close("all")
        else:
            importlib.import_module("boxfleet_matplotlib").show()

    def attempt(self, function, *arguments):
        """Only here can the guest's SIGINT raise an exception."""
        try:
            try:
                self.is_interruptible = True
                function(*arguments)
            finally:
                self.is_interruptible = False
        except BaseException as error:
            self.is_interruptible = False
            self.note_exception(error)

    def run_with_overrides(self, request, cell):
        set_variables(encoded(request.get("changed_env")))
        if not self.has_started and request.get("start_dir"):
            path = os.path.expanduser(request["start_dir"])
            os.makedirs(path, exist_ok=True)
            os.chdir(path)
        self.has_started = True
        with Overrides(request):
            self.execute(cell)

    def run(self, request, cell):
        """Returns the answer for the worker."""
        self.count += 1
        self.outputs, self.exception = Outputs(request["room"], request.get("json_outputs")), None
        signal.signal(signal.SIGINT, self.on_interrupt)  # the last cell may have replaced it
        self.attempt(self.run_with_overrides, request, cell)
        self.attempt(self.show_figures)
        flush_output()
        return self.outputs.answer(self.count, self.exception)
