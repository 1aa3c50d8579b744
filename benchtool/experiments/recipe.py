"""Recipes: a whole experiment as TOML, with no code and no includes. An unknown key is an error."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from benchtool import files
from benchtool.components import resolve_reference
from benchtool.errors import BenchtoolError, format_list
from benchtool.settings import RECIPE_DIRECTORY, build_dataclass, read_toml


@dataclass(frozen=True)
class RecipeEntry:
    """One row of a recipe's table; with `sweep`, one for each value of each setting, the others fixed."""

    model: str
    title: str = ""
    cleaned: bool = False
    test_on_cleaned: bool = False
    split: str = ""
    modalities: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    sweep: dict[str, Any] = field(default_factory=dict)
    debias: str = ""
    debias_on: tuple[str, ...] = ()

    @property
    def display_name(self) -> str:
        """The name in progress messages."""
        return (self.title or self.model) + f" ({', '.join(self.modalities)})" * bool(self.modalities)

    @property
    def evaluate_arguments(self) -> dict[str, Any]:
        """The arguments of `evaluate` that the row sets."""
        return {
            name: getattr(self, name) or None
            for name in ("model", "split", "modalities", "settings", "debias", "debias_on")
        }


@dataclass(frozen=True)
class Recipe:
    """A whole experiment. `laptop`, `paper` and `strong` hold settings that apply under that preset alone."""

    title: str
    dataset: str
    runs: tuple[RecipeEntry, ...]
    source: str = ""
    name: str = ""
    split: str = ""
    prefer_imported: bool = False
    """An imported split that has an OOD part, if the dataset has one, replaces `split`."""
    balance: bool = False
    """Run `split_balance` before the rows: on the cleaned dataset if a row uses it."""
    quoted: bool = False
    """Add the papers' own figures to the report, as `--quoted` does."""
    keep_weights: bool | Literal["frozen"] = True
    """Scores are always kept. "frozen" keeps the weights of rows that fine-tune no encoder."""
    seeds: tuple[int, ...] = (1, 2, 3)
    checks: tuple[str, ...] = ()
    """User-defined audit checks. If there are any, the dataset is audited with them before the runs."""
    settings: dict[str, Any] = field(default_factory=dict)
    strong: dict[str, Any] = field(default_factory=dict)
    laptop: dict[str, Any] = field(default_factory=dict)
    paper: dict[str, Any] = field(default_factory=dict)

    def keeps_weights(self, fine_tunes: bool) -> bool:
        return not fine_tunes if self.keep_weights == "frozen" else bool(self.keep_weights)


def list_shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.toml"), key=lambda path: path.stem)}


def find_recipe(name: str | Path) -> Path:
    """The user's file, or else the shipped recipe of that name."""
    shipped_paths = list_shipped_recipes()
    path = (
        Path(name)
        if Path(name).is_file()
        else shipped_paths.get(str(name).removeprefix("recipes/").removesuffix(".toml"))
    )
    if path is None:
        raise BenchtoolError(
            f"There is no recipe {str(name)!r}. Pass a file, or one of: {format_list(shipped_paths, 30)}."
        )
    return path


def read_recipe(path: Path) -> Recipe:
    """The recipe, with relative paths resolved against its directory."""

    def resolve_paths(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: resolve_paths(item) for key, item in value.items()}
        return (
            [resolve_paths(item) for item in value]
            if isinstance(value, list)
            else resolve_reference(value, path.parent)
        )

    recipe = build_dataclass(Recipe, resolve_paths(read_toml(path)), path.name)
    dataset_path = path.parent / recipe.dataset
    is_path = dataset_path.is_file() or (dataset_path.is_dir() and not path.is_relative_to(RECIPE_DIRECTORY))
    return replace(
        recipe,
        dataset=str(dataset_path) if is_path else recipe.dataset,
        source=recipe.source and str(path.parent / recipe.source),
    )


def copy_recipe(name: str, destination: Path) -> Path:
    """Copy a recipe to a new file, or into a directory."""
    source = find_recipe(name)
    destination = destination / source.name if destination.is_dir() else destination
    if destination.exists():
        raise BenchtoolError(f"{destination} already exists, and is not overwritten.")
    files.write_text(destination, files.read_text(source))
    return destination


def expand_entries(recipe: Recipe, preset: str, overrides: Mapping[str, Any]) -> Iterator[RecipeEntry]:
    """The recipe's rows, with sweeps expanded and every layer of settings merged."""
    shared_settings = recipe.settings | getattr(recipe, preset, {})
    for entry in (replace(entry, split=entry.split or recipe.split) for entry in recipe.runs):
        settings = shared_settings | entry.settings | dict(overrides)
        if not entry.sweep:
            yield replace(entry, settings=settings)
        for key, values in entry.sweep.items():
            for value in values if isinstance(values, list) else [values]:
                title = f"{entry.title or entry.model}, {key}={value}"
                yield replace(entry, title=title, settings=settings | {key: value})
