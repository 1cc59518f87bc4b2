"""A reference for DMTP's base learner, built on `torch.nn.LSTM` without edgesim's code."""

import torch


class TorchLstm(torch.nn.Module):
    """Three stacked LSTM layers, initialised from one flat vector of `weights`."""

    def __init__(self, weights: torch.Tensor) -> None:
        super().__init__()
        self.layers = [
            torch.nn.LSTM(input_count, unit_count, device=weights.device, dtype=weights.dtype)
            for input_count, unit_count in ((3, 5), (5, 5), (5, 1))
        ]
        self.trainable_parameters: list[list[torch.nn.Parameter]] = []
        with torch.no_grad():
            for layer, layer_weights in zip(
                self.layers, torch.split(weights, [180, 220, 28]), strict=True
            ):
                input_weights, recurrent_weights, bias, second_bias = layer.parameters()
                matrix = layer_weights.view(len(bias), -1)
                input_weights.copy_(matrix[:, : layer.input_size])
                recurrent_weights.copy_(matrix[:, layer.input_size : -1])
                bias.copy_(matrix[:, -1])
                second_bias.zero_().requires_grad_(False)
                self.trainable_parameters.append([input_weights, recurrent_weights, bias])

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        activations = windows.transpose(0, 1)
        for layer in self.layers:
            activations = layer(activations)[0]
        return activations[-1, :, 0]

    def get_gradient(self) -> torch.Tensor:
        """Return the gradient as one vector, in the layout of `weights`."""
        layers = [
            [p.grad for p in layer if p.grad is not None] for layer in self.trainable_parameters
        ]
        return torch.cat([torch.column_stack(parts).flatten() for parts in layers])
