"""boxfleet's interpreter for code jobs. Its modules come on standard input."""


def main():
    import os
    import sys

    if sys.hexversion < 0x03050000:
        sys.exit("boxfleet: code jobs need Python 3.5 or later, not " + sys.version.split()[0])
    text, size = b"", int(sys.argv.pop())
    while len(text) < size:
        text += os.read(0, size - len(text)) or sys.exit(1)
    modules = dict(part.split("\n", 1) for part in text.decode().split("\f"))
    driver = {"__name__": "boxfleet_driver"}
    exec(compile(modules.pop("driver"), "<boxfleet_driver>", "exec"), driver)
    driver["main"](modules)


main()
