"""Reading a class or a score from a language model's reply, in English.

The rules prefer no answer to a wrong one: a reply that hedges, contradicts itself or asserts two classes is
unparsable.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from benchtool.datasets.corpus import Task
from benchtool.datasets.tables import parse_number

POLARITIES = ("very negative", "negative", "neutral", "positive", "very positive")

_NOUNS = {"sarcastic": "sarcasm", "ironic": "irony", "humorous": "humor"}
_BOOLEANS = {"no": "no", "false": "no", "yes": "yes", "true": "yes"}
_ANSWER_KEYS = ("final_answer", "answer", "prediction", "label", "class", "sentiment", "emotion", "score")
_REASONING = re.compile(r"^.*</think>|<think>.*", re.DOTALL)
_ANSWER_MARKER = re.compile(
    r"\b(?:answer|label|prediction|classification|verdict|conclusion)(?:\s*:|\s+is\b:?)\s*|<answer>"
)
_REFUSAL = re.compile(
    r"\bi(?: am)? (?:can not|will not|unable to|not able to) (?:\w+ )?(?:help|assist|answer|comply|provide|"
    r"determine|tell|process|listen|hear|analy[sz]e|classify|say|judge|do)\b|\bi (?:must )?(?:refuse|decline)"
)
_HEDGE = re.compile(
    r"\b(?:whether|if|could|might|may|maybe|perhaps|possibly|can|either|neither|or|unsure|unclear|uncertain|"
    r"ambiguous|depends?|depending|(?:hard|difficult|impossible|unable) to|"
    r"not (?:sure|certain|clear|know))\b|\?"
)
_NEGATION = re.compile(
    r"\b(?:not|no|non|never|nothing|without|hardly|unlikely|lacks?|doubt|far from|rather than|instead of|"
    r"anything but|opposite of|less)\b"
)
_EMPHASIS = re.compile(r"\b(?:no doubt|without (?:a )?doubt|not only)\b")
_FILLER_WORDS = (
    r"a|an|the|any|it|this|that|he|she|line|speaker|statement|utterance|is|was|be|being|to|as|at|all|very|"
    r"seems?|appears?|sounds?|think|believe|contains?|considered|meant|intended|come|across|\w+ly"
)
_FILLER = rf"(?:[\s\"'-]+(?:{_FILLER_WORDS})\b)*[\s\"'-]*"
"""What can separate a negation from its object, as in "not meant to be sarcastic"."""
_NEGATED_PREFIX = re.compile(rf"{_NEGATION.pattern}{_FILLER}$")
_PREDICATE_PREFIX = re.compile(
    r"\b(?:is|was|are|being|has|(?:seem|sound|appear|feel|convey|contain)s?|expresses|uses)\b"
    rf"(?: not)?{_FILLER}$"
)
_QUOTATION = re.compile(r'(?<!\w)"(?:[^"\s]+ ){2,}[^"]*"')
"""A quotation of three words or more is the model's input, and not its answer."""
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_CLAUSE_END = re.compile(r"[,;:()–—]| - |\b(?:and|but|so|because|since|which|although|though|however)\b")
_LEADING_BOOLEAN = re.compile(r"(yes|no|true|false)(?:\s*(?:$|[,.;:!(–—]|- )| (?:it|this|the|he|she)\b)")
_NUMBER = re.compile(r"(?<![\w.])[-+]?\d*\.?\d+(?!\w)")
_PADDING = " \t\n.,;:!\"'()[]"


def get_bin_centers(task: Task, count: int) -> np.ndarray:
    """The centers of `count` equal-width bins of a regression task's scale."""
    low, high = get_scale(task)
    return low + (high - low) * (np.arange(count) + 0.5) / count


def get_scale(task: Task) -> tuple[float, float]:
    return (-task.limit, task.limit) if task.limit else task.scale or (0, 1)


def is_yes_no_task(task: Task) -> bool:
    """Whether the classes are `not X` and `X`."""
    return len(task.classes) == 2 and task.classes[0] == f"not {task.classes[1]}"


def is_refusal(reply: str) -> bool:
    """Whether the first two sentences of `reply` decline to answer."""
    return bool(_REFUSAL.search(" ".join(_SENTENCE_END.split(_normalize_reply(reply))[:2])))


@dataclass(frozen=True)
class ReplyParser:
    task: Task
    answers: tuple[str, ...]
    """The word for each class, or for each equal-width bin of the scale. Class names are accepted too."""

    @classmethod
    def from_task(cls, task: Task, answers: Sequence[str] = ()) -> Self:
        if is_yes_no_task(task) or task.classes == ("0", "1"):
            return cls(task, tuple(answers or ("no", "yes")))
        return cls(task, tuple(answers or task.classes or (POLARITIES[1:4] if task.limit else ())))

    @cached_property
    def index_by_spelling(self) -> dict[str, int]:
        """The index in `answers` of each accepted spelling."""
        return {
            _normalize_reply(name): index
            for names in (self.task.classes, self.answers)
            for index, name in enumerate(names)
        }

    def parse_outputs(self, reply: str) -> np.ndarray | None:
        """A one-hot row of classes, or one score. None if `reply` is unparsable or a refusal."""
        if (index := self.parse_index(reply)) is not None:
            return self.convert_probabilities(np.eye(len(self.answers))[index])
        score = None if self.task.classes else self._parse_score(reply)
        return None if score is None else np.array([score])

    def convert_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """From the probability of each answer to the task's outputs: as they are, or the expected score."""
        if self.task.classes:
            return probabilities
        return probabilities @ get_bin_centers(self.task, len(self.answers))[:, None]

    def parse_index(self, reply: str) -> int | None:
        """The index of the one answer that `reply` asserts."""
        text = self._extract_answer(reply)
        if (index := self._match_exactly(text)) is not None or not self.answers or is_refusal(text):
            return index
        if re.match(rf"\W*{self._mentions[0].pattern}\W*[:=]\s*[\d.]", text):  # "Sarcastic: 10%" is a rating.
            return None
        votes: set[int | None] = set()
        for sentence in _SENTENCE_END.split(text):
            votes |= self._collect_votes(sentence.strip(), is_explanation=bool(votes))
        return votes.pop() if len(votes) == 1 else None

    def _extract_answer(self, reply: str) -> str:
        """The normalized reply without its reasoning: a JSON object's answer, or what follows `Answer:`."""
        reply = _REASONING.sub("", reply)
        with suppress(ValueError, RecursionError):
            record = json.loads(reply.strip().strip("`").removeprefix("json"))
            if isinstance(record, dict):
                fields = {key.lower(): value for key, value in record.items()}
                key = next((key for key in (*_ANSWER_KEYS, *self._subject_words) if key in fields), None)
                reply = f"{key}: " * (key in self._subject_words) + str(fields[key]) if key else ""
        text = _normalize_reply(reply)
        if self._subject_words:  # "Sarcastic: no" names a class, whatever the question was.
            subject = "|".join(map(re.escape, self._subject_words))
            text = re.sub(
                rf"^(?:is [\w ]+ )?(?:{subject})\s*[:?=]\s*(?:(yes|true|1)|no|false|0)(?=$|[,;!\n]|\.(?!\d))",
                lambda match: self.task.classes[bool(match[1])],
                text,
            )
        markers = list(_ANSWER_MARKER.finditer(text))
        if not markers or _HEDGE.search(_SENTENCE_END.split(text[: markers[-1].start()])[-1]):
            return text
        return text[markers[-1].end() :].partition("</answer>")[0]

    @cached_property
    def _subject_words(self) -> tuple[str, ...]:
        """For the classes `not X` and `X`: X, and its noun if that is known."""
        if not is_yes_no_task(self.task):
            return ()
        name = self.task.classes[1]
        return (name, _NOUNS[name]) if name in _NOUNS else (name,)

    def _match_exactly(self, text: str) -> int | None:
        word = text.strip(_PADDING)
        spellings = (text, word, _BOOLEANS.get(word, ""), word.replace("_", " "))
        return next((self.index_by_spelling[key] for key in spellings if key in self.index_by_spelling), None)

    @cached_property
    def _mentions(self) -> tuple[re.Pattern[str], dict[str, int]]:
        """The pattern of the answers that count inside a sentence, and the index of each."""
        indices = {
            spelling: index
            for spelling, index in self.index_by_spelling.items()
            if spelling not in (*_BOOLEANS, "a", "i") and parse_number(spelling) is None
        }
        patterns = [re.escape(spelling) for spelling in sorted(indices, key=len, reverse=True)]
        if self._subject_words:
            patterns.remove(re.escape(_normalize_reply(self.task.classes[0])))  # It is found as a negation.
            for noun in self._subject_words[1:]:  # "Sarcasm is a form of..." asserts nothing.
                indices[noun] = 1
                patterns.append(rf"{noun}(?=\W*$| (?:detected|here|present)\b)")
        return re.compile(rf"(?<!\w)(?:{'|'.join(patterns) or '(?!)'})(?!\w)"), indices

    def _collect_votes(self, sentence: str, is_explanation: bool) -> set[int | None]:
        """The answers that `sentence` asserts, with None if it is ambiguous.

        In an explanation, which follows an answer, only a direct statement counts.
        """
        if (exact_index := self._match_exactly(sentence)) is not None:
            return {exact_index}
        sentence = _QUOTATION.sub("", sentence).lstrip("\"'") or sentence.strip('"')
        clauses = [clause.strip() for clause in _CLAUSE_END.split(_EMPHASIS.sub("", sentence))]
        words = [leading[1]] if (leading := _LEADING_BOOLEAN.match(sentence)) else []
        if words or is_explanation:
            words += [
                word
                for clause in clauses
                if (word := clause.strip(_PADDING).removeprefix("or ")) in _BOOLEANS
            ]
        votes: set[int | None] = {index for word in words if (index := self._match_exactly(word)) is not None}
        if _HEDGE.search(sentence):
            return votes
        (pattern, indices), unasserted_indices = self._mentions, set[int | None]()
        for clause in clauses:
            for mention in pattern.finditer(clause):
                prefix, suffix, index = (
                    clause[: mention.start()],
                    clause[mention.end() :],
                    indices[mention[0]],
                )
                is_last, is_predicate = not re.match(r"\W* \w", suffix), _PREDICATE_PREFIX.search(prefix)
                is_first = re.fullmatch(rf"(?:not|non|no)?{_FILLER}", prefix) and len(suffix.split()) < 2
                if is_explanation and not (is_last and (is_predicate or is_first)):
                    continue
                negation_count = len(_NEGATION.findall(prefix))
                if negation_count == 1 and _NEGATED_PREFIX.search(prefix):
                    votes |= {1 - index} if self._subject_words else set()
                elif negation_count or re.match(rf"{_FILLER}\b(?:not|absent)\b", suffix):
                    votes.add(None)
                else:
                    (votes if is_last or is_predicate or is_first else unasserted_indices).add(index)
        return votes | unasserted_indices if votes else votes

    def _parse_score(self, reply: str) -> float | None:
        """The reply as a number, or else the only number in it if that is within the scale."""
        text = self._extract_answer(reply)
        if (score := parse_number(text.rstrip("."))) is not None:
            return score
        numbers, (low, high) = _NUMBER.findall(text), get_scale(self.task)
        if len(numbers) != 1 or is_refusal(text) or _HEDGE.search(text) or _NEGATION.search(text):
            return None
        return float(numbers[0]) if low <= float(numbers[0]) <= high else None


def _normalize_reply(reply: str) -> str:
    """Lower case, with plain quotes and expanded contractions, and without Markdown."""
    text = reply.lower().translate(str.maketrans("‘’“”−", "''\"\"-", "*`#"))
    for pattern, replacement in (
        (r"\b(?:can't|cannot)", "can not"),
        (r"\bwon't", "will not"),
        (r"n't\b", " not"),
        (r"\bi'm\b", "i am"),
        (r"\b(it|that|he|she|there)'s\b", r"\1 is"),
        (r"[ \t]+", " "),
    ):
        text = re.sub(pattern, replacement, text)
    return text.strip()
