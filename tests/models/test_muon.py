import torch
from torch.testing import assert_close

from tcnet_lightning.optim import muon


def test_steps_match_torchs_muon_and_adam(monkeypatch):
    monkeypatch.setattr(muon, "WARM_UP_STEPS", 1)
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in ((2, 6, 20), (20, 6), (20, 6), (7,))]
    ours = [start.clone() for start in starts]
    theirs = [each.clone() for each in (*starts[0], *starts[1:])]
    optimisers = [
        muon.Muon(ours[:3], ours[3:], 0.05, 0.5),
        torch.optim.Muon(theirs[:4], 0.05, 0.5, momentum=0.9, nesterov=False, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(theirs[4:], 0.05, betas=(0.9, 0.99)),
    ]
    for _ in range(5):
        gradients = [torch.randn_like(start) for start in starts]
        for weight, gradient in zip(ours + theirs, [*gradients, *gradients[0], *gradients[1:]], strict=True):
            weight.grad = gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    for weight, expected in zip([*ours[0], *ours[1:3]], theirs[:4], strict=True):
        assert_close(weight, expected, atol=5e-3, rtol=0)  # torch's steps are in bfloat16
    assert_close(ours[3], theirs[4])
