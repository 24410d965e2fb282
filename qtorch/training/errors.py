"""The errors that the command line reports without a traceback."""

from qtorch.billing.cost import BudgetExceeded


class UsageError(ValueError):
    """A mistake in the user's options or files. The message names the cause and the cure.

    It names an option in backticks, which the command line shows as that option's flag.

    Examples:
        >>> from qtorch.training.tables import TableOptions
        >>> try:
        ...     TableOptions(decimal="dot")
        ... except UsageError as error:
        ...     print(error)
        `decimal` is 'dot'; give point or comma.
    """


class Diverged(UsageError):
    """The loss or the weights are no longer finite."""


class OutOfBudget(BudgetExceeded):
    """A whole step or evaluation was refused before it began, so nothing is left in the queue."""

    #: What the refused step or evaluation would have cost.
    dollars = 0.0
