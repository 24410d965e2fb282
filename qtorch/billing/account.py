"""The side of a backend that concerns money, and calls that are paid for as a whole."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from typing import TypeVar

import torch

from qtorch.billing import context
from qtorch.billing.cost import BudgetExceeded, Cost
from qtorch.billing.dry_run import DryRun

T = TypeVar("T")
AnyAccount = TypeVar("AnyAccount", bound="Account")

#: In `Mode.DISCARD`, a circuit of more qubits gives placeholders instead of being simulated.
WIDEST_STAND_IN = 16


class Mode(Enum):
    """What a backend that may charge does with a circuit."""

    #: Run it, and pay.
    MEASURE = auto()
    #: Add its price to a `DryRun`, and give placeholders.
    PRICE = auto()
    #: Simulate it: Lightning runs the model unasked, for its sanity check or its summary.
    DISCARD = auto()


class Account:
    """A bill and a cap. The defaults are those of a device whose prices are not known."""

    #: Whether each call has a known price, so that callers send all their rows in one.
    billed: bool = False
    _dry_run: DryRun | None = None

    @property
    def is_free(self) -> bool:
        """Whether it is known to cost nothing."""
        return False

    @property
    def spent(self) -> Cost:
        """The bill so far."""
        return Cost()

    def check_budget(self, cost: Cost) -> None:
        """Raise `BudgetExceeded` unless this much more can be spent. Reserves nothing."""

    @contextmanager
    def call(self, cost: Cost | None = None) -> Iterator[None]:
        """Enclose measurements that finish or fail as one, such as a model's layers. Nests.

        Args:
            cost: Their price, if it is known. None is submitted unless the rest fit the budget too.
        """
        if transaction := context.current().transaction:
            transaction.include(self, self.call)
        if cost is not None:
            self.check_budget(cost)
        yield


def priced_in(dry_run: DryRun, account: AnyAccount) -> AnyAccount:
    """A copy of an account that only adds to a dry run, in whichever thread a model calls it."""
    stand_in = copy.copy(account)
    stand_in._dry_run = dry_run
    return stand_in


def dry_run_of(account: Account) -> DryRun | None:
    """The dry run that takes the place of this account's measurements, if one does."""
    return account._dry_run or context.current().dry_run


def mode_of(account: Account) -> Mode:
    """What this account is to do with a circuit now."""
    if dry_run_of(account):
        return Mode.PRICE
    is_unasked = context.current().in_sanity_check or context.callers().in_model_summary
    return Mode.DISCARD if is_unasked else Mode.MEASURE


@contextmanager
def pricing() -> Iterator[DryRun]:
    """A block in which this thread measures nothing, and adds every price to a dry run."""
    dry_run = DryRun()
    with context.changed(dry_run=dry_run):
        yield dry_run


def as_one_call(
    compute: Callable[[], T], account: Account, rehearse: Callable[[], object] | None = None
) -> T:
    """`compute()`, whose measurements finish or fail as one.

    If it fails, so does the call of the model around it, whose results so far are kept for a
    repeat.

    Args:
        compute: The work.
        account: Where it measures, or the first of several such accounts.
        rehearse: Asks for the same circuits without side effects. They are then priced first, and
            nothing is submitted unless all of them fit their budgets.
    """
    if torch.compiler.is_compiling():
        return torch.compiler.disable(outside_graph)(as_one_call, compute, account, rehearse)
    if dry_run_of(account):
        return compute()
    costs: Sequence[tuple[Account, Cost | None]] = [(account, None)]
    if rehearse and mode_of(account) is Mode.MEASURE:
        with torch.no_grad(), pricing() as dry_run:
            rehearse()
        costs = list(dry_run.forward_costs.items())
    with ExitStack() as calls, kept_on_failure(lambda: [context.keepers_of_this_call()]):
        for each, cost in costs:
            calls.enter_context(each.call(cost))
        return compute()


def keep_if_the_call_fails(keep: Callable[[], None]) -> None:
    """Have `keep` called if a later layer of the running call fails, or its backward pass does."""
    context.keepers_of_this_call().append(keep)


@contextmanager
def kept_on_failure(calls: Callable[[], Sequence[context.Keepers]]) -> Iterator[None]:
    """If the block fails, keep for a repeat what these calls of models have measured."""
    try:
        yield
    except BaseException as error:
        earlier = calls()
        if any(earlier) and isinstance(error, BudgetExceeded):
            error.add_note(
                "The model's earlier measurements were paid for. Their results are kept, so "
                "repeating the call pays only for the rest."
            )
        for keepers in reversed(earlier):
            while keepers:
                keepers.pop()()
        raise


def outside_graph(function: Callable[..., T], *arguments: object) -> T:
    """For `torch.compiler.disable`, which leaves a compiled graph but not an exported one."""
    if torch.compiler.is_compiling():
        raise RuntimeError(
            "torch.export cannot record a layer that is measured on a device or its emulator. "
            "Export it inside `with qtorch.use_backend(model, None):`."
        )
    return function(*arguments)
