"""The version, alone in a module so that any layer and the build can read it."""

VERSION = "0.3.0"
