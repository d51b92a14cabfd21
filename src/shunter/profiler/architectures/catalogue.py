"""The built-in architectures, under the names that published speed tables use."""

from collections.abc import Callable
from functools import partial

from torch import nn

from shunter.profiler.architectures import agents, recommenders, sequences, vision
from shunter.profiler.inputs import parse_input
from shunter.profiler.subject import Subject

_IMAGENET = "3x224x224"
_CIFAR = "3x32x32"


def _named(names: str, factory: Callable[[], nn.Module], inputs: str, about: str) -> list[Subject]:
    parsed = [parse_input(text) for text in inputs.split()]
    return [Subject(name, factory, parsed, about) for name in names.split()]


_SUBJECTS = [
    *_named(
        "ResNet-18 cifar10",
        partial(vision.resnet, 18, classes=10, small_images=True),
        _CIFAR,
        "ResNet-18 on CIFAR-10; assumes a 3x3 stem without pooling",
    ),
    *_named("resnet18", partial(vision.resnet, 18), _IMAGENET, "ResNet-18 on ImageNet"),
    *_named(
        "ResNet-50 imagenet resnet50 resnet50@imagenet",
        partial(vision.resnet, 50),
        _IMAGENET,
        "ResNet-50 on ImageNet",
    ),
    *_named("vgg16", partial(vision.vgg, (2, 2, 3, 3, 3)), _IMAGENET, "VGG-16 on ImageNet"),
    *_named("vgg19", partial(vision.vgg, (2, 2, 4, 4, 4)), _IMAGENET, "VGG-19 on ImageNet"),
    *_named("shufflenet_v2_x1_0", vision.shufflenet_v2, _IMAGENET, "ShuffleNet V2 on ImageNet"),
    *_named(
        "shufflenetv2@cifar100",
        partial(vision.shufflenet_v2, classes=100, small_images=True),
        _CIFAR,
        "ShuffleNet V2 on CIFAR-100; assumes width 1.0 and a stem without stride or pooling",
    ),
    *_named(
        "yolov3",
        partial(vision.YoloV3, classes=20),
        "3x448x448",
        "YOLOv3 on PASCAL VOC; assumes Pollux's base image size, though it trains at several",
    ),
    *_named(
        "CycleGAN",
        vision.CycleGan,
        "3x256x256 3x256x256",
        "CycleGAN with Gavel's 9 residual blocks, and its six generator and six discriminator "
        "passes a step; assumes upsampling followed by convolution",
    ),
    *_named(
        "Transformer",
        partial(sequences.Translator, words=5000),
        "30:int64 30:int64",
        "the base Transformer with Gavel's sizes, on Multi30k; assumes 5,000 words a language "
        "and sentences padded to 30",
    ),
    *_named(
        "LM",
        partial(sequences.WordLstm, words=33_278, width=200),
        "35:int64",
        "two LSTM layers of 200 over 35 words, as in Gavel; assumes WikiText-2's 33,278 words",
    ),
    *_named(
        "bert bert_base_uncased@squad",
        sequences.bert,
        "384:int64",
        "BERT-base on SQuAD, with Pollux's sequence length",
    ),
    *_named(
        "bert_base_uncased@sentiment140",
        sequences.bert,
        "128:int64",
        "BERT-base on Sentiment140; assumes posts padded to 128 tokens",
    ),
    *_named("gpt2", sequences.gpt2, "1024:int64", "the smallest GPT-2; assumes its full context"),
    *_named(
        "deepspeech2",
        partial(sequences.DeepSpeech2, width=800, depth=5, letters=29),
        "1x161x400",
        "Deep Speech 2 with Pollux's five two-way GRU layers of 800; assumes clips padded to 4 s",
    ),
    *_named(
        "Recommendation",
        partial(recommenders.autoencoder, items=20_108, width=200),
        "20108",
        "an autoencoder with Gavel's 200 hidden units, on MovieLens-20M; assumes that every "
        "batch holds all 20,108 films",
    ),
    *_named(
        "ncf ncf@movielens-1m",
        partial(recommenders.NeuralCollaborativeFilter, users=6040, items=3706, factors=32),
        "2:int64",
        "NeuMF with Pollux's 32 factors and 3 layers; assumes MovieLens-1M",
    ),
    *_named(
        "A3C",
        partial(agents.RecurrentActorCritic, actions=6),
        "20x80x80",
        "A3C on Pong, a sample being one worker's 20 frames, as in Gavel; assumes the network of "
        "dgriff777/rl_a3c_pytorch",
    ),
    *_named(
        "dqn",
        partial(agents.atari_network, outputs=6),
        "4x84x84",
        "DQN; assumes the network of Mnih et al., 2015, and 6 actions",
    ),
    *_named(
        "a2c",
        partial(agents.atari_network, outputs=7),
        "4x84x84",
        "A2C; assumes DQN's network, with 6 actions and a value",
    ),
]
ARCHITECTURES = {subject.name: subject for subject in _SUBJECTS}
