"""A third party's backend, for a framework that is only in the environments that tests make."""

from diffharness import AdapterSpec, Recipe

TOY = AdapterSpec(
    "toy_backend.adapter:Toy",
    requires=["toyflow"],
    install="diffharness setup toy",
    recipe=Recipe("2.0", conda=["toyflow={release}"]),
)
