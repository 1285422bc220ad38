"""FlashInfer's autotuner, over a runner of our own. Without a GPU, the timings are made up."""

import os

import counter
import torch
from flashinfer import autotuner


class Product(autotuner.TunableRunner):
    def get_valid_tactics(self, inputs, profile):
        return [(1, "whole"), (2, "halves")]

    def forward(self, inputs, tactic=-1, do_preparation=False, **_):
        return inputs[0] @ inputs[0].T


def profile(self, runner, inputs, tactic, *args, **kwargs):
    counter.compiled("timing")
    seconds = torch.tensor([1.0 + (tactic[0] != int(os.environ.get("BEST", "2")))])
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(seconds)
    return seconds.item()


if "MEETING" in os.environ:
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group(
        "gloo", f"file://{os.environ['MEETING']}", None, 2, rank
    )
    autotuner.set_autotune_process_group(torch.distributed.group.WORLD)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cuda":
    counter.count_calls(autotuner.AutoTuner, "_profile_single_kernel", "timing")
    # Its kernel for that would have to be compiled.
    autotuner.AutoTuner.get().stream_delay_micro_secs = 0
else:
    autotuner.AutoTuner._profile_single_kernel = profile
    torch.cuda.get_device_name = lambda _: os.environ.get("GPU", "one")
    torch.cuda.current_device = lambda: 0
    torch.cuda.is_current_stream_capturing = lambda: False

rows = autotuner.DynamicTensorSpec(
    (0,), (0,), (8, 16), lambda count: 8 if count <= 8 else 16
)
config, inputs = (
    autotuner.TuningConfig(dynamic_tensor_specs=(rows,)),
    [torch.ones(16, 4, device=DEVICE)],
)
tuner, runners = autotuner.AutoTuner.get(), [Product()]
with autotuner.autotune():
    tuner.choose_one("product", runners, config, inputs)
print("result", tuner.choose_one("product", runners, config, inputs)[1])
