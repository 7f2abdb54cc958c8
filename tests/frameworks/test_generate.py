"""`run --torch` on Hugging Face's `generate`."""

import json
import sys

import pytest

from rangesvc.trace import explain, summarise

pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::rangesvc.trace.TraceWarning")

RUN = [sys.executable, "-m", "rangesvc", "run", "--torch", "-o", "out.json", "--"]
MODELS = """
import json, torch, transformers
torch.manual_seed(0)
gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)).eval()
prompt = torch.arange(6).reshape(1, 6)

def generate(model, **options):
    return model.generate(prompt, min_new_tokens=5, max_new_tokens=5, **options).tolist()
"""
WAYS = """
import rangesvc
sizes = {"d_model": 8, "d_ff": 8, "num_layers": 1, "decoder_start_token_id": 0}
t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)).eval()
ways = {
    "greedy": lambda: generate(gpt),
    "sampled": lambda: generate(gpt, do_sample=True),
    "beams": lambda: generate(gpt, num_beams=2),
    "chunked": lambda: generate(gpt, prefill_chunk_size=2),
    "encoder": lambda: generate(t5),
}
print(json.dumps({name: rangesvc.annotate(name)(way)() for name, way in ways.items()}))
"""


def counts(folder):
    return {"/".join(row.path): row.count for row in summarise(folder / "out.json").ranges}


def test_the_first_token_is_the_prefill_and_each_other_a_decode(run_python, tmp_path):
    plain, recorded = (
        json.loads(run_python(MODELS + WAYS, prefix=prefix).stdout.splitlines()[0]) for prefix in ([], RUN)
    )
    assert recorded == plain
    found = counts(tmp_path)
    assert {(found[f"{way}/prefill"], found[f"{way}/decode"]) for way in plain} == {(1, 4)}
    assert found["greedy/decode/GPT2LMHeadModel"] == 4
    assert found["chunked/prefill/GPT2LMHeadModel"] == 3


def test_with_no_optimizer_the_tokens_are_the_steps(run_python, tmp_path):
    run_python(MODELS + "generate(gpt), generate(gpt)", {"RANGE_STEPS": "2:7"}, prefix=RUN)
    assert [step.number for step in summarise(tmp_path / "out.json").steps] == [2, 3, 4, 5, 6]
    assert "with its share of prefill" in explain(tmp_path / "out.json").headline


def test_a_sample_before_training_uses_up_no_steps(run_python, tmp_path):
    program = """
generate(gpt)
optimizer = torch.optim.SGD(gpt.parameters(), 0.1)
for _ in range(3):
    gpt.train()(prompt, labels=prompt).loss.backward()
    optimizer.step()
    generate(gpt.eval())
"""
    run_python(MODELS + program, prefix=RUN)
    assert [step.number for step in summarise(tmp_path / "out.json").steps] == [0, 1, 2]
    assert counts(tmp_path)["evaluation/decode"] == 12
