import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        return self.out((q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5).softmax(-1) @ v)


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attn = Attention(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width),
            nn.ReLU(inplace=True),
            nn.Dropout(0.1),
            nn.Linear(4 * width, width),
        )

    def forward(self, x):
        # One module is called twice.
        x = x + self.attn(self.norm(x))
        return self.mlp(self.norm(x)).add_(x)


class Encoder(nn.Module):
    #: None, or the `use_reentrant` of a checkpoint round each layer.
    reentrant = None

    def __init__(self, width, depth):
        super().__init__()
        self.layers = nn.ModuleList(Layer(width) for _ in range(depth))

    def forward(self, x):
        for layer in self.layers:
            is_plain = self.reentrant is None
            x = layer(x) if is_plain else checkpoint(layer, x, use_reentrant=self.reentrant)
        return x


class Transformer(nn.Module):
    def __init__(self, width=16, depth=2):
        super().__init__()
        self.embed = nn.Embedding(50, width)
        self.encoder = Encoder(width, depth)
        self.head = nn.Linear(width, 50)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.encoder(self.embed(tokens)))


@pytest.fixture
def transformer():
    def make(**sizes):
        torch.manual_seed(0)
        return Transformer(**sizes)

    return make


@pytest.fixture
def tokens():
    return torch.randint(50, (4, 8), generator=torch.Generator().manual_seed(1))
