"""The kinds of change. Each is a function that prepares a program's run for one of its values."""

ALL = {}
COMPILES = []


def kind(*values, shares="equal"):
    """The first two values are those of the quick run. A function can give the values.

    `shares` says when nothing may be compiled: "always", once an "equal" program has run, or None.
    """

    def register(change):
        ALL[change.__name__.replace("_", "-")] = change, values, shares
        return change

    return register


def listed():
    return {
        name: {"values": values[0]() if callable(values[0]) else values, "shares": shares}
        for name, (_, values, shares) in ALL.items()
    }


def apply(name, scene, value):
    ALL[name][0](scene, value)


def compiles():
    return len(COMPILES)


def count_calls(owner, name):
    real = getattr(owner, name)

    def counted(*args, **kwargs):
        COMPILES.append(name)
        return real(*args, **kwargs)

    setattr(owner, name, counted)


def other_values(value):
    """For a setting of which only its present value is known."""
    if isinstance(value, bool) or value is None:
        return [not value]
    return [value * 2 + 1] if isinstance(value, (int, float)) else []
