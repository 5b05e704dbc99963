"""The runner: `python -m bench list` and `python -m bench run NAME [OPTIONS]`."""

import click

from .registry import load_benchmarks

BENCHMARKS = load_benchmarks()


@click.group(commands=[click.Group("run", BENCHMARKS, help="Run one benchmark.")])
def main() -> None:
    """Run the benchmarks of pcanet."""


@main.command("list")
def list_benchmarks() -> None:
    """Print the name and summary of each benchmark."""
    width = max(map(len, BENCHMARKS))
    for name, command in sorted(BENCHMARKS.items()):
        click.echo(f"{name:{width}}  {command.get_short_help_str(limit=100)}")


if __name__ == "__main__":
    main()
