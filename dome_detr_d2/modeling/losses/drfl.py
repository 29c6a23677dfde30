"""DRFL, the Density Recall Focal Loss (equation 4)."""

from dataclasses import dataclass

from torch import Tensor

from ...errors import UserError


@dataclass(kw_only=True)
class DRFL:
    """A squared error on the density map with extra weight on underestimates.

    Attributes:
        form: "released", as the authors' checkpoints were trained, or "printed" for equation 4 (as a mean over pixels).
            The printed form has no weight on the background and no gradient in its second term, so nothing pushes
            the density down: expect it to activate every window.
        beta: the weight of underestimates.
    """

    form: str
    beta: float

    def __post_init__(self) -> None:
        if self.form not in ("released", "printed"):
            raise UserError(f"model.criterion.drfl.form is {self.form!r}; choose from released, printed.")

    def __call__(self, predicted: Tensor, target: Tensor) -> Tensor:
        squared_error = (predicted - target).square()
        underestimate = self.beta * target * (predicted < target)
        if self.form == "printed":
            return (target.sqrt() * squared_error + underestimate).mean()
        return ((1 + underestimate) * squared_error).mean()
