"""No shipped graph uses these nodes. They remain so that older models and graphs still run."""

TITLE = "Retired"
