"""A matplotlib backend whose `show` adds the open figures to the cell's outputs."""

import io

from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from boxfleet_executor import Executor


class FigureManager(FigureManagerBase):
    def show(self):
        Executor.instance.outputs.add_open_figure(self.canvas.figure)


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager


def new_figure_manager(num, *args, FigureClass=Figure, **options):
    return new_figure_manager_given_figure(num, FigureClass(*args, **options))


def new_figure_manager_given_figure(num, figure):
    return FigureManager(FigureCanvas(figure), num)


def render(figure, dpi):
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=dpi, bbox_inches="tight")
    return png.getvalue()


def show(*args, **options):
    """Closes them, as a notebook does. It also serves figures of any other backend."""
    try:
        for manager in sorted(Gcf.get_all_fig_managers(), key=lambda manager: manager.num):
            figure = manager.canvas.figure
            if len(figure.get_children()) > 1:  # more than its background
                Executor.instance.outputs.add_open_figure(figure)
    finally:
        Gcf.destroy_all()
