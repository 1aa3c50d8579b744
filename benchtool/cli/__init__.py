"""The command line: one file per command. Heavy imports happen inside the commands."""

import click

from benchtool import __version__
from benchtool.cli.attach import attach
from benchtool.cli.audit import audit_shortcuts
from benchtool.cli.audit_model import audit_model
from benchtool.cli.clean import clean
from benchtool.cli.compare import compare
from benchtool.cli.debias import debias
from benchtool.cli.demo import demo
from benchtool.cli.doctor import doctor
from benchtool.cli.evaluate import evaluate
from benchtool.cli.export import export
from benchtool.cli.extract import extract
from benchtool.cli.features import features
from benchtool.cli.help import group_options_in_help
from benchtool.cli.options import ARGUMENTS
from benchtool.cli.predict import predict
from benchtool.cli.prepare import prepare
from benchtool.cli.release import release
from benchtool.cli.report import report
from benchtool.cli.review import review
from benchtool.cli.run import recipes, run
from benchtool.cli.runs import runs
from benchtool.cli.score import score
from benchtool.cli.split import split
from benchtool.cli.tune import tune


class _Main(click.Group):
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        group_options_in_help(cmd)
        super().add_command(cmd, name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def main() -> None:
    """Find and remove shortcuts in multimodal datasets, then benchmark models on what is left.

    DATASET is mustard++, mustard++-balanced, mustard, mosi, mosei, sims, meld, demo, a name in the
    workspace, or the path of your own table, audiofolder or Hugging Face dataset. Without it, a command uses
    the dataset last cleaned or prepared.
    """


main.add_command(prepare)
main.add_command(audit_shortcuts)
main.add_command(clean)
main.add_command(review)
main.add_command(attach)
main.add_command(extract)
main.add_command(features)
main.add_command(evaluate)
main.add_command(audit_model)
main.add_command(debias)
main.add_command(split)
main.add_command(export)
main.add_command(release)
main.add_command(demo)
main.add_command(score)
main.add_command(compare)
main.add_command(tune)
main.add_command(predict)
main.add_command(report)
main.add_command(run)
main.add_command(runs)
main.add_command(recipes)
main.add_command(doctor)
