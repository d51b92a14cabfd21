"""Models of text and speech."""

import torch
from torch import Tensor, nn


class Translator(nn.Module):
    """The base Transformer of Vaswani et al., 2017. Its output shares the target's embedding."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.source = nn.Embedding(words, 512)
        self.target = nn.Embedding(words, 512)
        self.body = nn.Transformer(batch_first=True)
        self.output = nn.Linear(512, words, bias=False)
        self.output.weight = self.target.weight

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        mask = _causal_mask(target)
        return self.output(self.body(self.source(source), self.target(target), tgt_mask=mask))


class _BaseTransformer(nn.Module):
    """Twelve layers of width 768, which BERT-base and the smallest GPT-2 both have."""

    def __init__(self, words: int, positions: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.words = nn.Embedding(words, 768)
        self.positions = nn.Embedding(positions, 768)
        self.norm = nn.LayerNorm(768)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                768, 12, 3072, activation="gelu", batch_first=True, norm_first=causal
            )
            for _ in range(12)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        mask = _causal_mask(tokens) if self.causal else None
        states = self.words(tokens) + self.positions.weight[: tokens.shape[1]]
        for layer in self.layers:
            states = layer(states, mask, is_causal=self.causal)
        return self.norm(states)


def _causal_mask(tokens: Tensor) -> Tensor:
    return nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)


def bert() -> nn.Module:
    """Devlin et al., 2019, with a head that marks an answer's start and end."""
    return nn.Sequential(_BaseTransformer(30_522, 512, causal=False), nn.Linear(768, 2))


def gpt2() -> nn.Module:
    """Radford et al., 2019."""
    body = _BaseTransformer(50_257, 1024, causal=True)
    output = nn.Linear(768, 50_257, bias=False)
    output.weight = body.words.weight
    return nn.Sequential(body, output)


class WordLstm(nn.Module):
    """A language model of two LSTM layers."""

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, dropout=0.2)
        self.output = nn.Linear(width, words)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.output(self.lstm(self.embed(tokens))[0])


class DeepSpeech2(nn.Module):
    """Amodei et al., 2016, over spectrograms of 161 frequencies."""

    def __init__(self, width: int, depth: int, letters: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for inward, height, time_stride in ((1, 41, 2), (32, 21, 1)):
            layer = nn.Conv2d(inward, 32, (height, 11), (2, time_stride), (height // 2, 5))
            self.convolutions.extend([layer, nn.BatchNorm2d(32), nn.Hardtanh(0, 20)])
        self.recurrent = nn.ModuleList(
            nn.GRU(inward, width, batch_first=True, bidirectional=True)
            for inward in [32 * 41] + [width] * (depth - 1)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(depth))
        self.output = nn.Linear(width, letters, bias=False)

    def forward(self, spectrograms: Tensor) -> Tensor:
        frames = self.convolutions(spectrograms).flatten(1, 2).mT
        for recurrent, norm in zip(self.recurrent, self.norms, strict=True):
            both_ways = torch.add(*recurrent(frames)[0].chunk(2, dim=-1))
            frames = norm(both_ways.mT).mT
        return self.output(frames)
