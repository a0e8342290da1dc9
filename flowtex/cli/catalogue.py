"""`flowtex nodes`, `graphs` and `schema` list the parts that graphs are written with."""

import json
import sys
from typing import Annotated

import typer

from flowtex.cli import options as o
from flowtex.errors import FlowtexError, suggest
from flowtex.summary import table

Name = Annotated[str | None, typer.Argument(metavar="[NAME]", show_default=False)]


def nodes(
    name: Name = None,
    plugins: o.Plugins = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the whole reference.")
    ] = False,
) -> None:
    """List the nodes, or explain one."""
    from flowtex.contract import manual, registry
    from flowtex.contract.plugins import load_plugin

    for plugin in plugins or ():
        load_plugin(plugin)
    if name:
        print(manual.node_page(registry.find(name)))
    elif markdown:
        print(manual.reference(registry.available().values()))
    else:
        rows = [(name, manual.node_summary(node)) for name, node in registry.available().items()]
        print(table(("node", "what it does"), rows))


def graphs(name: Name = None) -> None:
    """List the shipped graphs, or print one to copy and edit.

    NAME may also be one of their parts, such as parts/energies.yaml.
    """
    from flowtex.graph import document

    folder, shipped = document.shipped_folder(), document.shipped()
    if name is None:
        rows = [(name, document.read(path).description) for name, path in shipped.items()]
        print(table(("graph", "what it does"), rows))
    elif path := document.locate(name, folder):
        sys.stdout.buffer.write(path.read_bytes())
    else:
        parts = [each.relative_to(folder).as_posix() for each in folder.glob("*/*.yaml")]
        raise FlowtexError(
            f"there is no shipped graph '{name}'. {suggest(name, [*shipped, *parts])}"
        )


def schema(plugins: o.Plugins = None) -> None:
    """Print a JSON Schema of graph files, for editors."""
    from flowtex.contract import registry
    from flowtex.contract.plugins import load_plugin
    from flowtex.graph.schema import graph_schema

    for plugin in plugins or ():
        load_plugin(plugin)
    print(json.dumps(graph_schema(registry.available().values()), indent=1))
