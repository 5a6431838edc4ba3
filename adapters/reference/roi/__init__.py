"""The six RoI ops and their NumPy reference. `docs/bounds.md` derives what is computed here.

Every op is a geometry (`align` or `pool`), which places the samples of each bin along one axis,
and a reduction (`mean` or `maximum`) over the product of the two axes. `op` declares them,
and `expectations` joins the two. `steps`, `hypotheses` and `picture` serve to explain a failure.
"""

from .op import RoiOp

ROI_ALIGN = RoiOp("roi_align", interpolates=True)
ROI_MAX_ALIGN = RoiOp("roi_max_align", interpolates=True, takes_maximum=True)
PS_ROI_ALIGN = RoiOp("ps_roi_align", interpolates=True, position_sensitive=True)
ROI_POOL = RoiOp("roi_pool", takes_maximum=True)
ROI_AVERAGE_POOL = RoiOp("roi_average_pool")
PS_ROI_POOL = RoiOp("ps_roi_pool", position_sensitive=True)
