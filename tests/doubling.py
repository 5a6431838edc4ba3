"""A wrong function, in a module that a script or a replay can import without the frameworks."""

from catalogue import kernels


def doubled(x, rois, **arguments):
    return kernels.forward(x, rois, **arguments) * 2
