"""benchtool tune"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.experiment_options import training_options
from benchtool.cli.options import dataset_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus


@click.command()
@training_options
@click.option(
    "--trials", type=click.IntRange(min=1), default=20, help="In each fold, with those already done."
)
@click.option(
    "--search",
    multiple=True,
    metavar="KEY=VALUES",
    help="LOW..HIGH, or A,B,C.  [default: the learning rate, dropout and the paper's loss weights]",
)
@dataset_command
def tune(
    out: Output,
    corpus: Corpus,
    search: tuple[str, ...],
    jobs: int | None,
    scheduler: str | None,
    **arguments: Any,
) -> None:
    """Search settings on validation loss. No test item is read."""
    from benchtool.evaluation.service import tune
    from benchtool.executor import Executor

    space = {key.strip(): values for key, _, values in (text.partition("=") for text in search)}
    if not all(space.values()):
        raise click.BadParameter("write KEY=LOW..HIGH or KEY=A,B,C.", param_hint="--search")
    result = tune(corpus, search=space, executor=Executor(jobs, scheduler), **arguments)
    out.json(result.to_dict())
    out.dataset(result.corpus)
    rows = [
        (
            str(fold),
            f"{trial['valid_loss']:.4f}",
            *(
                f"{value:.3g}" if isinstance(value, float) else str(value)
                for value in trial["settings"].values()
            ),
        )
        for fold, trial in enumerate(result.best, 1)
    ]
    title = f"{arguments['model']}, preset {result.preset}: the best of {len(result.trials[0])} trials"
    out.table(("fold", "validation loss", *result.best[0]["settings"]), rows, title)
    out.line(f"To test these, give evaluate the same arguments and: --tuned {result.name}")
