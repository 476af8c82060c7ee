"""Decide when two category labels, or two group labels, are the same."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any
from unicodedata import normalize

from torchml._core import UNSEEN

_NOT_FOUND = int(UNSEEN)


def tidy(label: Any) -> Any:
    """Return the form in which a label is stored: text is stripped and normalised to NFC."""
    return normalize("NFC", label.strip()) if isinstance(label, str) else label


def essence(label: Any) -> Any:
    """Return the form in which labels are compared: text is normalised to NFKC and stripped."""
    return normalize("NFKC", label).strip() if isinstance(label, str) else label


def distinct_labels(labels: Iterable[Any]) -> list[Any]:
    """Return the first spelling of each label, tidied."""
    first: dict[Any, Any] = {}
    for label in labels:
        first.setdefault(essence(label), label)
    return list(map(tidy, first.values()))


def is_plain(texts: list[str]) -> bool:
    """Whether all texts are non-empty, stripped ASCII, so that none needs to be normalised."""
    return all(map(str.isascii, texts)) and all(texts) and texts == list(map(str.strip, texts))


class LabelIndex(dict[Any, int]):
    """The code of each label. Indexing it with an unknown label gives `UNSEEN`.

    An exact match is tried first, since a saved model may hold several spellings as separate
    labels. Next comes a label with the same `essence`. Last comes a label that differs only in
    letter case, if there is exactly one.
    """

    def __missing__(self, label: Any) -> int:
        if not isinstance(label, str):
            return _NOT_FOUND
        text = essence(label)
        return self._by_essence.get(text, self._by_folded_case.get(text.casefold(), _NOT_FOUND))

    @cached_property
    def _by_essence(self) -> dict[str, int]:
        texts = [label for label in self if isinstance(label, str)]
        texts.sort(key=lambda text: text == tidy(text))  # so that a tidy spelling wins
        return {essence(text): self[text] for text in texts}

    @cached_property
    def _by_folded_case(self) -> dict[str, int]:
        codes: dict[str, int] = {}
        for text, code in self._by_essence.items():
            folded = text.casefold()
            codes[folded] = code if codes.get(folded, code) == code else _NOT_FOUND
        return codes
