"""A small U-Net that learns the classes from the labels and from a vote's answers around them."""

TITLE = "The student network"
