"""The built-in training objectives. docs/debiasing.md compares them."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, log_softmax

from benchtool import ridge
from benchtool.cues.views import Words
from benchtool.datasets.words import extract_terms
from benchtool.models.part import TrainingPart
from benchtool.training.objectives.objective import Objective, UnsupportedObjectiveError

if TYPE_CHECKING:
    from torch import Tensor


class Select(Objective):
    """Unmodified training. As with every objective, the cue weights the validation loss."""

    balances_inputs = False


class Reweight(Objective):
    """Weights the items so that the cue is independent of the label."""

    def start(self, part: TrainingPart) -> None:
        self.weights = part.balance


class GroupDro(Objective):
    """Group DRO (Sagawa et al. 2020): the weights of groups with a high loss increase during training."""

    step_size = 0.01

    def start(self, part: TrainingPart) -> None:
        import torch

        group_sizes = np.bincount(part.groups)
        self._group_fractions = group_sizes[part.groups] / len(part)
        self._group_logits, self._group_losses = torch.zeros(2, len(group_sizes))

    def loss(self, losses: "Tensor", groups: "Tensor") -> "Tensor":
        values = losses.detach().float()
        group_logits, group_losses = (
            self._group_logits.to(values.device),
            self._group_losses.to(values.device),
        )
        counts, sums = (
            group_logits.new_zeros(len(group_logits)).index_add(0, groups, addend)
            for addend in (values**0, values)
        )
        # A group that is absent from the batch keeps its previous mean loss.
        self._group_losses = (sums / counts.clamp(min=1)).where(counts > 0, group_losses)
        self._group_logits = group_logits + self.step_size * self._group_losses
        return (losses * self._group_logits.softmax(0)[groups] / self.of_batch(self._group_fractions)).mean()


class ProductOfExperts(Objective):
    """Trains the model in an ensemble with a fixed cue-only model, so that the cue does not lower the loss.

    For classes the logits add (Clark et al. 2019). For scores, two normal distributions are multiplied.
    """

    def start(self, part: TrainingPart) -> None:
        self._set_expert(part, part.leaning)

    def _set_expert(self, part: TrainingPart, expert_outputs: np.ndarray) -> None:
        self._scale, self._offsets = 1.0, expert_outputs
        if not part.task.classes:
            # Precisions add, minus the prior's 1. The model is assumed to explain half of the variance.
            precision = 1 / max(float(np.mean((part.labels - expert_outputs[:, 0]) ** 2)), 0.05)
            self._scale, self._offsets = 2 / (1 + precision), expert_outputs * precision / (1 + precision)

    def adjust(self, prediction: "Tensor") -> "Tensor":
        return self._scale * prediction + self.of_batch(self._offsets)

    def get_closed_form_weights(self, part: TrainingPart) -> np.ndarray | None:
        """Least squares has no logits to offset, so the balancing weights remove the cue instead."""
        return part.balance


class Erase(ProductOfExperts):
    """A product of experts, on inputs from which the cue's directions are projected out."""

    erases_cue = True


class Clue(ProductOfExperts):
    """CLUE (Sun et al. 2022): a second model absorbs the direct effect of words, and inference omits it.

    Here it is a bag of words, fitted first. Logits are fused by the log sigmoid of their sum.
    """

    def start(self, part: TrainingPart) -> None:
        from benchtool.cues import probes
        from benchtool.cues.target import Target

        words, labels = Words.from_tokens([extract_terms(text) for text in part.texts]), part.labels
        if not words.varies:
            raise UnsupportedObjectiveError("CLUE needs text. Use another method, with --debias-on.")
        outputs = np.zeros_like(part.targets)
        held_out_outputs = probes.predict_held_out(
            words, Target(labels, part.task.classes).select_rows(slice(None))
        ).mean(0)
        outputs[:, np.unique(labels) if part.task.classes else [0]] = held_out_outputs
        self._is_classification = bool(part.task.classes)
        if self._is_classification:
            outputs *= ridge.fit_logit_scale(outputs / outputs.shape[1], labels) / outputs.shape[1]
        self._set_expert(part, outputs)

    def adjust(self, prediction: "Tensor") -> "Tensor":
        from torch.nn.functional import logsigmoid

        return (
            logsigmoid(super().adjust(prediction)) if self._is_classification else super().adjust(prediction)
        )

    def get_closed_form_weights(self, part: TrainingPart) -> np.ndarray | None:
        """Raises `UnsupportedObjectiveError`: `part.balance` describes named cues, and CLUE has none."""
        return Objective.get_closed_form_weights(self, part)


class Gear(Objective):
    """GEAR (Sun et al. 2023): an item's weight is lower if a biased unimodal model predicts it well.

    Here each biased model is a ridge on the modality's mean, refitted with more weight on low-loss items.
    """

    round_count = 3

    def start(self, part: TrainingPart) -> None:
        if not part.means:
            raise UnsupportedObjectiveError(
                "GEAR needs frozen features. If the text is fine-tuned, use --set fine_tune=false."
            )
        self._is_classification = bool(part.task.classes)
        self._biased_losses = np.min(
            [self._compute_biased_losses(means, part) for means in part.means.values()], 0
        )

    def _compute_biased_losses(self, means: np.ndarray, part: TrainingPart) -> np.ndarray:
        weights = np.ones(len(part))
        for _ in range(self.round_count):
            outputs = ridge.fit_tuned_ridge(
                means, part.targets, weights=weights / weights.mean()
            ).held_out_predictions
            if self._is_classification:
                logits = ridge.fit_logit_scale(outputs, part.labels) * outputs
                losses = -log_softmax(logits, axis=1)[np.arange(len(part)), part.labels]
            else:
                losses = abs(outputs[:, 0] - part.labels)
            weights = 2 * expit(-losses)  # The slope of the generalised MAE.
        return losses

    def loss(self, losses: "Tensor", groups: "Tensor") -> "Tensor":
        biased_losses = self.of_batch(self._biased_losses)
        model_losses = losses.detach() if self._is_classification else losses.detach().sqrt()
        return (losses * biased_losses / (biased_losses + model_losses + 1e-8)).mean()


class LastLayer(Objective):
    """Unmodified training, then a refit of the last layer on balanced items (Kirichenko et al. 2023)."""

    balances_inputs = False

    def last_layer(self, states: np.ndarray, part: TrainingPart) -> tuple[np.ndarray, np.ndarray]:
        model = ridge.fit_tuned_ridge(states, part.targets, weights=part.balance)
        logit_scale = (
            ridge.fit_logit_scale(model.held_out_predictions, part.labels) if part.task.classes else 1
        )
        return logit_scale * model.weights, logit_scale * model.intercept
