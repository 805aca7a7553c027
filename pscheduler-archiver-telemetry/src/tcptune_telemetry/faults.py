"""The faults that delivery tells apart. Any other UserError is final, and stops it at once."""

from __future__ import annotations

from tcptune.errors import UserError


class PassingFault(UserError):
    """A fault that may go away, with the wait that the store asked for, if any."""

    def __init__(self, message: str, retry_after_s: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class Rejection(UserError):
    """The store will never take some of a batch. It may still take the batches after it."""


class StoreBusy(PassingFault):
    """Another program holds the embedded store, and has been waited for."""
