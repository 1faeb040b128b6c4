"""The closing summary of a run."""

import shlex
from typing import Any

import typer


def summarise(result: Any) -> None:
    """Say what was read, fitted and written."""
    manifest, (cells, genes) = result.manifest, result.shape
    size = sum(entry["bytes"] for entry in manifest["parts"] + manifest["tables"])
    outside = f", and {manifest['unassigned']:,} outside every cell" if manifest["unassigned"] else ""
    lines = [
        f"Read     {manifest['molecules']:,.0f} counts in {manifest['cells']:,} cells{outside}",
        f"Fitted   the {manifest['model']} model",
        *(f"         {note}" for note in manifest["notes"] + _held_out(manifest["validation"])),
        f"Wrote    {cells:,} cells by {genes:,} genes, {size / 1e6:,.1f} MB, to {result.location}",
        f"Next     cellpost report {shlex.quote(str(result.location))}",
    ]
    typer.echo("\n".join(lines))


def _held_out(validation: dict[str, Any] | None) -> list[str]:
    if validation is None:
        return []
    if "skipped" in validation:
        return [f"No cross-validation: {validation['skipped']}"]
    gains = f"{validation['model']:.3f} nats a molecule over the mean profile (raw counts: {validation['raw']:.3f})"
    return [f"On held-out molecules it {'helped' if validation['helped'] else 'did not clearly help'}: {gains}."]
