"""The model to be profiled."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from torch import nn

from shunter.model.errors import InputError
from shunter.profiler.inputs import Input, InputBatch


class Subject(NamedTuple):
    """A model to be profiled: how it is built, and what it is called with."""

    name: str
    factory: Callable[[], object]
    """Returns a model, or a model and example inputs."""
    inputs: Sequence[Input]
    """These take the place of the factory's examples."""
    description: str

    def build(self) -> tuple[nn.Module, InputBatch]:
        """A new model in training mode, on PyTorch's default device."""
        with explained(f"cannot build {self.name}"):
            built = self.factory()
            model, example = (
                built if isinstance(built, tuple) and len(built) == 2 else (built, None)
            )
            if self.inputs:
                example = [argument.batch_of_one() for argument in self.inputs]
        if not isinstance(model, nn.Module):
            raise InputError(
                f"the factory of {self.name} returns {type(model).__name__}, "
                "not a torch.nn.Module or a pair of one and its example inputs"
            )
        if example is None:
            raise InputError(
                f"{self.name} needs the shape of a sample, such as --input 3x224x224, "
                "or a factory that returns the model and example inputs"
            )
        return model.train(), InputBatch.of(example)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turns whatever the user's code raises into a message, with the original as its cause."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        first_line = str(error).strip().partition("\n")[0]
        detail = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
        raise InputError(f"{failure}: {detail}") from error
