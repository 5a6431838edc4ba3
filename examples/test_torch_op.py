from torch_op import roi_align

import diffharness

test_roi_align = diffharness.suite("roi_align", roi_align, framework="torch")
