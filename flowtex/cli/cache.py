"""`flowtex cache`: looking at the cache, and making room."""

import typer

from flowtex.cli import options as o
from flowtex.errors import size_text

app = typer.Typer(help="Look at the cache, or make room.", no_args_is_help=True)


@app.command(cls=o.Command)
def info(cache: o.CacheFolder = None) -> None:
    """Show where the cache is, and how much it holds."""
    from flowtex.api.options import Options
    from flowtex.store.cache import Cache

    folder = Cache.at(cache)
    entries = folder.entries()
    print(f"folder: {folder.root}\nentries: {len(entries):,}")
    print(f"size: {size_text(sum(entry.size for entry in entries))}")
    print(f"limit: {size_text(Options.of().cache_limit)}")


@app.command(cls=o.Command)
def prune(cache: o.CacheFolder = None, cache_limit: o.CacheLimit = None) -> None:
    """Evict the least recently used entries, down to the limit."""
    from flowtex.api.options import Options
    from flowtex.store.cache import Cache

    folder = Cache.at(cache)
    evicted = folder.prune(Options.of(cache_limit=cache_limit).cache_limit)
    freed, left = (
        size_text(sum(each.size for each in part)) for part in (evicted, folder.entries())
    )
    print(f"removed {len(evicted):,} entries, {freed}; {left} left")


@app.command(cls=o.Command)
def clear(cache: o.CacheFolder = None) -> None:
    """Evict everything that no running job is using."""
    prune(cache, "0")
