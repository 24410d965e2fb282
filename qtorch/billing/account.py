"""A backend's spending and budget, and calls that are paid for as a whole."""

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
MAX_DISCARDED_QUBITS = 16


class Mode(Enum):
    """What a backend that may charge does with a circuit."""

    #: Run it, and pay.
    MEASURE = auto()
    #: Add its price to a `DryRun`, and give placeholders.
    PRICE = auto()
    #: Simulate it for free, since Lightning discards the results of its sanity check and summary.
    DISCARD = auto()


class Account:
    """A backend's bill and spending cap. The defaults suit a device whose prices are unknown."""

    #: Whether each call has a known price, so that callers send all their rows in one.
    billed: bool = False
    _dry_run: DryRun | None = None

    @property
    def is_free(self) -> bool:
        """Whether the backend is known to cost nothing."""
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
            cost: Their total price, if known. Nothing is submitted unless the total fits.
        """
        if transaction := context.current().transaction:
            transaction.include(self, self.call)
        if cost is not None:
            self.check_budget(cost)
        yield


def dry_run_copy(dry_run: DryRun, account: AnyAccount) -> AnyAccount:
    """A copy of an account that only adds to a dry run, in whichever thread a model calls it."""
    duplicate = copy.copy(account)
    duplicate._dry_run = dry_run
    return duplicate


def dry_run_of(account: Account) -> DryRun | None:
    """The dry run that takes the place of this account's measurements, if one does."""
    return account._dry_run or context.current().dry_run


def mode_of(account: Account) -> Mode:
    """What this account is to do with a circuit now."""
    if dry_run_of(account):
        return Mode.PRICE
    is_discarded = context.current().in_sanity_check or context.callers().in_model_summary
    return Mode.DISCARD if is_discarded else Mode.MEASURE


@contextmanager
def pricing() -> Iterator[DryRun]:
    """A block in which this thread measures nothing, and adds every price to a dry run."""
    dry_run = DryRun()
    with context.overridden(dry_run=dry_run):
        yield dry_run


def as_one_call(
    compute: Callable[[], T], account: Account, rehearse: Callable[[], object] | None = None
) -> T:
    """`compute()`, whose measurements finish or fail as one.

    If `compute` fails, the results that the enclosing model call has measured so far are kept, so
    that a repeat does not pay for them again.

    Args:
        compute: The work.
        account: The backend that measures, or the first of several.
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
    with (
        ExitStack() as calls,
        keeping_results_on_failure(lambda: [context.current_failure_callbacks()]),
    ):
        for each, cost in costs:
            calls.enter_context(each.call(cost))
        return compute()


def on_call_failure(callback: Callable[[], None]) -> None:
    """Register a callback for when this model call or its backward pass fails later on."""
    context.current_failure_callbacks().append(callback)


@contextmanager
def keeping_results_on_failure(
    calls: Callable[[], Sequence[context.FailureCallbacks]],
) -> Iterator[None]:
    """If the block fails, run these model calls' failure callbacks, latest first."""
    try:
        yield
    except BaseException as error:
        earlier = calls()
        if any(earlier) and isinstance(error, BudgetExceeded):
            error.add_note(
                "The model's earlier measurements were paid for. Their results are kept, so "
                "repeating the call pays only for the rest."
            )
        for callbacks in reversed(earlier):
            while callbacks:
                callbacks.pop()()
        raise


def outside_graph(function: Callable[..., T], *arguments: object) -> T:
    """Call a function under `torch.compiler.disable`, and raise if `torch.export` ignores that."""
    if torch.compiler.is_compiling():
        raise RuntimeError(
            "torch.export cannot record a layer that is measured on a device or its emulator. "
            "Export it inside `with qtorch.use_backend(model, None):`."
        )
    return function(*arguments)
