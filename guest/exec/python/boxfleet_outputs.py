"""Turns objects into MIME bundles, and keeps a cell's answer within the room in its result."""

import binascii
import json
import sys

MAX_OUTPUTS = 256
MAX_TEXT_BYTES = 65536
MAX_WARNINGS = 5
MIN_DPI = 25
CUT_MARK = "\n[... cut ...]\n"

REPR_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(value):
    return to_json(value).encode("utf-8", "replace")


def shorten(text, max_bytes):
    """Removes the middle until the text's JSON fits."""
    kept, short = len(text), text
    while kept and len(encode(short)) > max_bytes:
        kept = min(kept * 9 // 10, kept * max_bytes // len(encode(short)))
        short = text[: kept // 2] + CUT_MARK + text[len(text) - kept // 2 :]
    return short


def as_text(mime, data):
    if isinstance(data, str):
        return data
    if not isinstance(data, (bytes, bytearray)):
        return json.dumps(data, default=str)
    if mime.startswith("text/") or mime.endswith(("xml", "json")):
        return data.decode("utf-8", "replace")
    return binascii.b2a_base64(data).decode().rstrip()


def is_figure(value):
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


class Outputs:
    """What one cell has displayed. An eighth of the room each is set aside for its value, for its
    exception, and for the rest of the answer."""

    def __init__(self, room, wants_json):
        self.wants_json = wants_json
        self.share = room // 8
        self.room = room - 3 * self.share
        self.bundles = []
        self.value_index = None
        self.warnings = []
        self.dropped = 0

    def warn(self, text):
        if len(self.warnings) < MAX_WARNINGS and text not in self.warnings:
            self.warnings.append(shorten(text, self.share // (2 * MAX_WARNINGS)))

    def call(self, value, name, **arguments):
        """Jupyter's protocol: a method may return None, or its data with metadata."""
        if not hasattr(type(value), name):
            return None
        try:
            data = getattr(value, name)(**arguments)
        except NotImplementedError:
            return None
        except Exception as error:
            self.warn("{}.{} raised {!r}".format(type(value).__name__, name, error))
            return None
        return data[0] if isinstance(data, tuple) and len(data) == 2 else data

    def bundle_of(self, value):
        if is_figure(value):
            return self.bundle_of_figure(value)
        given = self.call(value, "_repr_mimebundle_", include=None, exclude=None)
        bundle = dict(given) if isinstance(given, dict) else {}
        for mime, method in REPR_METHODS.items():
            if mime not in bundle:
                bundle[mime] = self.call(value, method)
        if self.wants_json:
            self.add_json_form(bundle, value)
        if bundle.get("text/plain") is None:
            bundle["text/plain"] = repr(value)
        return bundle

    def add_json_form(self, bundle, value):
        from boxfleet_json import TooLarge, json_form

        try:
            mime, text = json_form(value, self.room + self.share)
        except TooLarge:
            name = type(value).__name__
            self.warn("the result has no room for a {} as JSON: write it to a file".format(name))
        except Exception:  # it is not data
            return
        else:
            if bundle.get(mime) is None:
                bundle[mime] = text

    def bundle_of_figure(self, figure):
        from boxfleet_matplotlib import render

        dpi = figure.dpi
        png = render(figure, dpi)
        while len(png) * 4 // 3 > self.room - 200 > self.share and dpi >= 2 * MIN_DPI:
            dpi /= 2
            png = render(figure, dpi)
        if dpi != figure.dpi:
            self.warn("a figure was rendered at {:g} dpi, to fit in the result".format(dpi))
        return {"text/plain": repr(figure), "image/png": png}

    def fit(self, bundle):
        """Drops the largest forms until the bundle fits, and returns its size."""
        text = bundle.get("text/plain", "")
        short = shorten(text, max(min(MAX_TEXT_BYTES, self.room - 100), 100))
        if short is not text:
            bundle["text/plain"] = short
            self.warn("the middle of a long text/plain output was cut")
        size = len(encode(bundle)) + 1
        while bundle and size > self.room:
            largest = max(bundle, key=lambda mime: (mime != "text/plain", len(bundle[mime])))
            size = len(bundle.pop(largest))
            if bundle:
                self.warn(
                    "the {} of outputs[{}] ({} bytes) was dropped, as the result has no room for "
                    "it: write it to a file".format(largest, len(self.bundles), size)
                )
            size = len(encode(bundle)) + 1
        return size

    def add_bundle(self, given, is_value=False):
        bundle = {
            str(mime): as_text(mime, data) for mime, data in given.items() if data is not None
        }
        is_full = len(self.bundles) >= MAX_OUTPUTS and not is_value
        self.room += self.share if is_value else 0
        size = 0 if is_full else self.fit(bundle)
        if is_full or not bundle:
            self.dropped += 1
            return
        self.room -= size
        self.value_index = len(self.bundles) if is_value else self.value_index
        self.bundles.append(bundle)

    def add(self, value, is_value=False):
        if "IPython" in sys.modules and hasattr(type(value), "_ipython_display_"):
            count = len(self.bundles)
            self.call(value, "_ipython_display_")
            if len(self.bundles) > count:
                return
        self.add_bundle(self.bundle_of(value), is_value)

    def add_open_figure(self, figure):
        """Skips one that the cell has displayed as it is now."""
        bundle = self.bundle_of_figure(figure)
        png = as_text("image/png", bundle["image/png"])
        if not any(earlier.get("image/png") == png for earlier in self.bundles):
            self.add_bundle(bundle)

    def answer(self, execution_count, exception):
        """The cell_answer of proto/guest.h."""
        if self.dropped:
            self.warnings.append(
                "outputs that were dropped: {}. A result has limited room, and holds at most "
                "{}".format(self.dropped, MAX_OUTPUTS)
            )
        limits = {
            "name": self.share // 16,
            "message": self.share // 4,
            "traceback": self.share // 2,
        }
        return encode(
            {
                "outputs": self.bundles,
                "value_index": self.value_index,
                "execution_count": execution_count,
                "exception": exception
                and {
                    key: shorten(text, min(limits[key], MAX_TEXT_BYTES))
                    for key, text in exception.items()
                },
                "warnings": self.warnings,
            }
        )
