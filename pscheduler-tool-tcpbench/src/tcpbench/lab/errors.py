"""The error for a machine on which no lab can be built."""

from tcptune.errors import UserError


class LabUnavailable(UserError):
    """No lab can be built here. The message says why, and what would allow one."""
