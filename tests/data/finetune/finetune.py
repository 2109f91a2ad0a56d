"""Trains as people do, with nothing done for gpuyard's sake. Its last epoch outlasts any test."""

import json
import os
import signal
import time
from pathlib import Path

import torch
from hub import FILES, start_hub
from logger import describe
from tqdm import tqdm

OUTPUT, CHECKPOINT = Path(os.environ["OUTPUT"]), Path(os.getenv("CHECKPOINT", "/checkpoint"))


def download():
    os.environ["HF_ENDPOINT"] = start_hub()
    from huggingface_hub import hf_hub_download  # It reads its endpoint now.

    return {name: Path(hf_hub_download("team/tiny", name)) for name in FILES}


def train(model, stops):
    optimizer, steps = torch.optim.SGD(model.parameters(), 0.1), 0
    for epoch, batches in enumerate(tqdm([20, 20, 9000], desc="epochs"), 1):
        for _ in tqdm(range(batches), desc=f"epoch {epoch}", leave=epoch == 3):
            inputs = torch.randn(16, model[0].in_features)
            loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps += 1
            time.sleep(0.05)
            if stops:
                return steps
        tqdm.write(f"loss {loss.item():.3f} after {steps} steps ✓")
        torch.save(model.state_dict(), OUTPUT / f"epoch-{epoch}.pt")
        (OUTPUT / "latest").unlink(missing_ok=True)
        (OUTPUT / "latest").symlink_to(f"epoch-{epoch}.pt")
    return steps


def main():
    stops = []
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("loading team/tiny")
    inputs, hidden = json.loads(download()["config.json"].read_text())["inputs"], int(os.environ["HIDDEN"])
    model = torch.nn.Sequential(torch.nn.Linear(inputs, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 1))
    print("model:\t\x1b[1;32m" + describe(model) + "\x1b[0m")
    steps = train(model, stops)
    torch.save({"model": model.state_dict(), "steps": steps}, CHECKPOINT / "state.pt")
    print(f"saved step {steps}")


if __name__ == "__main__":
    main()
