"""Learn a feature map and the penalty by gradient, through a batch of Ridge fits.

Each task is a sine wave of unknown size and phase, seen at five noisy points. A network learns
the features on which a ridge fit to those five points predicts the rest of the wave best.
"""

import torch

import torchml as ml

SHOTS, QUERIES, STEPS = 5, 20, 300


def draw_tasks(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    x = 10 * torch.rand(count, SHOTS + QUERIES, 1) - 5
    size, phase = 0.5 + 2 * torch.rand(count, 1), 2 * torch.pi * torch.rand(count, 1)
    return x, size * torch.sin(x[..., 0] + phase) + 0.1 * torch.randn(count, SHOTS + QUERIES)


class FewShotRegressor(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = torch.nn.Sequential(
            torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8)
        )
        self.log_alpha = torch.nn.Parameter(torch.tensor(0.0))

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """Fit every task on its first points, and return the squared error on the others."""
        features = self.features(x)
        head = ml.linear_model.Ridge(alpha=self.log_alpha.exp())
        head.fit(features[:, :SHOTS], y[:, :SHOTS])
        return (head(features[:, SHOTS:]) - y[:, SHOTS:]).square().mean()


def main() -> None:
    torch.manual_seed(0)
    model, new_tasks = FewShotRegressor(), draw_tasks(500)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for step in range(STEPS + 1):
        if step % 50 == 0:
            with torch.no_grad():
                error, alpha = model.loss(*new_tasks), model.log_alpha.exp()
            print(f"step {step:3}   error on new tasks {error:.3f}   alpha {alpha:.3f}")
        optimizer.zero_grad()
        model.loss(*draw_tasks(32)).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
