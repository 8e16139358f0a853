"""An optimizer's state for a sharded parameter. It looks whole, and each rank holds a piece."""

from __future__ import annotations

from typing import Any

import torch

from xlaunch._parameters import Slot
from xlaunch._stand_in import StandIn

# The fp32 values of a 16-bit parameter, which belong to a checkpoint as its moments do.
MASTER = "xlaunch_master"
# torch.optim keeps these as tensors, which are shaped like a parameter that is a scalar.
COUNTERS = ("step", "mu_product", "eta", "mu")


class Moment(StandIn):
    """It lies on the host, so that a whole state dict takes no memory on a GPU."""

    slot: Slot
    shelf: int
    piece: torch.Tensor
    # The whole tensor that the script has got, and autograd's count of the writes to it.
    loan: tuple[torch.Tensor, int] | None

    @staticmethod
    def of(slot: Slot, shelf: int, piece: torch.Tensor) -> Moment:
        moment = Moment.shaped(slot.blank.shape, piece.dtype, torch.device("cpu"))
        moment.slot, moment.shelf, moment.piece, moment.loan = slot, shelf, piece, None
        slot.engine.shelve(shelf, slot.index, piece)
        return moment

    def fetch(self, for_saving: bool) -> torch.Tensor:
        if self.loan is None:
            with torch.inference_mode(False):
                whole = self.slot.engine.read_shelf(self.shelf, self.slot.index, self.piece)
            self.loan = whole, whole._version
        return self.loan[0]

    def settle(self) -> torch.Tensor:
        """The piece, with what the script has written. No rank may be reading it."""
        if self.loan is not None and self.loan[0]._version != self.loan[1]:
            self.piece.copy_(cut(self.slot, self.loan[0]))
        self.loan = None
        return self.piece


def at_least_one(piece: torch.Tensor) -> torch.Tensor:
    """A rank that has none of a parameter updates a dummy, so that all have the same state."""
    return piece if piece.numel() > 0 else piece.new_zeros(1)


def cut(slot: Slot, whole: torch.Tensor) -> torch.Tensor:
    whole = whole.fetch(True) if isinstance(whole, StandIn) else whole
    return at_least_one(slot.engine.cut(slot.index, whole.detach().contiguous()))


def is_whole(slot: Slot, key: Any, value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_tensor and value.shape == slot.blank.shape and key not in COUNTERS


def piece_of(slot: Slot, key: Any, value: Any) -> Any:
    if isinstance(value, Moment) and value.slot is slot:
        return value.settle()
    return cut(slot, value) if is_whole(slot, key, value) else value


def restore_master(slot: Slot, saved: torch.Tensor) -> None:
    """Takes the saved values where the weights are still their rounding."""
    own = slot.engine.piece(slot.index)
    if own.numel() > 0 and saved.data_ptr() != own.data_ptr():
        dtype = slot.blank.dtype
        own.copy_(saved.where(saved.to(dtype) == own.to(dtype), own))
