import numpy as np


def zeros(x, rois, output_size, spatial_scale):
    return np.zeros((len(rois), x.shape[1], *np.broadcast_to(output_size, 2)), x.dtype)
