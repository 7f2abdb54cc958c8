"""Wrote the files beside it. It ran in this folder, with rangesvc 0.1.0, torch 2.13 and Python 3.11."""

import pickle
from pathlib import Path

import cloudpickle
import torch
from torch import nn

import rangesvc
from rangesvc.torch import annotate_graph, annotate_modules


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 2), nn.ReLU())


@rangesvc.annotate("double", backward=True)
def double(x):
    return x * 2


def annotated(net):
    return annotate_modules(net)


keeps_its_handle = model()
keeps_its_handle.ranges = annotate_modules(keeps_its_handle)
torch.save(keeps_its_handle, "model.pt")
Path("graph.pickle").write_bytes(pickle.dumps(annotate_graph(torch.fx.symbolic_trace(model()))))
Path("functions.pickle").write_bytes(cloudpickle.dumps((double, annotated, annotate_graph)))
