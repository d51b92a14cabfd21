"""Players of Atari games."""

from torch import Tensor, nn


class RecurrentActorCritic(nn.Module):
    """A3C (Mnih et al., 2016) with four convolutions, over a run of 80x80 frames."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for inward, outward, kernel, padding in (
            (1, 32, 5, 2),
            (32, 32, 5, 1),
            (32, 64, 4, 1),
            (64, 64, 3, 1),
        ):
            layer = nn.Conv2d(inward, outward, kernel, padding=padding)
            self.convolutions.extend([layer, nn.MaxPool2d(2), nn.ReLU()])
        self.lstm = nn.LSTMCell(1024, 512)
        self.actor = nn.Linear(512, actions)
        self.critic = nn.Linear(512, 1)

    def forward(self, frames: Tensor) -> list[Tensor]:
        state, outputs = None, []
        # One at a time, as each frame follows from the action before it.
        for frame in frames.split(1, dim=1):
            state = self.lstm(self.convolutions(frame).flatten(1), state)
            outputs += [self.actor(state[0]), self.critic(state[0])]
        return outputs


def atari_network(outputs: int) -> nn.Module:
    """Mnih et al., 2015, over four stacked 84x84 frames."""
    layers = nn.Sequential()
    for inward, outward, kernel, stride in ((4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
        layers.extend([nn.Conv2d(inward, outward, kernel, stride), nn.ReLU()])
    return layers.extend([nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, outputs)])
