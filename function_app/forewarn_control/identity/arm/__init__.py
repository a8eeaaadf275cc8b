"""What ARM says of each VM: who may speak for it, its group, and whether it still exists."""

from forewarn_control.identity.arm.directory import ArmDirectory

__all__ = ["ArmDirectory"]
