"""The student is a small U-Net that learns from the labels and from another classifier's map.

That classifier is its teacher.
"""

TITLE = "The student network"
