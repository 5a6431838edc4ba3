from jax_op import roi_align

import diffharness

# JAX compiles anew for each shape, so the families of large and odd shapes are left to the night.
test_roi_align = diffharness.suite(
    "roi_align",
    roi_align,
    framework="jax",
    dtypes=["float32"],
    unsupported=["adaptive"],
    select=["*-tiny-*"],
)
