"""Train a PyTorch classifier on the embeddings of a data set that has splits.

imageshards run --input_path flowers/all.csv --output_path out/flowers --split 80/10/10
python examples/train_with_pytorch.py out/flowers
"""

import sys

import torch
from torch.utils.data import DataLoader

import imageshards


def train(prefix: str, epochs: int = 20) -> float:
    """Returns the accuracy on the test split."""
    torch.manual_seed(0)
    training = imageshards.load_torch(prefix, "train", shuffle=True)
    embedding, _ = next(iter(training))
    classifier = torch.nn.Linear(len(embedding), len(training.label_names))
    optimiser = torch.optim.AdamW(classifier.parameters(), lr=0.003)
    for epoch in range(epochs):
        training.set_epoch(epoch)
        for embeddings, labels in DataLoader(training, batch_size=32):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(classifier(embeddings), labels).backward()
            optimiser.step()

    test = DataLoader(imageshards.load_torch(prefix, "test"), batch_size=256)
    right = torch.cat([classifier(embeddings).argmax(1) == labels for embeddings, labels in test])
    return float(right.float().mean())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"Test accuracy: {train(sys.argv[1]):.1%}")
