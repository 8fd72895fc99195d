"""What training leaves in a checkpoint beside the weights."""

from pathlib import PurePosixPath


def training_state(tensors, prefix=""):
    """The state of Adam and of a scheduler after one step on copies of `tensors`."""
    import torch

    parameters = [torch.nn.Parameter(t.clone()) for t in tensors if t.is_floating_point()]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    optimizer = torch.optim.Adam(parameters)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [60, 90])  # holds a Counter
    optimizer.step()
    scheduler.step()
    return {
        f"{prefix}optimizer": optimizer.state_dict(),
        f"{prefix}scheduler": scheduler.state_dict(),
        f"{prefix}log_folder": PurePosixPath("runs/1"),
    }
