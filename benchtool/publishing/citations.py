"""The papers to cite for each known dataset, and its terms."""

import datetime
import re
from typing import NamedTuple

from benchtool import __version__
from benchtool.datasets.corpus import Corpus
from benchtool.publishing.publication import Publication
from benchtool.report.tables import escape_latex


class Paper(NamedTuple):
    key: str
    title: str
    authors: str = ""
    venue: str = ""
    year: int | None = None
    url: str | None = None

    def to_bibtex(self) -> str:
        entry_type, venue_field = (
            ("misc", "howpublished") if "arXiv" in (self.venue or "arXiv") else ("inproceedings", "booktitle")
        )
        fields = {
            "title": f"{{{self.title}}}",
            "author": self.authors,
            venue_field: self.venue,
            "year": self.year,
            "url": self.url,
        }
        body = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        return f"@{entry_type}{{{self.key},\n{body}}}\n"


_MUSTARD = Paper(
    "castro2019mustard",
    "Towards Multimodal Sarcasm Detection (An Obviously Perfect Paper)",
    "Castro, S. and Hazarika, D. and Pérez-Rosas, V. and Zimmermann, R. and Mihalcea, R. and Poria, S.",
    "Proceedings of ACL",
    2019,
)
_MUSTARDPP = Paper(
    "ray2022mustardpp",
    "A Multimodal Corpus for Emotion Recognition in Sarcasm",
    "Ray, A. and Mishra, S. and Nunna, A. and Bhattacharyya, P.",
    "Proceedings of LREC",
    2022,
)
_BALANCED = Paper(
    "bhosale2023balanced",
    "Sarcasm in Sight and Sound: Benchmarking and Expansion to Improve Multimodal Sarcasm Detection",
    "Bhosale, S. and Chaudhuri, A. and Williams, A. L. R. and Tiwari, D. and Dutta, A. and Zhu, X. and "
    "Bhattacharyya, P. and Kanojia, D.",
    "arXiv:2310.01430",
    2023,
)
_MELD = Paper(
    "poria2019meld",
    "MELD: A Multimodal Multi-Party Dataset for Emotion Recognition in Conversations",
    "Poria, S. and Hazarika, D. and Majumder, N. and Naik, G. and Cambria, E. and Mihalcea, R.",
    "Proceedings of ACL",
    2019,
)
_MOSI = Paper(
    "zadeh2016mosi",
    "MOSI: Multimodal Corpus of Sentiment Intensity and Subjectivity Analysis in Online Opinion Videos",
    "Zadeh, A. and Zellers, R. and Pincus, E. and Morency, L.-P.",
    "arXiv:1606.06259",
    2016,
)
_MOSEI = Paper(
    "zadeh2018mosei",
    "Multimodal Language Analysis in the Wild: CMU-MOSEI Dataset and Interpretable Dynamic Fusion Graph",
    "Bagher Zadeh, A. and Liang, P. P. and Poria, S. and Cambria, E. and Morency, L.-P.",
    "Proceedings of ACL",
    2018,
)
_SIMS = Paper(
    "yu2020sims",
    "CH-SIMS: A Chinese Multimodal Sentiment Analysis Dataset with Fine-grained Annotation of Modality",
    "Yu, W. and Xu, H. and Meng, F. and Zhu, Y. and Ma, Y. and Wu, J. and Zou, J. and Yang, K.",
    "Proceedings of ACL",
    2020,
)
_CUT_PAPER = Paper(
    "mcib",
    "Conditional Information Bottleneck for Multimodal Fusion: Overcoming Shortcut Learning "
    "in Sarcasm Detection",
    "Wang, Y. and Jia, Q. and Xu, C. and Chen, F. and Liu, Y. and Zhang, H. and Jin, L. and Liu, L. and "
    "Wang, Z.",
    "arXiv:2508.10644",
    2025,
)
_STUDIO_TERMS, _RESEARCH_TERMS = (
    "The clips are studio copyright, and may not be shared.",
    "It is for research use.",
)
_PAPERS_AND_TERMS = {
    "mustard": ((_MUSTARD,), _STUDIO_TERMS),
    "mustard++": ((_MUSTARDPP, _MUSTARD), _STUDIO_TERMS),
    "mustard++-balanced": ((_BALANCED, _MUSTARDPP, _MUSTARD), _STUDIO_TERMS),
    "meld": ((_MELD,), f"Its tables are GPL-3.0. {_STUDIO_TERMS}"),
    "mosi": ((_MOSI,), _RESEARCH_TERMS),
    "mosei": ((_MOSEI,), _RESEARCH_TERMS),
    "sims": ((_SIMS,), _RESEARCH_TERMS),
}


def format_bibtex(corpus: Corpus, publication: Publication | None = None) -> str:
    """A release with authors, the dataset's papers, the cut's paper if its clips are cut, and benchtool."""
    papers = [_build_release_entry(corpus, publication)] if publication and publication.authors else []
    papers += _PAPERS_AND_TERMS.get(corpus.source.reader, ((), ""))[0]
    papers += [_CUT_PAPER] * bool(
        corpus.cleaned_from and any(utterance.clip for utterance in corpus.utterances)
    )
    return "\n".join(
        paper.to_bibtex() for paper in (*papers, Paper("benchtool", f"benchtool, version {__version__}"))
    )


def _build_release_entry(corpus: Corpus, publication: Publication) -> Paper:
    return Paper(
        re.sub(r"[^A-Za-z0-9]+", "-", f"release-{corpus.name}"),
        escape_latex(corpus.name),
        " and ".join(map(escape_latex, publication.authors)),
        year=datetime.date.today().year,
        url=publication.url,
    )


def get_terms(corpus: Corpus) -> str:
    _, terms = _PAPERS_AND_TERMS.get(corpus.source.reader, ((), ""))
    return f"The source dataset's licence applies. {terms}".strip()
