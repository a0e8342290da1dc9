"""A small U-Net that learns the classes from the other views' answers. Training it needs PyTorch."""
