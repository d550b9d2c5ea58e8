"""Where Fluid gives `Variable` its operators. Ours are in `framework.arithmetic`."""


def monkey_patch_variable() -> None:
    """Nothing to do: variables always have their operators."""
