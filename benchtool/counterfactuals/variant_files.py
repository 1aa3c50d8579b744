"""The files of exported variants, and the table of answers that another harness returns for them."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchtool.counterfactuals.model_input import ModelInput
from benchtool.counterfactuals.results import MANIFEST_FILE
from benchtool.counterfactuals.variants import VariantKey
from benchtool.datasets.corpus import Clip, Corpus, Utterance
from benchtool.datasets.tables import InputTable, Tabular, read_table, write_table
from benchtool.progress import track
from benchtool.scoring.answer_columns import read_outputs
from benchtool.scoring.external import Kind, read_prediction_table

MEDIA_DIRECTORY = "media"


def write_variants(
    directory: Path, variants: Mapping[VariantKey, ModelInput], modalities: Collection[str]
) -> None:
    """Write the manifest and the media. Files are named by content, so that no path reveals a label."""
    (media_directory := directory / MEDIA_DIRECTORY).mkdir(parents=True, exist_ok=True)
    rows = []
    for key, model_input in track(variants.items(), "Writing variants"):
        row, paths = {"id": key.item_id, "variant": key.name}, dict[str, Path | None]()
        if "text" in modalities:
            row |= {"text": model_input.text, "context": "\n".join(model_input.get_source("text").context)}
        if "audio" in modalities:
            paths["audio"] = model_input.write_audio(media_directory)
        if "video" in modalities:
            paths["video"] = model_input.write_video(media_directory, paths.get("audio"))
        rows.append(
            row | {name: f"{MEDIA_DIRECTORY}/{path.name}" if path else "" for name, path in paths.items()}
        )
    write_table(directory / MANIFEST_FILE, list(rows[0]), (list(row.values()) for row in rows))


def read_variants(directory: Path) -> dict[VariantKey, ModelInput]:
    """The text and audio of the variants that were exported to `directory`, if they are still there."""
    if not (directory / MANIFEST_FILE).is_file():
        return {}
    variants = {}
    for row in read_table(directory / MANIFEST_FILE, ["id", "variant"]).rows:
        clip = Clip(directory / row["audio"]) if row.get("audio") else None
        if (key := VariantKey.parse(row["id"], row["variant"])) and (not clip or clip.audio.is_file()):
            variants[key] = ModelInput(Utterance(row["id"], row.get("text", ""), 0, clip=clip))
    return variants


def read_variant_answers(
    source: Tabular | InputTable, corpus: Corpus, classes: Sequence[str], kind: Kind | None
) -> dict[VariantKey, np.ndarray]:
    """Each row's class probabilities or score. Empty if the table has no column `variant`."""
    table = read_prediction_table(source, corpus)
    if "variant" not in table.columns:
        return {}
    answers = {}
    for index, answer in enumerate(read_outputs(table, corpus.task, classes, kind)):
        row = table.rows[index]
        if not (key := VariantKey.parse(row["id"], row["variant"])) or key.item_id not in corpus.by_id:
            raise table.build_row_error(
                index,
                f"id {row['id']!r} and variant {row['variant']!r} are not a row of the "
                f"{MANIFEST_FILE} that export --counterfactuals writes for {corpus.name}.",
            )
        if key in answers:
            raise table.build_row_error(
                index,
                f"{key.item_id} has a second answer for the variant {key.name}. "
                "Give the answers of one model and one seed.",
            )
        answers[key] = answer
    return answers
