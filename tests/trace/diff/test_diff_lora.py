"""A real model against its copy with adapters, in the structure that peft gives them."""

import subprocess
import sys

from rangesvc.trace import compare

PROGRAM = """
import sys, torch, rangesvc, rangesvc.torch
from collections import OrderedDict
from torch import nn

class Adapter(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.base_layer = layer
        self.lora_A = nn.ModuleDict({"default": nn.Linear(4, 2)})
        self.lora_B = nn.ModuleDict({"default": nn.Linear(2, 4)})
    def forward(self, x):
        return self.base_layer(x) + self.lora_B["default"](self.lora_A["default"](x))

class PeftModel(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.base_model = nn.Module()
        self.base_model.model = model
    def forward(self, x):
        return self.base_model.model.forward(x)

def named(**modules):
    return nn.Sequential(OrderedDict(modules))

blocks = [named(q=nn.Linear(4, 4), o=nn.Linear(4, 4)) for _ in range(3)]
model = named(model=named(layers=nn.Sequential(*blocks)), head=nn.Linear(4, 1))
if sys.argv[1] == "lora":
    for block in blocks:
        block.q = Adapter(block.q)
    model = PeftModel(model)
rangesvc.torch.annotate_modules(model)
for _ in rangesvc.steps(range(3)):
    model(torch.ones(2, 4, requires_grad=True)).sum().backward()
"""


def test_every_module_of_a_model_pairs_with_itself_under_lora(tmp_path):
    for kind in ("full", "lora"):
        run = [sys.executable, "-m", "rangesvc", "run", "-o", tmp_path / f"{kind}.json", "--"]
        subprocess.run([*run, sys.executable, "-c", PROGRAM, kind], check=True, capture_output=True)
    changes = compare(tmp_path / "full.json", tmp_path / "lora.json").ranges
    pairs = {change.path[-1]: change.before_path[-1] for change in changes if change.before_path}
    assert not [change.path for change in changes if change.status == "removed"]
    assert len(pairs) == 28  # 13 modules, forward and backward, the step and its fetch
    for name, before in pairs.items():
        assert name.removeprefix("base_model.model.").replace("PeftModel", "Sequential") == before
