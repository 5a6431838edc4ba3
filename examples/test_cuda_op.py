from cuda_op import DEVICE, roi_pool, roi_pool_grad

import diffharness

test_roi_pool = diffharness.suite(
    "roi_pool",
    roi_pool,
    backward=roi_pool_grad,
    framework="numpy",
    devices=[DEVICE],
    dtypes=["float32"],
    unsupported=["strides"],
)
