"""A small U-Net that learns the classes from a vote. Only its training needs PyTorch."""

TITLE = "The student network"
