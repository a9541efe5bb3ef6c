import copy

import pytest
import torch

from formula_kit.train.muon import Muon


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_goes_on_from_the_state_of_pytorchs_muon_with_the_same_updates(device, dtype):
    torch.manual_seed(0)
    start = [torch.randn(shape, device=device) for shape in [(8, 24), (24, 8), (8, 24), (16, 16), (8, 24)]]
    ours, theirs = ([torch.nn.Parameter(one.clone()) for one in start] for _ in range(2))
    stock, muon = torch.optim.Muon(theirs, 0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"), Muon(ours, 0, dtype)
    for step in range(4):
        for number, (own, same) in enumerate(zip(ours[:-1], theirs, strict=False)):  # The last is frozen.
            own.grad = same.grad = 10**number * torch.randn_like(own)
        stock.step()
        if step:
            muon.step()
        else:
            muon.load_state_dict(copy.deepcopy(stock.state_dict()))
            for own, same in zip(ours, theirs, strict=True):
                own.data.copy_(same)
    for own, same, before in zip(ours, theirs, start, strict=True):
        assert (own - same).norm() <= 0.03 * (same - before).norm()
