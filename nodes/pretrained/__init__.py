"""Features from pretrained networks. PyTorch is imported only once one of them is used."""

TITLE = "Pretrained networks"
