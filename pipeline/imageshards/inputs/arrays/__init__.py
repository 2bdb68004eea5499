"""Files of bare pixels: IDX, CIFAR-10 and npz."""
